"""Calls whose times differ widely: a window slides over the input, and a slow one holds one slot.

    handed out │ slow  done  done  running  done  running  waiting │ not yet read
               └──────────────────── the window ───────────────────┘

The window widens only while the reader waits and a slot is free, so a `take(5)` does little.
Results stay within a byte budget. The oldest call is exempt from it, so nothing can deadlock.
"""

import asyncio
import heapq
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loader.plan import Context
from loader.records import CHUNK_RECORDS, Chunk, Chunks, ListBlock
from loader.stages.parts.calls import Call, Results
from loader.stages.parts.tuning import Moment, Tuner, Work
from loader.stats import sizes
from loader.stats.tally import Meter
from loader.util import tasks

# A call awaits this with the bytes that it is about to hold.
Claim: TypeAlias = Callable[[int], Awaitable[None]]

_WIDEST = 32_768  # records


class Errand(NamedTuple):
    """The call for one record. Those of one lane, such as a host, run `most` at a time."""

    run: Callable[[Claim], Awaitable[Any]]
    lane: Hashable = None
    most: int = _WIDEST


class Width(NamedTuple):
    """How many calls may be under way. If the two differ, the count is tuned between them."""

    first: int
    most: int
    is_threaded: bool = False


@dataclass(eq=False, slots=True)
class _Entry:
    number: int
    chunk: Chunk
    index: int
    errand: Errand
    nbytes: int
    is_done: bool = False
    result: Any = None
    error: BaseException | None = None

    def __lt__(self, other: "_Entry") -> bool:
        return self.number < other.number


