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

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from loader.errors import StateError
from loader.records.chunk import Chunk, Position, SourceProgress, Trail
from loader.util import seeds


class Span(NamedTuple):
    """The inputs that one output depends on, and the stage's own part of its position."""

    oldest: int
    stop: int
    own: dict[str, Any]


def replay_error() -> StateError:
    return StateError(
        "the records just before the saved position are not the ones that were read then: "
        "a shard has changed, or a function in the pipeline is not deterministic"
    )


class _History:
    """The trails of recent inputs. It is only ever appended to, since outputs refer to it."""

    def __init__(self, first: int, anchor: Position, trails: list[tuple[int, Trail]]) -> None:
        self.first, self.anchor, self.trails = first, anchor, trails

    def index(self, number: int) -> int:
        return bisect_right(self.trails, number, key=lambda entry: entry[0]) - 1

    def find(self, number: int) -> tuple[Trail, int]:
        first, trail = self.trails[self.index(number)]
        return trail, number - first

    def before(self, number: int) -> Position:
        if number == self.first:
            return self.anchor
        trail, index = self.find(number - 1)
        return trail.after(index)


class Replay:
    def __init__(self, start: Position, oldest: int = 0, stop: int = 1) -> None:
        """`oldest` and `stop` are the span of the saved position, if there is one."""
        self.anchor: Position = start and start["upstream"]
        self.count = oldest if start else 0
        self._check = (stop, start["check"]) if start else None
        self._history = _History(self.count, self.anchor, [])

    def add(self, chunk: Chunk) -> int:
        """Note the next inputs, and return the number of the first."""
        first, self.count = self.count, self.count + len(chunk)
        self._history.trails.append((first, chunk.trail))
        if self._check and self.count >= self._check[0]:
            (stop, saved), self._check = self._check, None
            if seeds.digest(self._history.before(stop)) != saved:
                raise replay_error()
        return first

    def end(self) -> None:
        """Note that the input has ended."""
        if self._check:
            raise replay_error()

    def forget_before(self, oldest: int) -> None:
        """No later output depends on the inputs before this one."""
        history = self._history
        if 2 * (stale := history.index(oldest - 1)) > len(history.trails):
            self._history = _History(history.first, history.anchor, history.trails[stale:])

    def origins(self) -> Callable[[int], str]:
        """A function of an input's number, which stays right after `forget_before`."""
        find = self._history.find
        return lambda number: (found := find(number))[0].origin(found[1])

    def trail(self, span: Callable[[int], Span], origin: Callable[[int], str]) -> Trail:
        """For a chunk of outputs. Both functions take an index into that chunk."""
        history = self._history
        anchor = lru_cache(maxsize=1)(history.before)

        def after(i: int) -> Position:
            oldest, stop, own = span(i)
            return {**own, "upstream": anchor(oldest), "check": seeds.digest(history.before(stop))}

        def progress(i: int) -> SourceProgress:
            trail, index = history.find(span(i).stop - 1)
            return trail.progress(index)

        return Trail(after, origin, progress)
