"""The iterators behind `for` and `async for`. They hand out a chunk's records one by one."""

import asyncio
import os
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from time import perf_counter
from typing import Any, Self

from loader.plan import Stage
from loader.records import Block, Chunk
from loader.resume.state import Layout
from loader.runtime.iteration import Cursor, Iteration
from loader.runtime.loop_thread import LoopThread
from loader.stages.parts.pacing import SLICE_SECONDS
from loader.stats.report import Stats
from loader.util.read_ahead import ReadAhead

# A loop holds its tasks weakly, and a dropped iterator's task still has to clean up.
_running: set[asyncio.Task[None]] = set()


class _Iterator:
    def __init__(self, iteration: Iteration) -> None:
        self.iteration = iteration
        self.on_block: Callable[[Block], object] | None = None  # It sees what rows do not tell.
        self._rows: list[Any] = []  # reversed, so that a record is let go when handed out
        self._unfinished: Chunk | None = None  # A chunk's rows may be made a few at a time.
        self._cursor: Cursor
        self._ended = False
        self._error: BaseException | None = None
        weakref.finalize(self, iteration.stop_clock)  # as after a `break`

    def state_dict(self) -> dict[str, Any]:
        """Return this iterator's place, as a small JSON dict for `Stream.load_state_dict`.

        Raises:
            StateError: The stream has `deterministic=False`.
        """
        return self.iteration.state_dict()

    def stats(self) -> Stats:
        """Return this iterator's counts and times. Print them to see the bottleneck."""
        return Stats([self.iteration.snapshot()])

    def _begin(self, chunk: Chunk, asked_at: float, fill: float) -> Any:
        self._make_rows(chunk, 0)
        if self.on_block:
            self.on_block(chunk.block)
        self._cursor = self.iteration.hand_out(chunk, asked_at, fill)
        return self._rows.pop()

    def _go_on(self, chunk: Chunk, asked_at: float) -> Any:
        self._make_rows(chunk, self._cursor.index + 1)
        self.iteration.hand_out_more(self._cursor, asked_at)
        return self._rows.pop()

    def _make_rows(self, chunk: Chunk, start: int) -> None:
        self._rows = chunk.next_rows(start)[::-1]
        self._unfinished = chunk if start + len(self._rows) < len(chunk) else None

    def _end(self) -> None:
        self._ended, self._rows, self._unfinished = True, [], None
        self.iteration.finish()

    def _repeat_error(self) -> None:
        # Or a loop that catches an error and goes on would see a short epoch as a whole one.
        if self._error is not None:
            raise self._error


class StreamIterator(_Iterator):
    """What `iter(stream)` returns. It runs the pipeline on a thread of its own.

    After an error, it raises the same error whenever it is asked for more. Its state stays valid.
    """

    _thread: LoopThread[Chunk] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rows:
            self._cursor.index += 1
            return self._rows.pop()
        self._repeat_error()
        if not self._ended:
            asked_at = perf_counter()
            try:
                if self._unfinished is not None:
                    return self._go_on(self._unfinished, asked_at)
                fill = self._started().fill
                if chunk := self._started().get():
                    return self._begin(chunk, asked_at, fill)
                self.iteration.finish(asked_at)
            except BaseException as error:
                self._error = error
                self.iteration.finish(asked_at)
                self.close()
                raise
            self.close()
        raise StopIteration

    def _started(self) -> LoopThread[Chunk]:
        if not self._thread:
            self._thread = LoopThread(self.iteration.chunks(), self.iteration.depth)
            self._finalizer = weakref.finalize(self, self._thread.close)
        return self._thread

    def close(self) -> None:
        """Stop now, and release the thread and its connections. The state stays."""
        self._end()
        if self._thread:
            self._finalizer()
            self._thread = None


class AsyncStreamIterator(_Iterator):
    """What `aiter(stream)` returns. It runs the pipeline in a task on your event loop.

    Cancelling one `anext` loses no record. After an error, it raises the same error whenever it is
    asked for more. Its state stays valid.
    """

    def __init__(self, iteration: Iteration) -> None:
        super().__init__(iteration)
        self._queue: ReadAhead[Chunk] | None = None
        self._turn = asyncio.Lock()
        self._next_pause = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._rows:
            self._cursor.index += 1
            return self._rows.pop()
        self._repeat_error()
        if not self._ended:
            asked_at = perf_counter()
            try:
                async with self._turn:
                    if self._unfinished is not None and asked_at > self._next_pause:
                        await asyncio.sleep(0)  # Or a long chunk would hold up the other tasks.
                        self._next_pause = perf_counter() + SLICE_SECONDS
                    asked_at, fill = perf_counter(), self._queue.fill if self._queue else 0
                    if self._rows:  # fetched by another task that shares this iterator
                        return await self.__anext__()
                    if self._unfinished is not None:
                        return self._go_on(self._unfinished, asked_at)
                    if not self._ended and (chunk := await self._started().get()):
                        return self._begin(chunk, asked_at, fill)
                    self.iteration.finish(asked_at)
            except asyncio.CancelledError:
                del self  # the traceback must not keep a dropped iterator from being finalised
                raise
            except BaseException as error:
                self._error = error
                self.iteration.finish(asked_at)
                await self.aclose()
                raise
            await self.aclose()
        raise StopAsyncIteration

    def _started(self) -> ReadAhead[Chunk]:
        if not self._queue:
            chunks = self.iteration.chunks(on_the_callers_loop=True)
            self._queue = ReadAhead(chunks, self.iteration.depth)
            task = self._queue.task
            _running.add(task)
            task.add_done_callback(_running.discard)
            self._finalizer = weakref.finalize(self, _cancel_soon, task, os.getpid())
        return self._queue

    async def aclose(self) -> None:
        """Stop now, and wait until tasks and connections are gone. The state stays."""
        self._end()
        if queue := self._queue:
            self._queue = None
            self._finalizer.detach()
            await queue.aclose()


def chunks_of(plan: Stage) -> Generator[Chunk, None, None]:
    """Yield all of a plan's output, for our own code that works on whole chunks."""
    with closing(LoopThread(Iteration(plan, 0, Layout(), None).chunks(), depth=1)) as thread:
        while chunk := thread.get():
            yield chunk


def _cancel_soon(task: asyncio.Task[None], pid: int) -> None:
    if os.getpid() == pid:
        with suppress(RuntimeError):  # the loop has closed
            task.get_loop().call_soon_threadsafe(task.cancel)


def failing(error: Exception) -> Iterator[Any]:
    """Raise `error` at the first `next`, where a DataLoader's worker can report it."""
    yield from ()
    raise error
