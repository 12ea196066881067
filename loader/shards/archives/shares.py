"""What a cut means for an archive. Saved states depend on these exact results."""

from collections.abc import Sequence
from itertools import accumulate

from loader.plan.dealing import Cuts, range_of
from loader.shards.listing import Shard

_Sizes = dict[tuple[int, Cuts], int]


def share_of(shards: Sequence[Shard], cuts: Cuts) -> list[tuple[int, Cuts]]:
    """Return the numbers of a piece's shards, each with the cuts that apply within it.

    Records are divided by count, and tables by size. A table too large for one part is cut.
    """
    if not shards or shards[0].fields:
        return [(index, ()) for index in range(*range_of(cuts, len(shards)))]
    share: _Sizes = {(index, ()): shard.address.size or 1 for index, shard in enumerate(shards)}
    for part, parts in cuts:
        share = _part_of(share, part, parts)
    return sorted(share)


def _part_of(sizes: _Sizes, part: int, parts: int) -> _Sizes:
    most = 0 if len(sizes) < parts else 3 * sum(sizes.values()) // (2 * parts)
    small = {key: size for key, size in sorted(sizes.items()) if size <= most}
    total, ours = sum(small.values()), {}
    for (key, size), end in zip(small.items(), accumulate(small.values()), strict=True):
        if (2 * end - size) * parts // (2 * total) == part:  # Its middle decides.
            ours[key] = size
    for (index, cuts), size in sizes.items():
        if size > most:
            ours[index, (*cuts, (part, parts))] = size // parts + 1
    return ours
