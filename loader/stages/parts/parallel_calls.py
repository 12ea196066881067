"""Several calls of a user's function at once, on threads or in tasks."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from functools import partial
from time import perf_counter
from types import CoroutineType
from typing import Any

from loader.plan import Context
from loader.records import CHUNK_RECORDS, Chunk, Chunks
from loader.stages.parts.call_window import CallWindow, Claim, Errand, Width
from loader.stages.parts.calls import AWAITABLE, Call, Results
from loader.stages.parts.tuning import Moment, Slots, Tuner, Work
from loader.stats import sizes
from loader.stats.tally import Meter
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

# Long enough for each worker to pay for the hand-over to its thread, and no longer.
_GROUP_SECONDS = 0.02
_GROUPS_HELD = 4  # two in the queue, one that overfills it, and one being handed out
_FIRST_TASKS, _MOST_TASKS, _MOST_THREADS = 16, 1024, 256


class _Room:
    """The bytes that results may still take. Threads count them as they go."""

    def __init__(self, budget: int) -> None:
        self.left, self._lock = budget, threading.Lock()

    def take(self, group: "_Group", nbytes: int) -> None:
        with self._lock:
            self.left, group.nbytes = self.left - nbytes, group.nbytes + nbytes


class _Group:
    """A few records that several workers share, each taking the next one not yet begun."""

    def __init__(self, call: Call, chunk: Chunk, slots: Slots, room: _Room) -> None:
        self.call, self.chunk, self.rows = call, chunk, chunk.rows()
        self.unclaimed = deque(range(len(self.rows)))
        self.results: list[Any] = [None] * len(self.rows)
        self.errors: dict[int, BaseException] = {}
        self.workers: list[asyncio.Task[None]] = []
        self._slots, self.width = slots, slots.size
        self.seconds, self.was_queued = 0.0, False
        self._room, self.nbytes, self.is_next = room, 0, False

    def __len__(self) -> int:
        return len(self.rows)

    def fail(self, index: int, error: BaseException) -> None:
        if failed := self.call.failed(error):
            self.results[index] = failed
        else:
            self.errors[index] = error
            self.unclaimed.clear()

    def _may_go_on(self) -> bool:
        """With no room left, only the record that the reader is waiting for is begun."""
        left = len(self.unclaimed)
        return bool(left) and (self._room.left > 0 or (self.is_next and left == len(self.rows)))

    def call_plain(self) -> int | None:
        """Make calls until none is left, or return the index of one that must be awaited."""
        while self._may_go_on():
            try:
                index = self.unclaimed.popleft()
            except IndexError:
                return None
            try:
                self.results[index] = self.call.function(self.rows[index])
            except BaseException as error:
                self.fail(index, error)
            if isinstance(self.results[index], AWAITABLE):
                return index
            self._room.take(self, sizes.of_value(self.results[index]))
        return None

    def _call_on_a_thread(self) -> tuple[int | None, float]:
        began = perf_counter()
        return self.call_plain(), perf_counter() - began

    async def work(self, threads: tasks.Threads, clock: Callable[[], float]) -> None:
        """`clock` leaves out the time in which other stages hold up the loop."""
        self.was_queued |= self._slots.locked()
        async with self._slots:
            while self._may_go_on():
                if self.call.is_async:
                    began, index, seconds = clock(), self.call_plain(), 0.0
                else:
                    (index, seconds), began = await threads.call(self._call_on_a_thread), clock()
                if index is not None:
                    await self._await(index, self.results[index])
                self.seconds += seconds + clock() - began

    async def _await(self, index: int, result: Awaitable[Any]) -> None:
        try:
            self.results[index] = await result
        except Exception as error:
            self.fail(index, error)
        self._room.take(self, sizes.of_value(self.results[index]))

    def finish(self) -> list[Any]:
        """Return the results before the first error, or before the room ran out."""
        self._room.take(self, -self.nbytes)
        good = self.results[: min(self.errors, default=len(self.rows) - len(self.unclaimed))]
        if self.call.finish:
            for index, result in enumerate(good):
                try:
                    good[index] = self.call.finished(self.rows[index], result)
                except Exception as error:
                    self.errors[index] = error
                    return good[:index]
        return good


def _width(call: Call) -> Width:
    if isinstance(call.parallelism, int):
        return Width(call.parallelism, call.parallelism)
    if call.is_async:
        return Width(_FIRST_TASKS, _MOST_TASKS)
    return Width(tasks.CORES, max(tasks.CORES, _MOST_THREADS), is_threaded=True)


class _Callers(AsyncExitStack):
    """The slots and threads of one stage, which a process's partitions share."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        self._is_async = call.is_async
        width, self.most, _ = _width(call)
        self.tuner: Tuner | None = None
        if not isinstance(call.parallelism, int):
            self.tuner = Tuner(width, 1 if call.is_async else tasks.CORES, self.now())
        self.slots = Slots(width)
        self.threads = self.enter_context(tasks.Threads(self.most))

    def now(self) -> Moment:
        return Moment(perf_counter(), time.thread_time() if self._is_async else time.process_time())


