"""A remote file that is read from the cache if it is there, and copied into it if not."""

import errno
import warnings
from collections.abc import Callable
from contextlib import ExitStack, aclosing
from typing import Any, BinaryIO

from loader.errors import FetchError
from loader.stores.base import Baton, Bytes, ShardFile
from loader.stores.cache_folder import HEADER_BYTES, CacheFolder, Entry, NoRoom
from loader.util.tasks import Threads


class Cache:
    """One pass's use of a cache folder."""

    def __init__(self, folder: CacheFolder, threads: Threads, fragment_bytes: int) -> None:
        self.folder, self.threads, self.fragment_bytes = folder, threads, fragment_bytes
        self._warned: set[str] = set()

    def around(self, file: ShardFile) -> ShardFile:
        return _CachedFile(file, file.cache_key, self) if file.cache_key else file

    def warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            warnings.warn(
                f"streaming on without caching in {self.folder.path}: {cause}", stacklevel=1
            )


class _CachedFile(ShardFile):
    def __init__(self, remote: ShardFile, key: str, cache: Cache) -> None:
        super().__init__(remote.address, remote.version)
        self._remote, self._key, self._cache = remote, key, cache
        self._identified = False

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        with ExitStack() as stack:
            entry = await self._entry(stack)
            if not entry and start < 0:
                # Parquet is read from its end, so it cannot be copied on the way.
                async with aclosing(self._copying(only_to_copy=True)) as fragments:
                    async for _ in fragments:
                        pass
                entry = await self._entry(stack)
            if entry:
                fragments = self._from_disk(entry, start, stop)
            elif start == 0 and stop is None:
                fragments = self._copying()
            else:
                fragments = self._remote.read(start, stop)
            baton = Baton()
            async with aclosing(fragments):
                async for baton.fragment in fragments:
                    self.version = self._remote.version
                    self.size = entry.size if entry else self._remote.size
                    self.seekable = bool(entry) or self._remote.seekable
                    yield baton.passed()

    async def _entry(self, stack: ExitStack) -> Entry | None:
        def open_entry() -> Entry | None:
            if entry := self._cache.folder.open(self._key):
                stack.enter_context(entry.file)
            return entry

        entry = await self._cache.threads.call(open_entry)
        if entry and not self._identified:
            await self._remote.identify()
            self._identified = True
        is_current = entry and self._remote.tagged and self._remote.is_at(entry.version)
        return entry if is_current else None

    async def _from_disk(self, entry: Entry, start: int, stop: int | None) -> Bytes:
        offset = start if start >= 0 else max(0, entry.size + start)
        stop = entry.size if stop is None else min(stop, entry.size)
        while offset < stop:
            span = min(self._cache.fragment_bytes, stop - offset), HEADER_BYTES + offset
            try:
                fragment = await self._cache.threads.call(entry.read, *span)
            except OSError as error:
                if error.errno == errno.ESTALE:  # On NFS, another machine has evicted it.
                    break
                fragment = b""
            if not fragment:
                cause = f"cannot read its copy, {entry.file.name}; delete that file"
                raise FetchError(cause, self.address.name, f"byte {offset}")
            offset += len(fragment)
            yield fragment
        if offset < stop:
            async with aclosing(self._remote.read(offset, stop)) as fragments:
                async for fragment in fragments:
                    yield fragment

    async def _copying(self, *, only_to_copy: bool = False) -> Bytes:
        with ExitStack() as stack:
            copy, baton = _Copy(self._cache, self._key, stack), Baton()
            async with aclosing(self._remote.read(0)) as fragments:
                async for baton.fragment in fragments:
                    self._identified = True
                    if not self._remote.tagged:
                        copy.give_up("the server sends no ETag or Last-Modified to check a copy by")
                    await copy.attempt(copy.write, baton.fragment, self._remote.size)
                    if only_to_copy and copy.given_up:
                        return
                    yield baton.passed()
            await copy.attempt(copy.commit, self._remote.version)


class _Copy:
    """An entry being written. It is removed on leaving `stack`, unless it was committed."""

    def __init__(self, cache: Cache, key: str, stack: ExitStack) -> None:
        self._cache, self._folder, self._key, self._stack = cache, cache.folder, key, stack
        self._file: BinaryIO | None = None
        self._written = self._reserved = 0
        self.given_up = False

    def give_up(self, cause: str) -> None:
        self.given_up = True
        self._stack.close()
        self._cache.warn(cause)

    async def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.given_up:
                await self._cache.threads.call(step, *arguments)
        except NoRoom:
            self.give_up(f"a shard does not fit in cache_max_bytes ({self._folder.max_bytes})")
        except OSError as error:
            self.give_up(error.strerror or str(error))

    def write(self, fragment: bytes, size: int | None) -> None:
        if not self._file:
            self._file = self._folder.begin(self._key)
            if not self._file:
                self.given_up = True  # another reader is making this copy
                return
            self._stack.callback(self._folder.abandon, self._file)
        self._written += len(fragment)
        if self._written > self._reserved:
            self._reserved = size or self._written * 9 // 8
            self._folder.reserve(self._file, self._reserved)
        self._file.write(fragment)
        self._file.flush()  # or a forked child would write the buffered bytes a second time

    def commit(self, version: str) -> None:
        if self._file:
            self._folder.commit(self._key, self._file, version)
