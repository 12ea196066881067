"""Reading one file through consecutive ranges, several at once where that is faster."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import aclosing

from loader.errors import LoaderError
from loader.stores.base import Baton, Bytes, ShardFile
from loader.stores.window import LONGEST_RANGE, MIB, Window
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

_FIRST_RANGE = MIB
_SHORTEST_PARALLEL_RANGE = MIB // 2

# Yields the bytes from a start to a stop. If the file turns out not to be seekable, and the
# third argument is true, it goes on to the end of the file.
Download = Callable[[int, int, bool], Bytes]


def briefly(window: Window, fragments: Bytes, length: int) -> Bytes:
    """Read so that, among very many shards, one that waits holds no socket or file."""
    return _at_once(window.short_reads, fragments, length) if window.short_reads else fragments


async def _at_once(permits: asyncio.Semaphore, fragments: Bytes, length: int) -> Bytes:
    """Read under a permit, and release it before yielding, so that permits cannot deadlock."""
    async with aclosing(fragments):
        held: deque[bytes] = deque()
        failure = None
        try:
            async with permits:
                while length >= 0 and (fragment := await anext(fragments, None)):
                    held.append(fragment)
                    length -= len(fragment)
        except LoaderError as error:
            failure = error
        while held:
            yield held.popleft()
        if failure:
            raise failure
        async for fragment in fragments:  # from a server that ignores ranges
            yield fragment


async def read_in_ranges(
    file: ShardFile, download: Download, window: Window, start: int, stop: int | None
) -> Bytes:
    """Yield one range at its reader's pace, and fetch those after it into memory."""
    offset, baton = start, Baton()
    ahead: deque[tuple[int, ReadAhead[bytes]]] = deque()  # each with where it stops

    def fetch(first: int, until: int, or_to_the_end: bool) -> Bytes:
        return briefly(window, download(first, until, or_to_the_end), until - first)

    def end() -> float:
        return min(math.inf if file.size is None else file.size, stop or math.inf)

    def length_alone() -> int:
        """Size a range with none ahead: no more than the reader has shown that it wants."""
        if window.short_reads:
            return window.short_read_bytes
        if window.connections > 1:
            return _FIRST_RANGE
        earned = max(_FIRST_RANGE, 4 * (offset - start - _FIRST_RANGE))
        return LONGEST_RANGE if stop else min(earned, LONGEST_RANGE)

    def fetch_ahead(planned: int, *, is_downloading: bool = False) -> None:
        if file.size is None or not file.seekable:
            return
        room = window.ahead(needed=stop - offset if stop else 0, delivered=offset - start)
        step = min(max(room // window.connections, _SHORTEST_PARALLEL_RANGE), LONGEST_RANGE)
        planned = ahead[-1][0] if ahead else planned
        while planned < end() and len(ahead) + is_downloading < window.connections:
            until = int(min(planned + step, end()))
            if until - offset > room:
                break
            ahead.append((until, ReadAhead(fetch(planned, until, False), math.inf)))
            planned = until

    try:
        while offset < end():
            began, fetched = offset, bool(ahead)
            if fetched:
                until, fragments = ahead[0][0], _drained(ahead[0][1])
            else:
                until = int(min(offset + length_alone(), stop or math.inf))
                until = until if file.seekable else stop or until
                fragments = fetch(offset, until, stop is None)
            async with aclosing(fragments):
                async for baton.fragment in fragments:
                    window.review()
                    offset += len(baton.fragment)
                    fetch_ahead(until, is_downloading=not fetched)
                    yield baton.passed()
            if fetched:
                ahead.popleft()
            elif stop is None and not file.seekable and file.size is None:
                return
            if offset == began:
                return
            fetch_ahead(offset)
    finally:
        await tasks.cancel([queue.task for _, queue in ahead])


async def _drained(queue: ReadAhead[bytes]) -> Bytes:
    while fragment := await queue.get():
        yield fragment
