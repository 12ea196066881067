"""Files on disk."""

import asyncio
import glob
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, suppress
from io import BufferedReader
from pathlib import PurePath
from urllib.request import url2pathname

from aiofiles.threadpool.binary import AsyncBufferedReader

from loader.errors import FetchError
from loader.stores.base import Address, Baton, Bytes, Listing, ShardFile, Store
from loader.stores.buffer import Buffer
from loader.stores.hidden import is_hidden_folder, warn_if_they_may_hold_data
from loader.stores.ranges import briefly


def path_of(url: str) -> str:
    if url[:7].lower() == "file://":
        return url2pathname(url[7:].removeprefix("localhost"))
    return os.path.expanduser(url)


def _address(path: str) -> Address:
    absolute = os.path.abspath(path)
    return Address("file", absolute, path, absolute.replace(os.sep, "/"), size=_file_size(path))


def _file_size(path: str) -> int | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _refuse(error: OSError) -> None:
    raise FetchError(f"cannot list the folder: {error.strerror}", error.filename)


def _walk(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        warn_if_they_may_hold_data(folders)
        folders[:] = [name for name in folders if not is_hidden_folder(name)]
        yield from map(os.path.join(folder, "").__add__, files)


class LocalStore(Store):
    @classmethod
    def address(cls, url: str) -> Address:
        return _address(path_of(url))

    @classmethod
    def is_literal(cls, url: str) -> bool:
        return os.path.lexists(path_of(url))

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        path = path_of(url)
        # On the loop, as a thread for each name of a pattern costs more.
        if (address := _address(path)).size is not None:
            return Listing([address])
        return await self.threads.call(self._search, path)

    @staticmethod
    def _search(path: str) -> Listing:
        if os.path.isdir(path):
            return Listing([*map(_address, sorted(_walk(path)))], unfiltered=True)
        if os.path.lexists(path):
            return Listing([_address(path)])
        found = map(_address, sorted(set(glob.glob(path, recursive=True))))
        files = [file for file in found if file.size is not None or not os.path.isdir(file.url)]
        return Listing(files, PurePath(path).name in ("*", "**"))

    def file(self, address: Address, version: str | None) -> ShardFile:
        return LocalFile(address, version, self)


def _in_memory(file: BufferedReader, offset: int, length: int) -> bytes:
    """Read what Linux can give without waiting for the disk, which is not worth a thread."""
    if hasattr(os, "RWF_NOWAIT"):
        with suppress(OSError):  # a read that waits will tell if it is a real error
            buffer = Buffer(length)
            buffer.filled = os.preadv(file.fileno(), [buffer.room()], offset, os.RWF_NOWAIT)
            return buffer.fragment()
    return b""


class LocalFile(ShardFile):
    def __init__(self, address: Address, version: str | None, store: LocalStore) -> None:
        super().__init__(address, version)
        self._store = store

    def _open(self, stack: ExitStack) -> BufferedReader:
        if not stat.S_ISREG(os.stat(self.address.url).st_mode):
            raise FetchError("not a regular file", self.address.name)
        return stack.enter_context(open(self.address.url, "rb"))

    def _check(self, file: BufferedReader) -> int:
        status = os.fstat(file.fileno())
        self.pin(str(status.st_mtime_ns), status.st_size)
        return status.st_size

    def read(self, start: int, stop: int | None = None) -> Bytes:
        is_short = self.window.short_reads and start >= 0
        return self._in_short_reads(start, stop) if is_short else self._read(start, stop)

    async def _in_short_reads(self, start: int, stop: int | None) -> Bytes:
        while True:
            until = min(start + self.window.short_read_bytes, sys.maxsize if stop is None else stop)
            fragments = briefly(self.window, self._read(start, until), until - start)
            async with aclosing(fragments):
                async for fragment in fragments:
                    yield fragment
            if (start := until) == stop or until >= (self.size or 0):
                return

    async def _read(self, start: int, stop: int | None) -> Bytes:
        threads, offset = self._store.threads, start
        try:
            # The stack owns the file from within the thread, so a cancelled open leaks nothing.
            with ExitStack() as stack:
                raw = await threads.call(self._open, stack)
                size = self._check(raw)
                offset = start if start >= 0 else max(0, size + start)
                stop = size if stop is None else min(stop, size)
                file = AsyncBufferedReader(raw, asyncio.get_running_loop(), threads)
                while offset < stop:
                    length = min(self.window.fragment_bytes, stop - offset)
                    await asyncio.sleep(0)
                    baton = Baton(_in_memory(raw, offset, length))
                    if not baton.fragment:
                        raw.seek(offset)
                        baton.fragment = await file.read(length)
                    self._check(raw)
                    if not baton.fragment:
                        raise self.changed()
                    offset += len(baton.fragment)
                    yield baton.passed()
        except OSError as error:
            position = f"byte {offset}" if offset > 0 else None
            raise FetchError(error.strerror or str(error), self.address.name, position) from error
