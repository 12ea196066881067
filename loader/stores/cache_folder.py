"""The cache on disk, shared among processes. Everything here blocks.

An entry is one file, named by a hash of its source: a header of fixed length with the shard's
version and size, then the shard. It is written as `<name>.partial` under a lock and renamed
when whole. A partial file that nobody has locked is an orphan. It has its final length from the
start, so the folder's sizes add up to the room that is spoken for.
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

HEADER_BYTES = 128
_FORMAT = 1
_OURS = re.compile(r"[0-9a-f]{32}\.(shard|partial)")


class Entry(NamedTuple):
    version: str
    size: int
    file: BinaryIO  # stays readable if another process evicts or replaces it


class NoRoom(Exception):
    pass


class CacheFolder:
    def __init__(self, path: str, max_bytes: int) -> None:
        self.path, self.max_bytes = Path(path), max_bytes

    def _name(self, key: str, suffix: str) -> Path:
        hashed = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        return self.path / f"{hashed[:32]}.{suffix}"

    def open(self, key: str) -> Entry | None:
        """The whole entry for a source, if there is one. It counts as used."""
        try:
            file = self._name(key, "shard").open("rb")
        except OSError:
            return None
        with suppress(OSError, ValueError, KeyError, TypeError):
            header = json.loads(file.read(HEADER_BYTES))
            whole = os.fstat(file.fileno()).st_size == HEADER_BYTES + header["size"]
            if whole and header["format"] == _FORMAT:
                with suppress(OSError):  # a cache may be read-only
                    os.utime(file.fileno())
                return Entry(header["version"], header["size"], file)
        file.close()
        return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(folder)

    def sweep(self) -> None:
        """Remove what killed processes left behind."""
        with suppress(OSError), self._locked():
            for path in self.path.glob("*.partial"):
                if _OURS.fullmatch(path.name):
                    with suppress(OSError), path.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()

    def begin(self, key: str) -> BinaryIO | None:
        """Start an entry, unless someone else is writing it."""
        with self._locked():
            file = open(self._name(key, "partial"), "r+b", opener=_creating)  # noqa: SIM115
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                file.close()
                return None
        file.seek(HEADER_BYTES)
        return file

    def reserve(self, file: BinaryIO, size: int) -> None:
        """Make room for `size` bytes of shard, evicting the least recently used entries."""
        with self._locked():
            needed, evictable = HEADER_BYTES + size, []
            for found in os.scandir(self.path):
                if _OURS.fullmatch(found.name) and found.path != file.name:
                    status = found.stat()
                    if found.name.endswith(".shard"):
                        evictable.append((status.st_mtime_ns, status.st_size, found.path))
                    else:
                        needed += status.st_size
            if needed > self.max_bytes:
                raise NoRoom
            evictable.sort(reverse=True)
            for _, length, path in evictable:
                needed += length
                if needed > self.max_bytes:
                    os.unlink(path)
            file.truncate(HEADER_BYTES + size)

    def commit(self, key: str, file: BinaryIO, version: str) -> None:
        size = file.tell() - HEADER_BYTES
        file.truncate()
        file.seek(0)
        header = json.dumps({"format": _FORMAT, "version": version, "size": size})
        file.write(header.encode().ljust(HEADER_BYTES))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave a hole under the final name
        with self._locked():
            os.replace(file.name, self._name(key, "shard"))
        file.close()

    def abandon(self, file: BinaryIO) -> None:
        if not file.closed:
            with suppress(OSError), self._locked():
                os.unlink(file.name)
            with suppress(OSError):  # closing flushes, and the disk may be full
                file.close()


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)
