"""A task that runs an async generator ahead of its caller, into a bounded queue."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sized
from contextlib import aclosing
from typing import Generic, TypeVar

from loader.util import tasks

T = TypeVar("T", bound=Sized)


class ReadAhead(Generic[T]):
    """Pulls while the queue is under both limits, and always for a caller that waits.

    With `max_records=0` it pulls only on demand. The item last handed out counts towards
    `max_bytes` until the next is asked for, since the caller still holds it.
    """

    def __init__(
        self,
        source: AsyncGenerator[T, None],
        max_records: float,
        max_bytes: float = math.inf,
        weigh: Callable[[T], int] = lambda item: 0,
        arrival: asyncio.Event | None = None,
    ) -> None:
        self.max_records, self._max_bytes, self._weigh = max_records, max_bytes, weigh
        self._queue: deque[T] = deque()
        self._records = self._bytes = self._handed_bytes = 0
        self._wanted = self._ended = False
        self._room = asyncio.Event()
        self._arrival = arrival or asyncio.Event()
        self.error: BaseException | None = None
        self.task = asyncio.create_task(self._fill(source), name="loader")
        self.task.add_done_callback(self._end)

    async def _fill(self, source: AsyncGenerator[T, None]) -> None:
        try:
            async with aclosing(source):
                while True:
                    while not self._has_room():
                        self._room.clear()
                        await self._room.wait()
                    self._put(await anext(source))
        except StopAsyncIteration:
            pass
        except BaseException as error:  # a cancellation too: it must not pass for the end
            self.error = error

    def _has_room(self) -> bool:
        held = self._bytes + self._handed_bytes
        return self._wanted or (self._records < self.max_records and held < self._max_bytes)

    def _put(self, item: T) -> None:
        self._queue.append(item)
        self._records += len(item)
        self._bytes += self._weigh(item)
        self._wanted = False
        self._arrival.set()

    def _end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # before its first step
            self.error = asyncio.CancelledError()
        self._ended = True
        self._arrival.set()

    def poll(self) -> T | None:
        """Return the next item if it is there. If not, make sure that it is being fetched."""
        self._room.set()
        if not self._queue:
            self._wanted, self._handed_bytes = True, 0
            return None
        item = self._queue.popleft()
        self._handed_bytes = self._weigh(item)
        self._records -= len(item)
        self._bytes -= self._handed_bytes
        return item

    @property
    def fill(self) -> float:
        return max(self._records / max(1, self.max_records), self._bytes / max(1, self._max_bytes))

    @property
    def is_ready(self) -> bool:
        return bool(self._queue)

    @property
    def exhausted(self) -> bool:
        return self._ended and not self._queue

    async def get(self) -> T | None:
        """Return the next item, or None at the end. The source's error comes in its turn."""
        while (item := self.poll()) is None:
            if self._ended:
                if self.error is not None:
                    raise self.error
                return None
            self._arrival.clear()
            await self._arrival.wait()
        return item

    async def aclose(self) -> None:
        await tasks.cancel([self.task])
        self._queue.clear()
