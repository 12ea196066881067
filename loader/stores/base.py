"""The contract of a store."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from loader import seeds
from loader.errors import FetchError, StateError
from loader.tasks import Threads

Bytes: TypeAlias = AsyncGenerator[bytes, None]


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    url: str = field(repr=False)  # may hold secrets
    name: str  # for errors and records: no password, no query
    path: str  # for fingerprints and file types: no host either


class Listing(NamedTuple):
    files: list[Address]
    # From a folder or a bare `*`, so that files other than shards may be among them.
    unfiltered: bool = False


@dataclass(frozen=True)
class StoreOptions:
    read_timeout: float
    retries: int
    piece_bytes: int  # about how much to read at once


class ShardFile(ABC):
    """One version of one file. `size` and `seekable` are known once a read has begun."""

    def __init__(self, address: Address, version: str | None) -> None:
        self.address = address
        self.version = version
        self.size: int | None = None
        self.seekable = True
        self._seen = False

    @abstractmethod
    def read(self, start: int, stop: int | None = None) -> Bytes:
        """Yield the bytes from `start` to `stop` or the end, in pieces that are not empty.

        A negative `start` asks for that many final bytes; a file that is not seekable then
        gives all of its bytes.
        """

    def pin(self, tag: str, size: int | None) -> None:
        """Note the version that a read has found. It must be the one found before."""
        found = seeds.digest(tag)[:10], "" if size is None else str(size)
        if self.version is None:
            self.version = ":".join(found)
        pinned = self.version.split(":")
        if any(old and new and old != new for old, new in zip(pinned, found, strict=True)):
            raise self.changed()
        self._seen = True
        if size is not None:
            self.size = size

    def changed(self) -> FetchError | StateError:
        if self._seen:
            return FetchError("the file changed while it was being read", self.address.name)
        return StateError("the file has changed since the state was saved", self.address.name)


class Store(ABC):
    def __init__(self, options: StoreOptions, threads: Threads) -> None:
        self.options, self.threads = options, threads

    @classmethod
    @abstractmethod
    def address(cls, url: str) -> Address:
        """Name a file or pattern, with no I/O. Raise ValueError if `url` is malformed."""

    @classmethod
    def list(cls, url: str) -> Listing:
        """The files that a name, folder or glob stands for, sorted. May block."""
        return Listing([cls.address(url)])

    @classmethod
    def is_literal(cls, url: str) -> bool:
        """Whether braces in `url` are part of a file's real name."""
        return False

    @abstractmethod
    def file(self, address: Address, version: str | None) -> ShardFile: ...

    async def aclose(self) -> None:  # noqa: B027
        """Release connections."""
