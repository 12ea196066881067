"""Reading a Parquet shard by row group. A position is [version, rows handed out]."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from operator import attrgetter

from loader.formats.parquet import ParquetShard, footer_length
from loader.formats.parser import FormatOptions
from loader.plan.dealing import Cuts
from loader.records import Chunk, Chunks, Position
from loader.shards.readers.parquet_chunks import decoded
from loader.shards.readers.parquet_fetches import TAIL_BYTES, Fetch, Fetcher, fetch_plan
from loader.shards.readers.reading import Footer, Reading
from loader.stores.base import ShardFile
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

# The footers that are kept may take this part of the budget. Parsed, they are far larger.
_FOOTERS_SHARE, _FEWEST_FOOTERS = 1 / 32, 4
# Small fetches are decoded early, unless other open shards keep the threads busy anyway.
_FETCHES_AHEAD, _SMALL_FETCHES_A_SHARE = 3, 16


async def read_footer(
    file: ShardFile, options: FormatOptions, threads: tasks.Threads
) -> ParquetShard:
    tail, size = b"", 0
    async for fragment in file.read(-TAIL_BYTES):
        tail, size = (tail + fragment)[-TAIL_BYTES:], size + len(fragment)
    return await Fetcher(file, tail, file.size or size).shard(threads, options)


async def count_rows(file: ShardFile, options: FormatOptions, threads: tasks.Threads) -> int | None:
    async with aclosing(file.read(-TAIL_BYTES)) as fragments:
        tail = await anext(fragments, b"")
        if not file.seekable:  # The footer would cost as much as the rows.
            return None
        tail += b"".join([fragment async for fragment in fragments])
    shard = await Fetcher(file, tail, file.size or len(tail)).shard(threads, options)
    return shard.first_rows[-1]


async def read_parquet(reading: Reading, cuts: Cuts, start: Position) -> Chunks:
    fetcher, shard = await _opened(reading, is_piece=bool(cuts))
    (done, stop), window = shard.rows_of(cuts), reading.window
    rows = range(max(done, start[1] if start else 0), stop)

    async def chunks_of(fetch: Fetch) -> Chunks:
        fragments = await fetcher.fragments(fetch, window)
        await reading.cues.due.wait()  # Fetching early is cheap, but decoded rows are far larger.
        async with aclosing(decoded(reading, shard, fetch.groups, fragments, rows)) as chunks:
            async for chunk in chunks:
                yield chunk

    plan = fetch_plan(shard, rows, window)
    # Damage is counted as it is decoded, so a stream that skips it decodes nothing out of turn.
    most_ahead = 0 if reading.options.skips_damage else _FETCHES_AHEAD // window.cycle_length
    read = partial(_working_ahead, reading, most_ahead) if most_ahead else _in_turn
    try:
        async with aclosing(fetcher), aclosing(read(plan, chunks_of)) as chunks:
            async for chunk in chunks:
                yield chunk
    finally:
        shard.drop_readers()


async def _in_turn(plan: Iterator[Fetch], chunks_of: Callable[[Fetch], Chunks]) -> Chunks:
    for fetch in plan:
        async with aclosing(chunks_of(fetch)) as chunks:
            async for chunk in chunks:
                yield chunk


async def _working_ahead(
    reading: Reading, most_ahead: int, plan: Iterator[Fetch], chunks_of: Callable[[Fetch], Chunks]
) -> Chunks:
    window, upcoming = reading.window, None
    begun: deque[ReadAhead[Chunk]] = deque()
    try:
        while True:
            ahead = most_ahead if window.is_in_demand else 0
            while len(begun) <= ahead and (upcoming := upcoming or next(plan, None)):
                if begun and upcoming.nbytes > window.share // _SMALL_FETCHES_A_SHARE:
                    break
                limits = math.inf if ahead else 0, window.block_bytes
                begun.append(ReadAhead(chunks_of(upcoming), *limits, attrgetter("nbytes")))
                upcoming = None
            if not begun:
                return
            if len(begun) <= ahead and not upcoming and not begun[0].is_ready:
                reading.cues.make_way()  # The caller waits for threads that will soon be idle.
            if chunk := await begun[0].get():
                yield chunk
            else:
                begun.popleft()
    finally:
        await tasks.cancel([each.task for each in begun])


async def _opened(reading: Reading, *, is_piece: bool) -> tuple[Fetcher, ParquetShard]:
    file, tail = reading.file, await reading.tail(TAIL_BYTES, "Parquet file")
    reading.uncached.wants_long_fragments = True
    fetcher = Fetcher(file, tail, size := file.size or len(tail))
    footer = Footer(max(TAIL_BYTES, footer_length(file.address.name, tail, size)))
    footer = _shared(reading, footer) if is_piece else footer
    async with footer.parsing:
        shard = footer.shard or await fetcher.shard(reading.threads, reading.options)
        if reading.options.skips_damage and not footer.shard:
            # Otherwise looking ahead would decide what is lost.
            await reading.threads.call(shard.check_spans)
        footer.shard = shard
    return fetcher, shard


def _shared(reading: Reading, new: Footer) -> Footer:
    footers, file, options = reading.footers, reading.file, reading.options
    key = file.address, file.version, options.columns, options.filters, options.skips_damage
    footers[key] = footers.pop(key, new)
    room = reading.window.limit * _FOOTERS_SHARE
    while len(footers) > _FEWEST_FOOTERS and sum(each.nbytes for each in footers.values()) > room:
        del footers[next(iter(footers))]
    return footers[key]
