"""What all the sources of one iteration share, such as connections, threads and credentials."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar


class _Closable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T", bound=_Closable)


class Resources:
    def __init__(self) -> None:
        self._open: dict[Hashable, Any] = {}
        self._users: Counter[Hashable] = Counter()

    @asynccontextmanager
    async def shared(self, key: Hashable, make: Callable[[], T]) -> AsyncIterator[T]:
        """Its first user makes the resource, and its last closes it."""
        if key not in self._open:
            self._open[key] = make()
        self._users[key] += 1
        try:
            yield self._open[key]
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                await self._open.pop(key).aclose()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has its own."""
        return Resources, ()
