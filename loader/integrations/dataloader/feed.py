"""One rank's batches, drawn at most one ahead, each with the state that follows it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from loader.runtime.iterators import StreamIterator
from loader.runtime.runs import Runs

# Begins to make a batch ready for the step. Its result finishes that, and gives the batch.
Preparer: TypeAlias = Callable[[Any], Callable[[], Any]]
LazyState: TypeAlias = Callable[[], dict[str, Any]]

_END = object()


class Drawn(NamedTuple):
    raw: Any
    prepared: Callable[[], Any]
    state: LazyState


class Feed:
    def __init__(self, runs: Runs, prepare: Preparer) -> None:
        self._iterator, self._prepare = StreamIterator(runs.begin()), prepare
        self._ahead: Drawn | Exception | None = None
        self.start = self._state()

    def _state(self) -> LazyState:
        progress = self._iterator.progress
        return partial(progress.state_dict, progress.mark())

    def look_ahead(self) -> None:
        """An error waits for its turn."""
        if self._ahead is None:
            try:
                if (raw := next(self._iterator, _END)) is not _END:
                    self._ahead = Drawn(raw, self._prepare(raw), self._state())
            except Exception as error:
                self._ahead = error

    def take(self) -> Drawn | None:
        self.look_ahead()
        drawn, self._ahead = self._ahead, None
        if isinstance(drawn, Exception):
            raise drawn
        return drawn

    def count_the_rest(self) -> int:
        return (self.take() is not None) + sum(1 for _ in self._iterator)

    def close(self) -> None:
        self._ahead = None
        self._iterator.close()


def batch_after(runs: Runs, state: dict[str, Any]) -> Any:
    """Read one batch again, and leave the stream's own iteration alone."""
    again = Runs(runs.plan, runs.placement, runs.epoch)
    again.load(state)
    with closing(StreamIterator(again.begin())) as iterator:
        return next(iterator)
