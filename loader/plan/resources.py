"""What all the sources of one iteration share, such as connections, threads and credentials."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T", bound=AsyncExitStack)

# There is a limit, since inner streams may each have headers of their own.
_MOST_KEPT = 8


class Resources(AsyncExitStack):
    """Within `async with`, the first few resources stay for later passes and inner streams."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[Hashable, Any] = {}
        self._users: Counter[Hashable] = Counter()
        self._kept = 0

    async def __aenter__(self) -> None:  # type: ignore[override]
        self._kept = _MOST_KEPT

    @asynccontextmanager
    async def shared(self, key: Hashable, make: Callable[[], T]) -> AsyncIterator[T]:
        """Its first user makes the resource, and its last closes it."""
        if key not in self._open:
            self._open[key] = make()
            if len(self._open) <= self._kept:
                await self.enter_async_context(self.shared(key, make))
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
