"""Waiting for tasks and threads so that none outlives its owner."""

import asyncio
import contextvars
import os
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

# Those that this process may use: a scheduler often grants a few of a large machine's.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def settle(futures: Collection[asyncio.Future[Any]]) -> None:
    """Wait until all are done. A cancellation meanwhile is raised afterwards.

    `asyncio.run` cancels every task when it ends, also those already cleaning up.
    """
    cancellation = None
    while pending := [future for future in futures if not future.done()]:
        try:
            await asyncio.wait(pending)
        except asyncio.CancelledError as error:
            cancellation = error
    for future in futures:
        if not future.cancelled():
            future.exception()  # or asyncio logs it as never retrieved
    if cancellation:
        raise cancellation


async def cancel(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await settle(tasks)


async def in_parallel(
    function: Callable[[Item], Awaitable[T]], items: Sequence[Item], width: int
) -> list[T]:
    """Return the results in order, or the first error in order, with `width` calls under way."""
    slots = asyncio.Semaphore(width)

    async def call(item: Item) -> T:
        async with slots:
            return await function(item)

    calls = [asyncio.create_task(call(item)) for item in items]
    try:
        return [await task for task in calls]
    finally:
        await cancel(calls)


def _called(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    try:
        return function(*arguments)
    except StopIteration as error:  # A future cannot take it, and would never be done.
        raise RuntimeError("a function raised StopIteration") from error


class Threads(ThreadPoolExecutor):
    """A private pool: the threads of a loop's default one would stay after we leave."""

    def __init__(self, count: int) -> None:
        super().__init__(count, thread_name_prefix="loader")
        self.count = count

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` on a thread. If cancelled, wait for a call that has begun."""
        job = self.submit(contextvars.copy_context().run, _called, function, arguments)
        future = asyncio.wrap_future(job)
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            job.cancel()
            await settle([future])
            raise
        return future.result()


class TimedThreads(NamedTuple):
    """Shared threads, for a user who wants to know the CPU time of each of its own calls."""

    threads: Threads
    on_work: Callable[[float], None]

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return function(*arguments), time.thread_time() - began

        result, seconds = await self.threads.call(timed)
        self.on_work(seconds)
        return result