async def in_parallel(
    call: Call, meter: Meter, context: Context, budget: int, inputs: Chunks
) -> Results:
    """No call begins while the results that it holds are over `budget` bytes."""
    callers: AbstractAsyncContextManager[_Callers]
    if context.partitions > 1:
        key = id(meter), call.parallelism, call.is_async
        callers = context.resources.shared(key, partial(_Callers, call))
    else:
        callers = _Callers(call)
    async with (
        callers as ours,
        aclosing(_Calls(call, meter, context, budget, ours).results(inputs)) as results,
    ):
        async for stretch in results:
            yield stretch


class _Calls:
    def __init__(
        self, call: Call, meter: Meter, context: Context, budget: int, callers: _Callers
    ) -> None:
        self._call, self._meter, self._budget, self._callers = call, meter, budget, callers
        self._clock, self._partitions = context.tally.idle_clock, context.partitions
        self._slots, self._size = callers.slots, 1
        self._begun: deque[_Group] = deque()
        self._room = _Room(budget)

    def _begin(self, chunk: Chunk) -> _Group:
        group = _Group(self._call, chunk, self._slots, self._room)
        for _ in range(min(group.width, len(group))):
            with self._call.guard(group.rows):
                work = group.work(self._callers.threads, self._clock)
                group.workers.append(asyncio.create_task(work))
        return group

    async def _groups(self, inputs: Chunks) -> AsyncGenerator[_Group, None]:
        async with aclosing(inputs):
            async for chunk in inputs:
                done = 0
                while done < len(chunk):
                    self._begun.append(group := self._begin(chunk.slice(done, done + self._size)))
                    done += len(group)
                    yield group

    async def results(self, inputs: Chunks) -> Results:
        self._queue = ReadAhead(
            self._groups(inputs),
            2 * self._slots.size,
            self._budget,
            lambda g: sizes.of_value(g.rows),
        )
        try:
            while group := await self._queue.get():
                self._meter.saw_fill(float(all(worker.done() for worker in group.workers)))
                while True:
                    began, group.is_next = perf_counter(), True
                    for worker in group.workers:
                        if not worker.done():
                            await asyncio.wait([worker])
                        worker.result()
                    self._adapt(group, perf_counter() - began)
                    if done := len(results := group.finish()):
                        yield group.chunk.slice(0, done), results
                    if (error := group.errors.get(done)) is not None:
                        self._call.explain(error, group.chunk.trail, done, group.rows[done])
                        raise error
                    if done == len(group):
                        break
                    self._begun[0] = group = self._begin(group.chunk.slice(done, len(group)))
                self._begun.popleft()
        finally:
            await self._close()

    def _adapt(self, group: _Group, waited: float) -> None:
        if not (calls := len(group) - len(group.unclaimed)):
            return
        longest, before, seconds = CHUNK_RECORDS, self._slots.size, max(group.seconds, 1e-9)
        self._meter.add_away(seconds, before)
        if tuner := self._callers.tuner:
            nbytes = sizes.of_value(group.rows[:calls]) + group.nbytes
            room = self._budget * calls // max(1, _GROUPS_HELD * nbytes)
            work = Work(calls, seconds, waited, group.was_queued)
            most = min(self._callers.most, room * self._partitions)
            tuner.note(work, group.width, self._callers.now(), most)
            self._slots.resize(tuner.width)
            longest = min(longest, room)
        width = self._meter.width = self._slots.size
        fitting = int(width * _GROUP_SECONDS * calls / seconds)
        self._size = max(1, min(fitting, (self._size + calls) * width // before, longest))
        self._queue.max_records = 2 * max(self._size, width)

    async def _close(self) -> None:
        for group in self._begun:
            group.unclaimed.clear()
        workers = [worker for group in self._begun for worker in group.workers]
        try:
            await tasks.cancel([self._queue.task, *workers])
        finally:
            for group in self._begun:
                for result in group.results:
                    if isinstance(result, CoroutineType):
                        result.close()  # or Python warns that it was never awaited


async def as_they_finish(
    call: Call, meter: Meter, context: Context, budget: int, inputs: Chunks
) -> Results:
    width = _width(call)
    with tasks.Threads(width.most) as threads:

        async def run(record: Any, claim: Claim) -> Any:
            function = call.function
            result = function(record) if call.is_async else await threads.call(function, record)
            return await result if isinstance(result, AWAITABLE) else result

        window = CallWindow(call, lambda r: Errand(partial(run, r)), width, meter, context, budget)
        async with aclosing(window.results(inputs)) as results:
            async for stretch in results:
                yield stretch
