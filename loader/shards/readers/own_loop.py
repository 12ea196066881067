"""Running a source on an event loop of its own, so that it never waits for the iteration's.

A `format` function may hold a lock while it waits for bytes, as h5py does. If the loop that
fetches them also ran the user's other code, a call for that lock there would stop both for ever.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import replace

from loader.plan import Context
from loader.plan.resources import Resources
from loader.records import Chunk, Chunks
from loader.stats.tally import Tally
from loader.util import tasks


class _TallyBeside(Tally):
    """It shares the iteration's counts and warnings, and times the stages of another loop."""

    def __init__(self, main: Tally) -> None:
        super().__init__()
        self.counts, self._main = main.counts, main

    def is_first(self, subject: object) -> bool:
        return self._main.is_first(subject)


async def on_its_own_loop(source: Callable[[Context], Chunks], context: Context) -> Chunks:
    """Connections belong to a loop, so the source shares none with other sources."""
    ours, theirs = asyncio.get_running_loop(), tasks.new_loop()
    asked, ended = asyncio.Semaphore(0), Future[None]()
    results: asyncio.Queue[Chunk | BaseException | None] = asyncio.Queue()
    tally = _TallyBeside(context.tally)

    def hand_over(result: Chunk | BaseException | None) -> None:
        with suppress(RuntimeError):  # The iteration's loop has closed.
            ours.call_soon_threadsafe(results.put_nowait, result)

    async def serve() -> None:
        async with aclosing(source(replace(context, resources=Resources(), tally=tally))) as chunks:
            async for chunk in chunks:
                hand_over(chunk)
                await asked.acquire()

    def tell(callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # It has ended already.
            theirs.call_soon_threadsafe(callback)

    def run() -> None:
        ending = None
        try:
            with asyncio.Runner(loop_factory=lambda: theirs) as runner:
                runner.get_loop().run_until_complete(task)
        except BaseException as error:
            ending = error
        hand_over(ending)
        ended.set_result(None)

    task = theirs.create_task(serve())
    in_context = contextvars.copy_context().run
    thread = threading.Thread(target=in_context, args=(run,), name="loader", daemon=True)
    thread.start()
    try:
        while (result := await results.get()) is not None:
            if isinstance(result, BaseException):
                raise result
            yield result
            tell(asked.release)
    finally:
        tell(task.cancel)
        try:
            await tasks.settle([asyncio.wrap_future(ended)])
        finally:
            thread.join()
