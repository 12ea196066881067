"""One rank's batches, drawn a little ahead, each with the state that follows it."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

from loader.runtime.iterators import StreamIterator
from loader.runtime.runs import Runs
from loader.stats import sizes

# Begins to make a batch ready for the step. Its result finishes that, and gives the batch.
Preparer: TypeAlias = Callable[[Any], Callable[[], Any]]
LazyState: TypeAlias = Callable[[], dict[str, Any]]

_END = object()
# Ranks vote once on all the batches that they have in hand, which pays for small, quick ones.
_MOST_BATCHES, _MOST_BYTES, _MOST_SECONDS = 8, 2 << 20, 0.02


class Drawn(NamedTuple):
    raw: Any
    prepared: Callable[[], Any]
    state: LazyState


class Feed:
    def __init__(self, runs: Runs, prepare: Preparer) -> None:
        self._iterator, self._prepare = StreamIterator(runs.begin()), prepare
        self._ahead: deque[Drawn] = deque()
        self._error: Exception | None = None  # it waits for its turn
        self.start = self._state()

    def _state(self) -> LazyState:
        iteration = self._iterator.iteration
        return partial(iteration.state_dict, iteration.mark())

    @property
    def in_hand(self) -> int:
        return len(self._ahead)

    def _draw(self) -> bool:
        try:
            if self._error or (raw := next(self._iterator, _END)) is _END:
                return False
            self._ahead.append(Drawn(raw, self._prepare(raw), self._state()))
        except Exception as error:
            self._error = error
        return not self._error

    def draw_one_ahead(self) -> None:
        if not self._ahead:
            self._draw()

    def draw_several_ahead(self) -> None:
        deadline = perf_counter() + _MOST_SECONDS
        self.draw_one_ahead()
        if self._ahead:
            room = min(_MOST_BATCHES, _MOST_BYTES // (1 + sizes.of_value(self._ahead[-1].raw)))
            while len(self._ahead) < room and perf_counter() < deadline and self._draw():
                pass

    def take(self) -> Drawn | None:
        self.draw_one_ahead()
        if self._error and not self._ahead:
            raise self._error
        return self._ahead.popleft() if self._ahead else None

    def count_the_rest(self) -> int:
        if self._error:
            raise self._error
        return len(self._ahead) + sum(1 for _ in self._iterator)

    def close(self) -> None:
        self._ahead.clear()
        self._iterator.close()


def batch_after(runs: Runs, state: dict[str, Any]) -> Any:
    """Read one batch again, and leave the stream's own iteration alone."""
    again = Runs(runs.plan, runs.placement, runs.epoch)
    again.load(state)
    with closing(StreamIterator(again.begin())) as iterator:
        return next(iterator)
