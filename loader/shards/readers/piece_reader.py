"""Reading a piece of a shard in the cheapest way that the shard allows."""

import pkgutil
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from loader.errors import FormatError
from loader.formats import FORMATS
from loader.formats.compression import NONE, sniff
from loader.plan.dealing import Cuts, stride_of
from loader.records import Chunks, Position
from loader.shards.readers.content import HEAD_BYTES
from loader.shards.readers.range_reader import read_range
from loader.shards.readers.stream_reader import read_stream
from loader.shards.reading import Reading
from loader.stages.parts.stride import strided


def reader_of(format: str) -> Callable[..., Chunks]:
    name = FORMATS[format].reader
    return pkgutil.resolve_name(f"loader.shards.{name}") if name else read_stream


def version_in(position: Position) -> str | None:
    if isinstance(position, dict):  # of a stride
        position = position["upstream"]
    return position[0] if position else None


async def read_piece(
    reading: Reading, cuts: Cuts, by_range: bool, start: Position, warn: Callable[[str], None]
) -> Chunks:
    if (filters := reading.options.filters) and filters.keeps_nothing:
        return
    format, read = FORMATS[reading.format], partial(reader_of(reading.format), reading)
    if not format.is_whole_file:  # Their options are for the metadata.
        _refuse_options_of_others(reading)
    try:
        if format.has_row_groups:
            chunks = read(cuts, start)
        elif not cuts:
            chunks = read(start)
        elif by_range and format.has_even_records and await _has_a_size(reading):
            chunks = read(start, cuts)
        elif by_range and format.parser and (size := await _plain_size(reading)) is not None:
            chunks = read_range(reading, cuts, size, start)
        else:
            sharers = stride_of(cuts)[1]
            warn(
                f"{reading.file.address.name} cannot be split, so {sharers} readers share it by "
                f"stride: each fetches and parses all of it, {sharers} times the bytes in all. Use "
                "at least as many shards as ranks x workers, or as partitions; or reshard() for "
                "plain tar and TFRecord"
            )
            chunks = strided(read, cuts, start)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except FormatError as error:
        if not (reading.options.skips_damage and error.skippable):
            raise
        reading.tally.skip(error, what="the rest of a damaged shard")


def _refuse_options_of_others(reading: Reading) -> None:
    for name, format in FORMATS.items():
        for option in format.own_options:
            if name != reading.format and getattr(reading.options, option) is not None:
                cause = (
                    f"{option}= applies to format={name!r}, and this is read as {reading.format}"
                )
                raise FormatError(cause, reading.file.address.name).unskippable()


async def _has_a_size(reading: Reading) -> bool:
    await reading.uncached.identify()
    return reading.uncached.size is not None


async def _plain_size(reading: Reading) -> int | None:
    """Return the size, if it is told and the bytes are not compressed under a plain name."""
    # Not through the cache, which may know more than another machine's: all must decide alike.
    head = b"".join([fragment async for fragment in reading.uncached.read(0, HEAD_BYTES)])
    parser = reading.parser()
    is_plain = reading.compression == NONE or parser.recognises(head) or sniff(head) == NONE
    return reading.uncached.size if is_plain and parser.can_split(head) else None
