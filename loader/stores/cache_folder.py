"""The cache on disk, shared among processes. Everything here blocks.

An entry is one file, named by a hash of its source: a header of fixed length with the shard's
version and size, then the shard. It is written as `<name>.partial`, which only one process can
create, gets its header last, and is renamed. So no entry depends on a lock to be whole. A partial
file has its final length from the start, so the sizes add up to the room that is spoken for.

A large folder has a ledger with that sum, so that a new entry need not look at all the others.
The ledger also has the folder's time of change. If that differs, the sum is counted again.
It is also what is locked, as NFS cannot lock a folder. A small folder has it only for that long.
"""

import hashlib
import json
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from loader.stores import partials
from loader.util import locks

HEADER_BYTES = 128
_FORMAT = 1
_OURS = re.compile(r"[0-9a-f]{32}\.(shard|partial)")
_LEDGER, _LEDGER_LINE = "shardloader.usage", struct.Struct("<qq")
_QUICKLY_COUNTED = 64  # entries


class Entry(NamedTuple):
    version: str
    size: int
    file: BinaryIO  # stays readable if another process evicts or replaces it

    def read(self, length: int, offset: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(length)


class _Status(NamedTuple):
    used_at: int
    size: int
    name: str


class NoRoom(Exception):
    pass


class CacheFolder:
    def __init__(self, path: str, max_bytes: int) -> None:
        self.path, self.max_bytes = Path(path), max_bytes
        self._used: int | None = None  # in bytes, if known; it holds only under the lock
        self._by_age: list[_Status] = []  # as last counted, the oldest last
        self._is_large, self._turn = False, threading.Lock()

    def _name(self, key: str, suffix: str) -> Path:
        hashed = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        return self.path / f"{hashed[:32]}.{suffix}"

    def open(self, key: str) -> Entry | None:
        """Return the whole entry for a source, if there is one, and mark it as used."""
        try:
            file = self._name(key, "shard").open("rb")
        except OSError:
            return None
        with suppress(OSError, ValueError, KeyError, TypeError):
            header = json.loads(file.read(HEADER_BYTES))
            whole = os.fstat(file.fileno()).st_size == HEADER_BYTES + header["size"]
            if whole and header["format"] == _FORMAT:
                with suppress(OSError):  # a cache may be read-only
                    os.utime(file.name)
                return Entry(header["version"], header["size"], file)
        file.close()
        return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with self._turn, self._ledger() as ledger:
            # It is void until we are done, should we fail or be killed.
            void = -1, int.from_bytes(os.urandom(7))
            before = _swap(ledger, *void)
            self._is_large = before is not None
            is_current = before and before[0] == self.path.stat().st_mtime_ns
            self._used = before[1] if before and is_current else None
            try:
                yield
                # Where locks do not work, another's mark shows that our sum misses its changes.
                if _swap(ledger, -1, 0) == void and self._used is not None:
                    _swap(ledger, self.path.stat().st_mtime_ns, self._used)
            finally:
                if ledger and not self._is_large:
                    with suppress(OSError):
                        os.remove(ledger.name)

    @contextmanager
    def _ledger(self) -> Iterator[BinaryIO | None]:
        """Open and lock it, unless it is another user's."""
        while True:
            try:
                file = open(self.path / _LEDGER, "r+b", 0, opener=_creating)  # noqa: SIM115
            except PermissionError:
                yield None
                return
            with file:
                try:
                    # Its last holder may have removed it while we waited.
                    if not locks.lock(file, wait=True) or locks.is_in_place(file):
                        yield file
                        return
                finally:
                    locks.unlock(file)

    def sweep(self) -> None:
        """Remove what killed processes left behind."""
        with suppress(OSError), self._locked():
            for path in self.path.glob("*.partial"):
                if _OURS.fullmatch(path.name):
                    self._remove_if_an_orphan(path)

    def _remove_if_an_orphan(self, path: Path) -> None:
        with suppress(OSError), path.open("r+b") as file:
            if partials.is_an_orphan(file) and locks.is_in_place(file):
                self._remove(path.name)

    def begin(self, key: str) -> BinaryIO | None:
        """Start an entry, unless someone else is writing it."""
        path = self._name(key, "partial")
        with self._locked():
            self._remove_if_an_orphan(path)
            try:
                file = path.open("x+b")
            except FileExistsError:
                return None
            try:
                partials.sign(file)
            except OSError:
                path.unlink()
                file.close()
                raise
            self._add(self._status(path.name).size)
        file.seek(HEADER_BYTES)
        return file

    def reserve(self, file: BinaryIO, size: int) -> None:
        """Make room for `size` bytes of shard, evicting the least recently used entries."""
        if HEADER_BYTES + size > self.max_bytes:
            raise NoRoom
        with self._locked():
            growth = HEADER_BYTES + size - os.fstat(file.fileno()).st_size
            if not self._make_room(growth):
                self._count()
                if not self._make_room(growth):
                    raise NoRoom
            self._resize(file, HEADER_BYTES + size)

    def _count(self) -> None:
        names = filter(_OURS.fullmatch, os.listdir(self.path))
        found = list(map(self._status, names))
        self._used = sum(status.size for status in found)
        self._by_age = sorted((s for s in found if s.name.endswith(".shard")), reverse=True)
        self._is_large = len(found) > _QUICKLY_COUNTED

    def _make_room(self, growth: int) -> bool:
        """Evict enough or nothing, from the entries that have not been used since the count."""
        if self._used is None:
            return False
        excess, evicted = self._used + growth - self.max_bytes, []
        while excess > 0 and self._by_age:
            if (oldest := self._by_age.pop()) == self._status(oldest.name):
                evicted.append(oldest.name)
                excess -= oldest.size
        for name in evicted if excess <= 0 else ():
            self._remove(name)
        return excess <= 0

    def _status(self, name: str) -> _Status:
        try:
            status = os.stat(os.path.join(self.path, name))
        except FileNotFoundError:
            return _Status(0, 0, "")
        return _Status(status.st_mtime_ns, status.st_size, name)

    def _add(self, size: int) -> None:
        if self._used is not None:
            self._used += size

    def _resize(self, file: BinaryIO, length: int) -> None:
        self._add(length - os.fstat(file.fileno()).st_size)
        file.truncate(length)

    def _remove(self, name: str) -> None:
        self._add(-self._status(name).size)
        (self.path / name).unlink(missing_ok=True)

    def commit(self, key: str, file: BinaryIO, version: str) -> None:
        size, path = file.tell() - HEADER_BYTES, self._name(key, "shard")
        file.seek(0)
        header = json.dumps({"format": _FORMAT, "version": version, "size": size})
        file.write(header.encode().ljust(HEADER_BYTES))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave a hole under the final name
        with self._locked():
            if locks.is_in_place(file):
                self._resize(file, HEADER_BYTES + size)
                self._add(-self._status(path.name).size)
                os.replace(file.name, path)
        file.close()

    def abandon(self, file: BinaryIO) -> None:
        if not file.closed:
            with suppress(OSError), self._locked():
                if locks.is_in_place(file):
                    self._remove(os.path.basename(file.name))
            with suppress(OSError):  # closing flushes, and the disk may be full
                file.close()


def _swap(ledger: BinaryIO | None, changed_at: int, used: int) -> tuple[int, ...] | None:
    if ledger:
        with suppress(OSError, struct.error):
            ledger.seek(0)
            before = ledger.read(_LEDGER_LINE.size)
            ledger.seek(0)
            ledger.write(_LEDGER_LINE.pack(changed_at, used))
            return _LEDGER_LINE.unpack(before)
    return None


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)
