"""The sync adapter: a pipeline on an event loop in a thread of its own."""

import asyncio
import contextvars
import os
import queue
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sized
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Generic, TypeVar

from loader.errors import LoaderError
from loader.util.tasks import Threads, new_loop

T = TypeVar("T", bound=Sized)
Result = TypeVar("Result")

# A user's function cannot be interrupted. If it takes longer, the thread ends after it.
_JOIN_SECONDS = 5.0
_SLOW_STEP_SECONDS, _HEAD_START_SECONDS = 0.01, 0.001


class LoopThread(Generic[T]):
    """Works only while the caller waits, or until `depth` records are ready.

    Working ahead unasked would take the GIL from the training step. A final `prefetch` is
    this queue, so the caller can take from it even while the loop is inside a slow function.
    """

    def __init__(self, chunks: AsyncGenerator[T, None], depth: int) -> None:
        self._depth = depth
        self._results: queue.SimpleQueue[T | BaseException | None] = queue.SimpleQueue()
        self._taken = self._allowed = 0  # records; only the caller writes them
        self._produced = 0
        self._stopping = False
        self._last_get = time.monotonic()
        self._demand = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self._pid = os.getpid()
        run = partial(contextvars.copy_context().run, self._run, chunks)
        self._thread = threading.Thread(target=run, name="loader", daemon=True)
        self._thread.start()

    def _run(self, chunks: AsyncGenerator[T, None]) -> None:
        ending = None
        try:
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.run(self._produce(chunks))
        except BaseException as error:
            ending = error
        self._results.put(ending)

    async def _produce(self, chunks: AsyncGenerator[T, None]) -> None:
        self._task, self._loop = asyncio.current_task(), asyncio.get_running_loop()
        async with aclosing(chunks):
            while not self._stopping:
                if self._produced >= self._allowed:
                    self._demand.clear()
                    await self._demand.wait()
                elif chunk := await anext(chunks, None):
                    self._produced += len(chunk)
                    self._results.put(chunk)
                else:
                    return

    def _allow(self, ahead: int, *, at_leisure: bool = False) -> None:
        if self._taken + ahead > self._allowed:
            self._allowed = self._taken + ahead
            self._call(self._refill_soon if at_leisure else self._demand.set)

    def _refill_soon(self) -> None:
        """At once, it would take the GIL before the caller has got to its step's native code."""
        asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self._demand.set)

    def _call(self, callback: Callable[[], object]) -> None:
        # With no loop yet, `_produce` will see the change when it starts.
        if self._loop:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(callback)

    @property
    def fill(self) -> float:
        return (self._produced - self._taken) / max(1, self._depth)

    def get(self) -> T | None:
        """Wait for the next chunk, or None at the end."""
        if os.getpid() != self._pid:
            raise LoaderError(
                "an iterator does not survive fork; in the child, iterate over the stream again, "
                "after load_state_dict to continue"
            )
        is_slow = time.monotonic() - self._last_get > _SLOW_STEP_SECONDS
        self._allow(max(1, self._depth))
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        if result:
            self._taken += len(result)
            if self._depth:
                self._allow(self._depth, at_leisure=is_slow)
        self._last_get = time.monotonic()
        return result

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        self._stopping = True
        if self._task:
            self._call(self._task.cancel)
        if threading.current_thread() is not self._thread:
            self._thread.join(_JOIN_SECONDS)


def _running_once(function: Callable[[], Awaitable[Result]]) -> LoopThread[list[Result]]:
    async def once() -> AsyncGenerator[list[Result], None]:
        yield [await function()]

    return LoopThread(once(), depth=0)


def wait_for(function: Callable[[], Awaitable[Result]]) -> Result:
    """Run an async function from plain code, also where an event loop is already running."""
    with closing(_running_once(function)) as thread:
        results = thread.get()
    assert results
    return results[0]


async def on_another_loop(function: Callable[[], Awaitable[object]]) -> None:
    """Run long work in Python here, since it would hold up the caller's loop."""
    with Threads(1) as waiter, closing(_running_once(function)) as thread:
        await asyncio.wrap_future(waiter.submit(thread.get))
