"""What an iteration counts, and what `stats()` returns."""

import warnings
from typing import Any

from loader.errors import FormatError


class Tally:
    def __init__(self) -> None:
        self.skipped = 0
        self._warned_of: set[str | None] = set()

    def skip(self, damage: FormatError, count: int = 1, what: str = "a damaged record") -> None:
        self.skipped += count
        if damage.shard not in self._warned_of:
            self._warned_of.add(damage.shard)
            message = f"skipping {what}, and any more in that shard without a warning: {damage}"
            warnings.warn(message, stacklevel=1)


class Stats(dict[str, Any]):
    """`records` handed out, `skipped` ones and, for a mix, the count from each of its `sources`."""

    def __str__(self) -> str:
        rows = [(name, self[name]) for name in ("records", "skipped")]
        rows += [(f"source {n}", count) for n, count in enumerate(self.get("sources", ()))]
        return "\n".join(f"{name:12}{count:14,}" for name, count in rows)