class CallWindow:
    def __init__(
        self,
        call: Call,
        errand: Callable[[Any], Errand],
        width: Width,
        meter: Meter,
        context: Context,
        budget: int,
    ) -> None:
        self._call, self._errand, self._meter, self._budget = call, errand, meter, budget
        self._clock, self._partitions = context.tally.idle_clock, context.partitions
        self._cpu = time.process_time if width.is_threaded else time.thread_time
        self._width, self._most = self._share(width.first), self._share(width.most)
        cores = tasks.CORES if width.is_threaded else 1
        self._tuner = Tuner(self._width, cores, self._now()) if width.first < width.most else None
        self._entries: OrderedDict[int, _Entry] = OrderedDict()
        self._ready: list[_Entry] = []  # a heap of those that wait only for a slot
        self._parked: dict[Hashable, deque[_Entry]] = {}  # those that wait for their lane
        self._in_lane: Counter[Hashable] = Counter()
        self._running: set[asyncio.Task[None]] = set()
        self._finished: deque[_Entry] = deque()  # if the order is free
        self._reach, self._held, self._usual_bytes = 0, 0, 0.0
        self._waiting_since: float | None = None
        self._waited, self._is_closed = 0.0, False
        self._room, self._freed, self._news = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def _share(self, calls: int) -> int:
        return -(-calls // self._partitions)

    def _now(self) -> Moment:
        return Moment(perf_counter(), self._cpu())

    def _is_oldest(self, entry: _Entry) -> bool:
        return entry.number == next(iter(self._entries))

    def _has_room(self) -> bool:
        if self._entries and self._held >= self._budget:
            return False
        if len(self._entries) < max(self._reach, 2 * self._width):
            return True
        is_idle = len(self._running) + len(self._ready) < self._width
        return is_idle and self._waiting_since is not None and len(self._entries) < _WIDEST

    async def _admit(self, inputs: Chunks) -> None:
        numbers = count()
        async with aclosing(inputs):
            async for chunk in inputs:
                chunk = Chunk(ListBlock(chunk.rows()), chunk.trail)
                for index, row in enumerate(chunk.block.rows()):
                    while not self._has_room():
                        self._room.clear()
                        await self._room.wait()
                    try:
                        errand = self._errand(row)
                    except Exception as error:
                        errand = Errand(partial(_raise, error))  # It comes in its turn.
                    nbytes = sizes.of_value(row)
                    self._add(_Entry(next(numbers), chunk, index, errand, nbytes))
                await asyncio.sleep(0)

    def _add(self, entry: _Entry) -> None:
        self._entries[entry.number], lane = entry, entry.errand.lane
        self._held += entry.nbytes
        self._reach = max(self._reach, len(self._entries))
        if self._in_lane[lane] >= self._share(entry.errand.most):
            self._parked.setdefault(lane, deque()).append(entry)
        else:
            self._in_lane[lane] += 1
            heapq.heappush(self._ready, entry)
            self._start()

    def _leave(self, lane: Hashable) -> None:
        if parked := self._parked.get(lane):
            heapq.heappush(self._ready, parked.popleft())
            if not parked:
                del self._parked[lane]
        elif self._in_lane[lane] > 1:
            self._in_lane[lane] -= 1
        else:
            del self._in_lane[lane]

    def _may_start(self, entry: _Entry) -> bool:
        running = len(self._running)
        if self._held + running * self._usual_bytes < self._budget:
            return running < self._width
        # Calls that wait for the budget may hold every slot.
        return self._is_oldest(entry) and (running < self._width or self._held >= self._budget)

    def _start(self) -> None:
        while self._ready and not self._is_closed and self._may_start(self._ready[0]):
            entry = heapq.heappop(self._ready)
            with self._call.guard([_row_of(entry)]):
                self._running.add(asyncio.create_task(self._run(entry)))

    async def _run(self, entry: _Entry) -> None:
        async def claim(nbytes: int) -> None:
            while self._held >= self._budget and not self._is_oldest(entry):
                self._start()
                self._freed.clear()
                await self._freed.wait()
            self._hold(entry, entry.nbytes + nbytes)

        began, width, nbytes = self._clock(), self._width, entry.nbytes
        try:
            try:
                result = await entry.errand.run(claim)
            except Exception as error:
                if (result := self._call.failed(error)) is None:
                    raise
            entry.result = self._call.finished(_row_of(entry), result)
            nbytes = max(nbytes, sizes.of_value(entry.result))
        except BaseException as error:  # A cancellation too must not leave the reader waiting.
            entry.error = error
        self._hold(entry, nbytes)
        self._usual_bytes += (entry.nbytes - self._usual_bytes) / (8 if self._usual_bytes else 1)
        self._running.discard(asyncio.current_task())
        self._tune(max(self._clock() - began, 1e-9), width)
        self._leave(entry.errand.lane)
        entry.is_done = True
        if not self._call.in_order:
            self._finished.append(entry)
        self._news.set()
        self._go_on()

    def _hold(self, entry: _Entry, nbytes: int) -> None:
        self._held, entry.nbytes = self._held + nbytes - entry.nbytes, nbytes

    def _go_on(self) -> None:
        self._start()
        self._room.set()
        self._freed.set()

    def _tune(self, seconds: float, width: int) -> None:
        self._meter.add_away(seconds, width * self._partitions)
        if self._tuner:
            now = self._now()
            if self._waiting_since is not None:
                self._waited += now.wall - self._waiting_since
                self._waiting_since = now.wall
            is_full = len(self._running) + 1 >= self._width
            self._tuner.note(Work(1, seconds, self._waited, is_full), width, now, self._most)
            self._width, self._waited = self._tuner.width, 0
        self._meter.width = self._width * self._partitions

    def _next(self) -> list[_Entry]:
        """Return the entries that can leave now, all of one chunk and with no error among them."""
        waiting = self._entries.values() if self._call.in_order else self._finished
        if not (first := next(iter(waiting), None)) or not first.is_done:
            return []
        if first.error is not None:
            self._call.explain(first.error, first.chunk.trail, first.index, _row_of(first))
            raise first.error
        found, nbytes = list[_Entry](), 0
        for entry in takewhile(lambda e: e.is_done and e.chunk is first.chunk, waiting):
            if entry.error is not None or len(found) == CHUNK_RECORDS or nbytes > self._budget // 8:
                break
            found.append(entry)
            nbytes += entry.nbytes
        return found

    async def _wait(self) -> None:
        self._waiting_since = perf_counter()
        self._room.set()
        self._news.clear()
        await self._news.wait()
        self._waited += perf_counter() - self._waiting_since
        self._waiting_since = None

    async def results(self, inputs: Chunks) -> Results:
        admitting = asyncio.create_task(self._admit(inputs), name="loader")
        admitting.add_done_callback(lambda _: self._news.set())
        try:
            while self._entries or not admitting.done():
                self._meter.saw_fill(float(bool(found := self._next())))
                if not found:
                    await self._wait()
                    continue
                for entry in found:
                    self._held -= self._entries.pop(entry.number).nbytes
                    if self._finished:
                        self._finished.popleft()
                self._go_on()
                indices = np.array([entry.index for entry in found])
                yield found[0].chunk.take(indices), [entry.result for entry in found]
            admitting.result()
        finally:
            self._is_closed = True
            await tasks.cancel([admitting, *self._running])


async def _raise(error: Exception, claim: Claim) -> None:
    raise error


def _row_of(entry: _Entry) -> Any:
    return entry.chunk.block.rows()[entry.index]
