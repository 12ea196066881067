"""Trails, which lead from a chunk's records back to their source.

A trail is a small object that never changes and holds no records. So it can outlive its chunk, be
asked from the caller's thread, and be sent from a worker. It works out nothing until asked.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from msgspec import Struct

# A position is JSON that lets a stage continue after a record. None is the start.
Position: TypeAlias = Any

EVERY_DRAW = 1 << 52  # This stands for a last draw that comes after all others.


class SourceProgress(NamedTuple):
    """How far the source had got when it gave the newest record that an output depends on.

    A position tells where reading must begin again, which behind a shuffle is further back.
    """

    pass_number: int = 0  # the pass of `repeat`
    order: str = ""  # the seed that permuted this pass's pieces
    opened: int = 0
    active: int = 0  # how many of those are still open
    drawn: Any = ()  # from each stream of a mix: a tuple of counts, or a dict by name
    last_draw: tuple[int, ...] = ()  # of a named mix, as resume/weights.py describes it

    def at_the_end(self) -> SourceProgress:
        """What is made once the input has ended depends on that, and so on all the draws of a mix.

        Those include the later passes of a `repeat` above, which may have given nothing.
        """
        return self._replace(last_draw=(EVERY_DRAW,) * len(self.last_draw))


class Trail(Struct, frozen=True, eq=False, weakref=True):
    @abstractmethod
    def after(self, i: int) -> Position:
        """Return the position after record `i`."""

    def origin(self, i: int) -> str:
        """Say where record `i` is from, for a message."""
        trail, index = self.find(i)
        return trail.origin(index)

    def progress(self, i: int) -> SourceProgress:
        trail, index = self.find(i)
        return trail.progress(index)

    def find(self, i: int) -> tuple[Trail, int]:
        """Return the input that record `i` was made from, as a trail and an index."""
        raise LookupError(f"{type(self).__name__} has no input to ask")


class Start(Trail, frozen=True):
    position: Position

    def after(self, i: int) -> Position:
        return self.position


class Numbered(Trail, frozen=True):
    """Records that are numbered from 0. A position is the next one's number."""

    label: str
    numbers: range

    def after(self, i: int) -> Position:
        return self.numbers[i] + 1

    def origin(self, i: int) -> str:
        return f"{self.label} {self.numbers[i]}"


class InFile(Trail, frozen=True):
    """A position is `place`, and then the record's entry in each of `counts`."""

    place: list[Position]
    counts: list[Sequence[int]]
    label: str
    shown: Sequence[int]

    @classmethod
    def of_rows(cls, shard: str, place: list[Position], before: int, count: int) -> InFile:
        rows = range(before + 1, before + 1 + count)
        return cls(place, [rows], f"{shard}, row", rows)

    def after(self, i: int) -> Position:
        return [*self.place, *(each[i] for each in self.counts)]

    def origin(self, i: int) -> str:
        return f"{self.label} {self.shown[i]}"


class Wrapped(Trail, frozen=True):
    """The base for a stage that gives its input's records, and adds to what their trail says."""

    inner: Trail

    def find(self, i: int) -> tuple[Trail, int]:
        return self.inner, i

    def after(self, i: int) -> Position:
        trail, index = self.find(i)
        return trail.after(index)


class Picked(Wrapped, frozen=True):
    indices: Any  # a range, a list or an array

    def find(self, i: int) -> tuple[Trail, int]:
        return self.inner, int(self.indices[i])


class Counted(Wrapped, frozen=True):
    before: int

    def after(self, i: int) -> Position:
        return {"count": self.before + i + 1, "upstream": self.inner.after(i)}


class History(Wrapped, frozen=True):
    """The recent records of one input, by their numbers in it.

    It is one chunk's trail, or two histories. Such a tree can gain and lose a chunk with only a
    few new nodes, however long it is, so each output can keep the history of its own moment.
    """

    first: int
    later: History | None = None
    chunks: int = 1

    @classmethod
    def starting(cls, position: Position, first: int) -> History:
        """Begin with the position before record number `first`."""
        return cls(Start(position), first - 1)

    def find(self, i: int) -> tuple[Trail, int]:
        if not self.later:
            return self.inner, i - self.first
        return self.inner if i < self.later.first else self.later, i

    def _then(self, later: History) -> History:
        return History(self, self.first, later, self.chunks + later.chunks)

    def plus(self, first: int, trail: Trail) -> History:
        if self.later and 2 * self.later.chunks < self.chunks:
            return cast(History, self.inner)._then(self.later.plus(first, trail))
        return self._then(History(trail, first))

    def since(self, number: int) -> History:
        """Leave out the chunks that end before this record."""
        if not self.later or number <= self.first:
            return self
        if number >= self.later.first:
            return self.later.since(number)
        earlier = cast(History, self.inner).since(number)
        return self if earlier is self.inner else earlier._then(self.later)
