"""Reading a Parquet shard by row group. A position is [version, rows handed out]."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from loader.errors import FormatError
from loader.formats.arrow_block import ArrowBlock
from loader.formats.parquet import ByteRange, Fragment, ParquetShard, footer_length, merged
from loader.formats.parser import FormatOptions
from loader.plan.dealing import Cuts
from loader.records import Chunk, Chunks, InFile, Position
from loader.shards.readers.reading import Footer, Reading
from loader.stores.base import ShardFile
from loader.stores.window import Window
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

_TAIL_BYTES = 32 << 10  # holds the whole footer of most files
# The footers that are kept may take this part of the budget. Parsed, they are far larger.
_FOOTERS_SHARE, _FEWEST_FOOTERS = 1 / 32, 4
# Small fetches are decoded early, unless other open shards keep the threads busy anyway.
_FETCHES_AHEAD, _SMALL_FETCHES_A_SHARE = 3, 16
# Only small chunks share a call to a thread, since they are held until it is over.
_CHUNKS_A_CALL, _CALLS_A_BLOCK = 16, 8


class _Fetch(NamedTuple):
    groups: Sequence[int]
    spans: list[ByteRange]


class _Tailed:
    """A file whose last bytes are in hand."""

    def __init__(self, file: ShardFile, tail: bytes, size: int) -> None:
        self._file, self._tail, self._size = file, tail, size

    async def fetch(self, span: ByteRange) -> Fragment:
        first, stop = span
        tail_start = self._size - len(self._tail)
        if first >= tail_start:
            return tail_start, memoryview(self._tail)
        # Joining the fragments would hold them twice, and stall the loop for the whole copy.
        data, held = np.empty(stop - first, np.uint8).data, 0
        async for fragment in self._file.read(first, min(stop, tail_start)):
            if len(fragment) == stop - first:
                data = memoryview(fragment)
            else:
                data[held : held + len(fragment)] = fragment
            held += len(fragment)
        if rest := self._tail[: max(0, stop - tail_start)]:
            data[held : held + len(rest)] = rest
        return first, data[: held + len(rest)]

    async def shard(
        self, threads: tasks.Threads | tasks.TimedThreads, options: FormatOptions
    ) -> ParquetShard:
        address, size = self._file.address, self._size
        length = footer_length(address.name, self._tail, size)
        footer = (await self.fetch((size - length, size)))[1][-length:]
        settings = options.columns, address.local_folder, options.filters
        return await threads.call(ParquetShard, address.name, footer, size, *settings)


async def read_footer(
    file: ShardFile, options: FormatOptions, threads: tasks.Threads
) -> ParquetShard:
    tail, size = b"", 0
    async for fragment in file.read(-_TAIL_BYTES):
        tail, size = (tail + fragment)[-_TAIL_BYTES:], size + len(fragment)
    return await _Tailed(file, tail, file.size or size).shard(threads, options)


async def count_rows(file: ShardFile, options: FormatOptions, threads: tasks.Threads) -> int | None:
    async with aclosing(file.read(-_TAIL_BYTES)) as fragments:
        tail = await anext(fragments, b"")
        if not file.seekable:  # The footer would cost as much as the rows.
            return None
        tail += b"".join([fragment async for fragment in fragments])
    shard = await _Tailed(file, tail, file.size or len(tail)).shard(threads, options)
    return shard.first_rows[-1]


async def read_parquet(reading: Reading, cuts: Cuts, start: Position) -> Chunks:
    file, window, tail = (
        reading.file,
        reading.window,
        await reading.tail(_TAIL_BYTES, "Parquet file"),
    )
    reading.uncached.reader_keeps_fragments = False
    tailed = _Tailed(file, tail, size := file.size or len(tail))
    footer = Footer(max(_TAIL_BYTES, footer_length(file.address.name, tail, size)))
    footer = _shared(reading, footer) if cuts else footer
    async with footer.parsing:
        shard = footer.shard or await tailed.shard(reading.threads, reading.options)
        if reading.options.skips_damage and not footer.shard:
            # Otherwise looking ahead would decide what is lost.
            await reading.threads.call(shard.check_spans)
        footer.shard = shard
    done, stop = shard.rows_of(cuts)
    rows = range(max(done, start[1] if start else 0), stop)
    plan, upcoming = _fetch_plan(shard, rows, window), None
    begun: deque[ReadAhead[Chunk]] = deque()
    try:
        while True:
            ahead = _fetches_ahead(reading)
            if len(begun) <= ahead and (upcoming := upcoming or next(plan, None)):
                is_small = _bytes_in(upcoming.spans) <= window.share // _SMALL_FETCHES_A_SHARE
                if is_small or not begun:
                    chunks = _decoded(reading, tailed, shard, upcoming, rows)
                    most = math.inf if ahead else 0
                    begun.append(ReadAhead(chunks, most, window.block_bytes, attrgetter("nbytes")))
                    upcoming = None
                    continue
            if not begun:
                return
            if chunk := await begun[0].get():
                yield chunk
            else:
                begun.popleft()
    finally:
        await tasks.cancel([each.task for each in begun])


def _fetches_ahead(reading: Reading) -> int:
    """Damage is counted as it is decoded, so a stream that skips it decodes nothing out of turn."""
    if reading.options.skips_damage or not reading.window.is_in_demand:
        return 0
    return _FETCHES_AHEAD // reading.window.cycle_length


async def _decoded(
    reading: Reading, tailed: _Tailed, shard: ParquetShard, fetch: _Fetch, rows: range
) -> Chunks:
    file, window = reading.file, reading.window
    fragments = await tasks.in_parallel(tailed.fetch, fetch.spans, window.connections)
    await reading.active.wait()  # Fetching early is cheap, but decoded rows are far larger.

    def decode(group: int) -> Iterator[ArrowBlock]:
        return shard.decode(group, fragments, window.block_bytes)

    def stop_of(group: int) -> int:
        return min(shard.first_rows[group + 1], rows.stop)

    def chunks_of(group: int, blocks: Iterator[ArrowBlock]) -> Iterator[Chunk]:
        row = shard.first_rows[group]
        while row < stop_of(group) and (block := next(blocks, None)):
            first = max(row, rows.start)
            if first < row + len(block):
                unseen = block.slice(first - row, rows.stop - row)
                trail = InFile.of_rows(file.address.name, [file.version], first, len(unseen))
                yield Chunk(unseen, trail, block.nbytes)
            row += len(block)

    if reading.options.skips_damage:
        for group in fetch.groups:
            blocks = await _unless_damaged(reading, partial(decode, group), shard.rows_in(group))
            async for chunk in _on_a_thread(reading, chunks_of(group, blocks), stop_of(group)):
                yield chunk
    else:
        chunks = (chunk for group in fetch.groups for chunk in chunks_of(group, decode(group)))
        async for chunk in _on_a_thread(reading, chunks, stop_of(fetch.groups[-1])):
            yield chunk


async def _on_a_thread(reading: Reading, chunks: Iterator[Chunk], stop: int) -> Chunks:
    """Small row groups share a call, so that the thread need not wait for the loop after each."""
    ready: deque[Chunk] = deque()

    def decode_some() -> bool:
        """Tell whether row `stop` is still to come."""
        room = reading.window.block_bytes // _CALLS_A_BLOCK
        for chunk in chunks:
            ready.append(chunk)
            if (room := room - chunk.nbytes) <= 0 or len(ready) == _CHUNKS_A_CALL:
                return bool(chunk.trail.after(len(chunk) - 1)[-1] < stop)
        return False

    has_more, failure = True, None
    while has_more:
        try:
            has_more = await reading.threads.call(decode_some)
        except Exception as error:
            has_more, failure = False, error
        while ready:
            yield ready.popleft()
    if failure:
        raise failure


def _shared(reading: Reading, new: Footer) -> Footer:
    footers, file, options = reading.footers, reading.file, reading.options
    key = file.address, file.version, options.columns, options.filters, options.skips_damage
    footers[key] = footers.pop(key, new)
    room = reading.window.limit * _FOOTERS_SHARE
    while len(footers) > _FEWEST_FOOTERS and sum(each.nbytes for each in footers.values()) > room:
        del footers[next(iter(footers))]
    return footers[key]


async def _unless_damaged(
    reading: Reading, decode: Callable[[], Iterator[ArrowBlock]], rows: int
) -> Iterator[ArrowBlock]:
    """A damaged row group is skipped whole, as how much of it decodes depends on the blocks."""
    kept: list[ArrowBlock] = []
    blocks, room = decode(), reading.window.share // 2
    try:
        while block := await reading.threads.call(next, blocks, None):
            room -= block.nbytes
            kept = [*kept, block] if room >= 0 else []
    except FormatError as error:
        reading.tally.skip(error, rows, "a damaged row group")
        return iter(())
    return iter(kept) if room >= 0 else decode()


def _fetch_plan(shard: ParquetShard, rows: range, window: Window) -> Iterator[_Fetch]:
    """Yield the row groups of these rows. Small ones share a fetch, more of them each time."""
    groups, first_rows = shard.groups, shard.first_rows
    at = bisect_left(groups, bisect_right(first_rows, rows.start) - 1)
    count = bisect_left(groups, bisect_left(first_rows, rows.stop)) if rows else 0
    most_groups = 1
    while at < count:
        stop, spans = at + 1, _spans(shard, groups[at])
        while stop < min(count, at + most_groups):
            wider = merged(spans + _spans(shard, groups[stop]))
            if _bytes_in(wider) > max(2 * window.fragment_bytes, window.ahead()):
                break
            stop, spans = stop + 1, wider
        yield _Fetch(groups[at:stop], spans)
        at, most_groups = stop, min(2 * most_groups, count)


def _spans(shard: ParquetShard, group: int) -> list[ByteRange]:
    """Damage to the footer comes again in its turn, when that row group is decoded."""
    try:
        return shard.spans(group)
    except FormatError:
        return []


def _bytes_in(spans: list[ByteRange]) -> int:
    return sum(stop - first for first, stop in spans)
