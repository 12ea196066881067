"""A stream's idle workers, which wait for its next epoch and end when it is dropped."""

import weakref
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar


class _Worker(Protocol):
    def dismiss(self) -> None:
        """Ask it to end."""

    def close(self) -> None:
        """Wait until it has ended, and insist if need be."""

    async def aclose(self) -> None: ...


W = TypeVar("W", bound=_Worker)


class WorkerPool(Generic[W]):
    """It takes no lock, since a fork or a finaliser could find that held."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[W] = []
        self._finalizer = weakref.finalize(self, _end, self._idle)

    def take(self) -> W | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, worker: W) -> bool:
        """Tell whether it is kept. Two iterators leave a surplus, and one may end during exit."""
        if has_room := len(self._idle) < self._size and self._finalizer.alive:
            self._idle.append(worker)
        return has_room

    async def clear(self) -> None:
        while worker := self.take():
            await worker.aclose()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts workers of its own."""
        return WorkerPool, (self._size,)


def _end(idle: list[W]) -> None:
    leaving = []
    with suppress(IndexError):  # Another thread may take one meanwhile.
        while True:
            leaving.append(idle.pop())
    for worker in leaving:
        worker.dismiss()
    for worker in leaving:
        worker.close()
