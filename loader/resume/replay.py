"""How a stage that holds records resumes: it reads its recent input again.

The stage numbers its inputs. Each output depends on a span of them, and its position has three
parts:

    inputs   ... 7  8  9  10  11  12 | 13 ...
                    ^ oldest         ^ count

    "upstream"   the anchor, which is the input's position before the oldest
    "check"      a hash of the input's position after the newest
    the rest     whatever the stage needs to rebuild itself, such as the count

A resume reads from the anchor, and must arrive at the same hash. That catches a changed shard, and
a function that is not deterministic.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

from loader.errors import StateError
from loader.records import Chunk, History, Position, SourceProgress, Trail
from loader.util import seeds


class Span(NamedTuple):
    """The inputs that one output depends on, and the stage's own part of its position."""

    oldest: int
    stop: int
    origin: int  # the one that a message names
    own: dict[str, Any]


def replay_error() -> StateError:
    return StateError(
        "the records just before the saved position are not the ones that were read then: "
        "a shard has changed, or a function in the pipeline is not deterministic, or a stage with "
        "on_error='skip' now drops other records"
    )


class Replayed(Trail, frozen=True):
    """The trail of a chunk of outputs. A stage adds the fields from which it finds their spans."""

    inputs: History

    @abstractmethod
    def span(self, i: int) -> Span: ...

    def after(self, i: int) -> Position:
        oldest, stop, _, own = self.span(i)
        anchor, newest = self.inputs.after(oldest - 1), self.inputs.after(stop - 1)
        return {**own, "upstream": anchor, "check": seeds.digest(newest)}

    def find(self, i: int) -> tuple[Trail, int]:
        return self.inputs, self.span(i).origin

    def progress(self, i: int) -> SourceProgress:
        return self.inputs.progress(self.span(i).stop - 1)


class _Ended(History, frozen=True):
    def progress(self, i: int) -> SourceProgress:
        return super().progress(i).at_the_end()


class Replay:
    def __init__(self, start: Position, oldest: int = 0, stop: int = 1) -> None:
        """`oldest` and `stop` are the span of the saved position, if there is one."""
        self.anchor: Position = start and start["upstream"]
        self.count = oldest if start else 0
        self.history = History.starting(self.anchor, self.count)
        self._check = (stop, start["check"]) if start else None

    def add(self, chunk: Chunk) -> int:
        """Note the next inputs, and return the number of the first."""
        first, self.count = self.count, self.count + len(chunk)
        self.history = self.history.plus(first, chunk.trail)
        if self._check and self.count >= self._check[0]:
            (stop, saved), self._check = self._check, None
            if seeds.digest(self.history.after(stop - 1)) != saved:
                raise replay_error()
        return first

    def end(self) -> None:
        """Note that the input has ended."""
        if self._check:
            raise replay_error()
        self.history = _Ended(self.history, 0)

    def forget_before(self, oldest: int) -> None:
        """Note that no later output depends on the inputs before this one."""
        self.history = self.history.since(oldest - 1)
