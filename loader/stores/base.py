"""The contract of a store."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from msgspec import Struct

from loader.errors import FetchError, StateError
from loader.stats.tally import Tally
from loader.stores.contacts import Contacts
from loader.stores.window import Window
from loader.util import arguments, seeds
from loader.util.tasks import Threads

Bytes: TypeAlias = AsyncGenerator[bytes, None]

READ_TIMEOUT = 30
# By default a request has the usual retries, and waits out an outage of a server that has answered.
USUAL_RETRIES, OUTAGE_SECONDS = 7, 600
_OUR_HEADERS = ("range", "accept-encoding")


class Baton(Struct):
    """A fragment on its way through a generator, which would keep a variable's value as it waits.

    Each open shard would then hold its last fragment, and the next could not reuse that memory.
    """

    fragment: bytes = b""

    def passed(self) -> bytes:
        fragment, self.fragment = self.fragment, b""
        return fragment


class Address(Struct, frozen=True, gc=False):
    """A file's names. As there is one for each shard, it is a Struct that the collector skips."""

    scheme: str
    url: str  # may hold secrets
    name: str  # for errors and records: no password, no query
    path: str  # for fingerprints and file types: no host either
    # What a listing has told. A tag fixes the content; a size alone only guides the deal.
    tag: str | None = None
    size: int | None = None
    redirects: bool = False  # the file lies behind a signed URL

    @property
    def local_folder(self) -> str | None:
        return os.path.dirname(self.url) if self.scheme == "file" else None

    def __repr__(self) -> str:
        return f"Address({self.name!r})"


class Listing(NamedTuple):
    files: list[Address]
    # From a folder or a bare `*`, so that files other than shards may be among them.
    unfiltered: bool = False


class Kept(dict[object, Any]):
    """What a store keeps from one epoch to the next, such as credentials. A copy starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()


@dataclass(frozen=True)
class StoreOptions:
    """What the user said about reaching the files."""

    read_timeout: float
    retries: int | None
    headers: Mapping[str, str] = field(repr=False)
    token: str | Literal[False] | None = field(repr=False)
    anonymous: bool
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # The commit that each Hub revision first resolved to. Streams made from one another share it.
    commits: dict[str, str] = field(default_factory=dict)
    contacts: Contacts = field(default_factory=Contacts, repr=False, compare=False)
    kept: Kept = field(default_factory=Kept, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        read_timeout: float = READ_TIMEOUT,
        retries: int | None = None,
        headers: Mapping[str, str] | None = None,
        token: str | bool | None = None,
        anonymous: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Check these arguments of the user. No message shows a header's value or the token."""
        if not isinstance(headers, Mapping | None) or not isinstance(token, str | bool | None):
            raise TypeError("headers must be a dict, and token a string, a bool or None")
        for name, value in (headers or {}).items():
            if not isinstance(name, str) or not re.fullmatch(
                r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII
            ):
                raise ValueError("a header's name must be one word, without a colon or a value")
            if name.lower() in _OUR_HEADERS:
                raise ValueError(f"the {name} header cannot be set: byte offsets depend on it")
            if not isinstance(value, str) or not value.isprintable():
                raise ValueError(f"the value of the {name} header must be one line of text")
        if isinstance(token, str) and not (token := token.strip()).isprintable():
            raise ValueError("token must be one line of text")
        if not isinstance(storage_options, Mapping | None) or not all(
            isinstance(name, str) for name in storage_options or ()
        ):
            raise TypeError("storage_options must be a dict of the driver's arguments, by name")
        return cls(
            read_timeout=arguments.positive("read_timeout", read_timeout),
            retries=None if retries is None else arguments.integer("retries", retries, 0),
            headers=dict(headers or {}),
            token=None if token is True else token,
            anonymous=bool(anonymous),
            storage_options=dict(storage_options or {}),
        )

    @property
    def identity(self) -> tuple[object, ...]:
        """Return what sources must agree in to share their connections and credentials."""
        access = self.token, self.anonymous, _hashable(self.storage_options)
        return self.read_timeout, self.retries, *self.headers.items(), *access


def _hashable(value: object) -> object:
    if isinstance(value, Mapping):
        return frozenset((name, _hashable(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return value if isinstance(value, str | bytes | int | float | None) else (object, id(value))


class ShardFile(ABC):
    """One version of one file. `size` and `seekable` are known once a read has begun."""

    wants_long_fragments = False  # They suit a reader that holds few at a time, and not for long.

    def __init__(self, address: Address, version: str | None) -> None:
        self.address = address
        self.version = version
        self.size: int | None = None
        self.seekable = True
        self.tagged = False  # whether the version would show a change that keeps the size
        self._seen = False

    @cached_property
    def window(self) -> Window:
        """Return a default window. The source that reads the file sets its own."""
        return Window()

    @abstractmethod
    def read(self, start: int, stop: int | None = None) -> Bytes:
        """Yield the bytes from `start` to `stop` or the end, in fragments that are not empty.

        A negative `start` asks for that many final bytes; a file that is not seekable then
        gives all of its bytes.
        """

    def read_whole(self) -> Bytes:
        """Yield all of it, to a reader that is sure to want that."""
        return self.read(0)

    async def identify(self) -> None:
        """Find the version, reading as little as the store allows."""
        async for _ in self.read(0, 1):
            pass

    @property
    def cache_key(self) -> str | None:
        """Name the source without what changes between signatures. None means not to cache."""
        return None

    def pin(self, tag: str, size: int | None) -> None:
        """Note the version that a read has found. It must be the one found before."""
        found = f"{seeds.digest(tag)[:10]}:{'' if size is None else size}"
        self.version = self.version or found
        if not self.is_at(found):
            raise self.changed()
        self._seen, self.tagged = True, bool(tag)
        if size is not None:
            self.size = size

    def is_at(self, version: str) -> bool:
        """Compare versions, and their sizes only where both have one: not every response does."""
        pairs = zip((self.version or "?:").split(":"), version.split(":"), strict=False)
        return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)

    def changed(self) -> FetchError | StateError:
        if self._seen:
            return FetchError("the file changed while it was being read", self.address.name)
        return StateError("the file has changed since the state was saved", self.address.name)


class Store(ABC):
    def __init__(self, options: StoreOptions, threads: Threads, tally: Tally) -> None:
        self.options, self.threads, self.tally = options, threads, tally
        self._set_up()

    def _set_up(self) -> None:  # noqa: B027
        """Make what this kind of store keeps between reads."""

    @classmethod
    @abstractmethod
    def address(cls, url: str) -> Address:
        """Name a file or pattern, with no I/O. Raise ValueError if `url` is malformed."""

    @classmethod
    def is_literal(cls, url: str) -> bool:
        """Tell whether braces in `url` are part of a file's real name."""
        return False

    async def locate(self, url: str) -> Address:
        """Name one file so that it can be read. Nothing in `url` is taken for a pattern."""
        return self.address(url)

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        """Return the files that a name, folder or glob stands for, sorted."""
        return Listing([self.address(url)])

    @abstractmethod
    def file(self, address: Address, version: str | None) -> ShardFile: ...

    async def aclose(self) -> None:  # noqa: B027
        """Release connections."""
