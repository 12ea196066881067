"""Reading the records between two byte offsets of an uncompressed shard, with no index.

Each offset is moved on to a record boundary. In tar and TFRecord that is a guess, as a payload
can imitate a header. The piece before makes the same guess, and must really arrive there.
"""

from bisect import bisect_right
from contextlib import aclosing
from functools import partial

from loader.errors import FormatError
from loader.formats.compression import NONE
from loader.formats.parser import Parser
from loader.plan.dealing import Cuts, range_of
from loader.records import Chunks, Position, Trail
from loader.shards.readers.stream_reader import parsed
from loader.shards.reading import Reading
from loader.stores.base import Bytes, ShardFile

_FIRST_PROBE = 2 << 10
# A tar boundary lies past the rest of one sample, and one more.
_RECORDS_SEARCHED = 3
_MAY_BE_A_WRONG_GUESS = (
    "if the shard reads without reshard(), a payload in it imitates a header and it cannot be split"
)


class _Range:
    """The bytes up to `high`, and on to the boundary that follows it."""

    compression = NONE

    def __init__(self, file: ShardFile, size: int, parser: Parser, high: int) -> None:
        self._file, self._size, self._parser, self._high = file, size, parser, high
        self.stop = size  # until `read` has got to `high`

    async def boundary(self, offset: int) -> tuple[int, bytes]:
        """Return the boundary after `offset`, and the bytes from `offset` that prove it."""
        data, length = b"", _FIRST_PROBE
        while offset + len(data) < self._size:
            if len(data) > _RECORDS_SEARCHED * self._parser.options.max_record_bytes + _FIRST_PROBE:
                raise self._parser.error(self._parser.options.too_long(len(data) // 3), offset)
            more = self._file.read(offset + len(data), min(offset + length, self._size))
            data = b"".join([data, *[fragment async for fragment in more]])
            if found := self._parser.boundary(data, offset):
                return offset + found.at, data[: found.seen]
            length *= 4 if length < 4 << 20 else 2
        return self._size, data

    async def read(self, start: int) -> Bytes:
        if start < self._high:
            async with aclosing(self._file.read(start, self._high)) as fragments:
                async for fragment in fragments:
                    yield fragment
        self.stop, data = await self.boundary(self._high)
        yield data[max(0, start - self._high) :]


def _end_of(trail: Trail, index: int) -> int:
    return int(trail.after(index)[2])


async def read_range(reading: Reading, cuts: Cuts, size: int, start: Position) -> Chunks:
    parser, (low, high) = reading.parser(), range_of(cuts, size)
    if low == high:
        return
    # Search from a byte early, so that a line that begins right at a cut comes after it.
    last = high - 1 if high < size else size
    content = _Range(reading.file, size, parser, last)
    _, _, offset, number = start or (None, None, 0, 0)
    parser.counts_from_the_start = low == 0
    try:
        first = (await content.boundary(low - 1))[0] if low else 0
        offset = max(offset, first)
        if offset >= high:
            stop, _ = await content.boundary(last)
            if stop < first:
                raise parser.error("the places to split the shard at are out of order", stop)
            if stop <= offset:
                return
        parser.jump(offset, number)
        async with aclosing(parsed(reading, parser, content, offset)) as chunks:
            async for chunk in chunks:
                end_of = partial(_end_of, chunk.trail)
                if ours := bisect_right(range(len(chunk)), content.stop, key=end_of):
                    yield chunk.slice(0, ours) if ours < len(chunk) else chunk
                    offset = end_of(ours - 1)
                if ours < len(chunk) or offset == content.stop < size:
                    break
        if parser.guesses_boundaries and offset != content.stop < size:
            raise parser.error("no record ends where the shard was split", content.stop)
    except FormatError as error:
        if parser.guesses_boundaries:
            error.cause += f"; {_MAY_BE_A_WRONG_GUESS}"
            error.skippable = False
        raise
