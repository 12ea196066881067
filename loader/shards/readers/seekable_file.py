"""A shard as an ordinary binary file, for code on a thread. The loop does its fetching."""

import asyncio
import errno
import io
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from loader.shards.readers.blocks import Blocks
from loader.shards.readers.reading import Reading
from loader.util import tasks

T = TypeVar("T")


class SeekableFile(io.RawIOBase):
    """Wrap it in `io.BufferedReader`, since a read here ends with its block.

    Libraries swallow or rename what a file raises, so whoever runs one must `check` afterwards.
    """

    mode = "rb"

    def __init__(self, name: str, blocks: Blocks) -> None:
        self.name, self._blocks = name, blocks
        self.bytes_read = self._offset = 0
        self.is_abandoned = False
        self._failure: Exception | None = None
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._fetch: asyncio.Task[Any] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            size = self._blocks.size
            offset += self._on_the_loop(self._blocks.find_size) if size is None else size
        elif whence == io.SEEK_CUR:
            offset += self._offset
        if offset < 0 or whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):
            raise OSError(errno.EINVAL, "cannot seek to there")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        target, step = memoryview(buffer).cast("B"), self._blocks.block_bytes
        index, at = divmod(self._offset, step)
        if (block := self._blocks.held(index)) is None:
            block = self._on_the_loop(self._blocks.fetch, index, 1 + len(target) // step)
        data = memoryview(block)[at : at + len(target)]
        target[: len(data)] = data
        self._offset += len(data)
        self.bytes_read += len(data)
        return len(data)

    def check(self) -> None:
        """Raise the error of a fetch that has failed."""
        if self._failure:
            raise self._failure

    async def abandon(self) -> None:
        """Make the fetch that is under way fail, and every later one, so that a thread can end."""
        self.is_abandoned = True
        await tasks.cancel([self._fetch] if self._fetch else [])

    def _on_the_loop(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        async def fetch() -> T:
            if self.is_abandoned:
                raise asyncio.CancelledError
            self._fetch = asyncio.current_task()
            return await function(*arguments)

        self.check()
        if self.is_abandoned or threading.get_ident() == self._loop_thread:
            raise OSError(f"{self.name} can be read only within the function that was given it")
        try:
            return asyncio.run_coroutine_threadsafe(fetch(), self._loop).result()
        except CancelledError:
            self._failure = OSError(f"the iteration that was reading {self.name} has ended")
        except Exception as error:
            self._failure = error
        raise self._failure


@asynccontextmanager
async def opened(reading: Reading) -> AsyncIterator[SeekableFile]:
    """A thread that may be reading must be waited for after `abandon`, and before leaving."""
    blocks = Blocks(reading.file, reading.window)
    file = SeekableFile(reading.file.address.name, blocks)
    try:
        await blocks.open(reading.cues.active)
        yield file
    finally:
        try:
            await file.abandon()
        finally:
            await blocks.aclose()
