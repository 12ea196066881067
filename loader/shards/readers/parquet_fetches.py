"""Getting the bytes of a Parquet shard: its footer, and its row groups in few requests."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

import numpy as np

from loader.errors import FormatError
from loader.formats.parquet import ParquetShard, footer_length
from loader.formats.parser import FormatOptions
from loader.formats.sparse_file import NEGLIGIBLE_GAP, ByteRange, Fragment, merged
from loader.stores.base import ShardFile
from loader.stores.window import Window
from loader.util import tasks

TAIL_BYTES = 32 << 10  # holds the whole footer of most files
# Looking each up in the footer takes time, during which the loop does nothing else.
_MOST_GROUPS_A_REQUEST = 128


class Fetch(NamedTuple):
    groups: Sequence[int]
    spans: list[ByteRange]
    request_stop: int | None = None  # if it shares a request with its neighbours

    @property
    def nbytes(self) -> int:
        return sum(stop - first for first, stop in self.spans)


class Fetcher:
    """It reads a file whose last bytes are in hand."""

    def __init__(self, file: ShardFile, tail: bytes, size: int) -> None:
        self._file, self._tail, self._size = file, tail, size
        self._turn = asyncio.Lock()
        # These are the shared requests by their stops, each with the last fragment that it gave.
        self._shared: dict[int, tuple[AsyncGenerator[Fragment, None], list[Fragment]]] = {}

    async def shard(
        self, threads: tasks.Threads | tasks.TimedThreads, options: FormatOptions
    ) -> ParquetShard:
        address, size = self._file.address, self._size
        length = footer_length(address.name, self._tail, size)
        footer = (await self._in_one_piece((size - length, size)))[1][-length:]
        settings = options.columns, address.local_folder, options.filters
        return await threads.call(ParquetShard, address.name, footer, size, *settings)

    async def fragments(self, fetch: Fetch, window: Window) -> list[Fragment]:
        """Call this in the order of the plan."""
        if fetch.request_stop is not None:
            async with self._turn:
                return await self._next_of_a_request(*fetch.spans[0], fetch.request_stop)
        if _is_small(fetch, window):  # A column is then copied only if it spans fragments.
            return [fragment async for fragment in self._read(*fetch.spans[0])]
        return await tasks.in_parallel(self._in_one_piece, fetch.spans, window.connections)

    async def aclose(self) -> None:
        while self._shared:
            await self._shared.popitem()[1][0].aclose()

    async def _read(self, first: int, stop: int) -> AsyncGenerator[Fragment, None]:
        tail_start = self._size - len(self._tail)
        if first < tail_start:
            async with aclosing(self._file.read(first, min(stop, tail_start))) as fragments:
                async for fragment in fragments:
                    yield first, memoryview(fragment)
                    first += len(fragment)
        if tail_start <= first < stop:
            yield first, memoryview(self._tail)[first - tail_start : stop - tail_start]

    async def _in_one_piece(self, span: ByteRange) -> Fragment:
        first, stop = span
        # Joining the fragments would hold them twice, and stall the loop for the whole copy.
        data, held = np.empty(stop - first, np.uint8).data, 0
        async with aclosing(self._read(first, stop)) as fragments:
            async for _, fragment in fragments:
                if len(fragment) == stop - first:
                    data = fragment
                else:
                    data[held : held + len(fragment)] = fragment
                held += len(fragment)
        return first, data[:held]

    async def _next_of_a_request(self, first: int, stop: int, request_stop: int) -> list[Fragment]:
        under_way = self._shared.pop(request_stop, None)
        request, held = under_way or (self._read(first, request_stop), [])
        is_last = stop == request_stop
        # A request is read to its very end, since only then can its connection serve another.
        while is_last or not held or _end_of(held[-1]) < stop:
            if not (fragment := await anext(request, None)):
                return held
            held.append(fragment)
        self._shared[request_stop] = request, held[-1:]
        return held


def _end_of(fragment: Fragment) -> int:
    return fragment[0] + len(fragment[1])


def fetch_plan(shard: ParquetShard, rows: range, window: Window) -> Iterator[Fetch]:
    """Yield the row groups of these rows. On a fast link, small neighbours share a request."""
    fetches, upcoming = _fetches(shard, rows, window), None
    while first := upcoming or next(fetches, None):
        run, upcoming = [first], None
        while _has_room(run, window) and (upcoming := next(fetches, None)):
            if not (_is_small(upcoming, window) and _follows(upcoming, run[-1])):
                break
            run, upcoming = [*run, upcoming], None
        request_stop = run[-1].spans[0][1] if len(run) > 1 else None
        yield from (Fetch(fetch.groups, fetch.spans, request_stop) for fetch in run)


def _is_small(fetch: Fetch, window: Window) -> bool:
    return len(fetch.spans) == 1 and fetch.nbytes <= window.fetch_bytes


def _follows(fetch: Fetch, last: Fetch) -> bool:
    return 0 <= fetch.spans[0][0] - last.spans[0][1] <= NEGLIGIBLE_GAP


def _has_room(run: list[Fetch], window: Window) -> bool:
    first, last = run[0], run[-1]
    return (
        _is_small(first, window)
        and last.spans[0][1] - first.spans[0][0] < window.request_bytes
        and last.groups[-1] - first.groups[0] < _MOST_GROUPS_A_REQUEST
    )


def _fetches(shard: ParquetShard, rows: range, window: Window) -> Iterator[Fetch]:
    """Small row groups share a fetch, more of them each time."""
    groups, first_rows = shard.groups, shard.first_rows
    at = bisect_left(groups, bisect_right(first_rows, rows.start) - 1)
    count = bisect_left(groups, bisect_left(first_rows, rows.stop)) if rows else 0
    most_groups = 1
    while at < count:
        fetch = Fetch([groups[at]], _spans(shard, groups[at]))
        for group in groups[at + 1 : min(count, at + most_groups)]:
            wider = Fetch([*fetch.groups, group], merged(fetch.spans + _spans(shard, group)))
            if wider.nbytes > max(window.fetch_bytes, window.ahead()):
                break
            fetch = wider
        yield fetch
        at, most_groups = at + len(fetch.groups), min(2 * most_groups, count)


def _spans(shard: ParquetShard, group: int) -> list[ByteRange]:
    """Damage to the footer comes again in its turn, when that row group is decoded."""
    try:
        return shard.spans(group)
    except FormatError:
        return []
