"""Which shards can be split, and into how many pieces `reshard` splits them."""

import warnings
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from loader.errors import FormatError
from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.formats.compression import NONE, split_suffix
from loader.formats.parser import FormatOptions
from loader.shards.filtering import options_for
from loader.shards.listing import LOOK_UPS_AT_ONCE, Shard, size_of
from loader.stores import Stores
from loader.util import tasks

PIECE_BYTES = 64 << 20


def splits_by_range(
    shard: Shard, compression: str | None, encoding: str | None, *, may_guess: bool
) -> bool:
    """Return whether a shard can be split, as far as its name tells."""
    format = FORMATS[shard.format]
    if shard.address.scheme == "pipe" or (encoding and format.is_text):
        return False
    if shard.format == ARCHIVE_FORMAT:
        return True
    is_plain = (compression or split_suffix(shard.address.path)[1] or NONE) == NONE
    if not (parser := format.parser):
        return format.has_row_groups or (is_plain and format.has_even_records)
    return is_plain and parser.has_boundaries and (may_guess or not parser.guesses_boundaries)


async def resharded(
    stores: Stores,
    shards: Sequence[Shard],
    can_split: Callable[[Shard], bool],
    pieces: int | None,
    options: FormatOptions,
    most_pieces: Callable[[Shard], Awaitable[int | None]],
) -> list[Shard]:
    async def split(shard: Shard) -> Shard:
        if not can_split(shard):
            whole.append(shard)
            return shard
        if FORMATS[shard.format].has_row_groups:
            from loader.shards.parquet_reader import read_footer

            file = stores[shard.address.scheme].file(shard.address, None)
            try:
                footer = await read_footer(file, options_for(shard, options), stores.threads)
            except FormatError as error:
                if not (options.skips_damage and error.skippable):
                    raise
                return shard  # its reader will skip it, and count that
            groups = max(1, len(footer.groups))
            return replace(shard, pieces=min(pieces or groups, groups))
        count = pieces or max(1, -(-(await size_of(stores, shard) or 0) // PIECE_BYTES))
        if shard.format == ARCHIVE_FORMAT and count > 1:
            count = min(count, await most_pieces(shard) or count)
            if count == 1:
                whole.append(shard)
        return replace(shard, pieces=count)

    whole: list[Shard] = []
    found = await tasks.in_parallel(split, shards, LOOK_UPS_AT_ONCE)
    if whole:
        warnings.warn(
            f"reshard leaves {len(whole)} shard(s) whole, such as {whole[0].address.name}: "
            "only Parquet and plain JSONL, text, tar, TFRecord and token files can be split, "
            "and zip archives between their members",
            stacklevel=1,
        )
    return found
