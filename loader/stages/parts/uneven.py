"""Noticing shares so uneven that `repeat` gives some records again long before it gives others."""

import warnings
from collections.abc import Sequence

from loader.plan.dealing import Consumer
from loader.stats.tally import Tally

# Of all records, the part that an epoch's worth of steps should reach.
_LEAST_COVERAGE = 2 / 3
# Short passes differ by chance, and even out soon.
_MOST_RATIO, _LONG_PASS = 4, 100


def check_sizes(loads: Sequence[int], consumer: Consumer, tally: Tally) -> None:
    """`loads` are the bytes of shares whose readers all take as many steps."""
    mean = sum(loads) / len(loads)
    coverage = sum(min(load, mean) for load in loads) / sum(loads) if mean else 1
    if coverage < _LEAST_COVERAGE:
        _warn(f"an epoch's worth of steps reaches about {coverage:.0%} of it", consumer, tally)


def check_passes(lengths: Sequence[int], consumer: Consumer, tally: Tally) -> None:
    """One consumer's passes show what a listing without sizes cannot."""
    if max(lengths) >= max(_LONG_PASS, _MOST_RATIO * min(lengths)):
        _warn(f"one share is over {_MOST_RATIO} times as long as another", consumer, tally)


def _warn(finding: str, consumer: Consumer, tally: Tally) -> None:
    if tally.is_first("uneven shares"):
        warnings.warn(
            f"the shares of this repeated stream are uneven: {finding}, while the small shares "
            f"come again. Call reshard({consumer.ranks * consumer.workers}); if the shards are "
            "compressed, CSV or one row group each, first write them again in equal sizes, with "
            "`loader convert --max-count`",
            stacklevel=1,
        )
