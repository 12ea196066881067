"""What stages pass to each other: a block of records, and a trail back to their source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# JSON that lets a stage continue after a record. None is the start.
Position: TypeAlias = Any
Indices: TypeAlias = NDArray[np.integer[Any]]

# Bounds the work that one chunk causes where we choose its length.
CHUNK_RECORDS = 1024


class Block(ABC):
    """Records in a list or in columns. Stages use this interface for both."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Block: ...

    @abstractmethod
    def take(self, indices: Indices) -> Block: ...

    @abstractmethod
    def rows(self) -> list[Any]: ...

    def permuted(self, order: Indices) -> Block:
        """A `take` of every record once. It frees no memory, so it may be put off."""
        return self.take(order)

    def concat(self, others: Sequence[Block]) -> Block:
        rows = list(self.rows())
        for other in others:
            rows += other.rows()
        return ListBlock(rows)


class ListBlock(Block):
    __slots__ = ("_rows",)

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def slice(self, start: int, stop: int) -> Block:
        return ListBlock(self._rows[start:stop])

    def take(self, indices: Indices) -> Block:
        rows = self._rows
        return ListBlock([rows[index] for index in indices.tolist()])

    def rows(self) -> list[Any]:
        return self._rows


class ColumnBlock(Block):
    """A block that can be rearranged and batched with no Python object for each row."""

    __slots__ = ()

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abstractmethod
    def layout(self) -> Any:
        """A dict or tuple shaped like a record, with a column's number for each value."""

    @property
    @abstractmethod
    def features(self) -> dict[str, Any]:
        """By column: its Hugging Face feature, and the folder of its shard if that is local."""

    @abstractmethod
    def with_layout(self, layout: Any) -> ColumnBlock: ...

    @abstractmethod
    def columns(self) -> Any:
        """A dict or tuple like `layout`: writable arrays for numbers, lists for the rest."""

    @abstractmethod
    def integer_lists(self, name: str) -> tuple[Indices, Indices] | None:
        """A column's values end to end, and each row's count, if all are lists of integers."""


def concat(blocks: Sequence[Block]) -> Block:
    return blocks[0] if len(blocks) == 1 else blocks[0].concat(blocks[1:])


class Reach(NamedTuple):
    """How far the source had got when it gave the newest record that an output depends on.

    A position tells where reading must begin again, which behind a shuffle is further back.
    """

    lap: int = 0  # the pass of `repeat`
    order: str = ""  # the seed that permuted this pass's pieces
    opened: int = 0
    seated: int = 0  # how many of those are still open
    drawn: tuple[int, ...] = ()  # from each stream of a mix


@dataclass(frozen=True, slots=True)
class Trail:
    """For record `i` of a chunk: the position after it, words for its origin, and its reach.

    All are computed only when asked. They outlive the chunk and are called from the
    consumer's thread, so they close over small values that never change, not over records.
    """

    after: Callable[[int], Position]
    origin: Callable[[int], str]
    reach: Callable[[int], Reach] = lambda i: Reach()

    def through(self, index: Callable[[int], int]) -> Trail:
        """The trail of a chunk whose record `i` stands for record `index(i)` of this one."""
        return Trail(
            lambda i: self.after(index(i)),
            lambda i: self.origin(index(i)),
            lambda i: self.reach(index(i)),
        )

    def then(self, length: int, later: Trail) -> Trail:
        """The trail of `length` records of this chunk, followed by those of another."""
        return Trail(
            lambda i: self.after(i) if i < length else later.after(i - length),
            lambda i: self.origin(i) if i < length else later.origin(i - length),
            lambda i: self.reach(i) if i < length else later.reach(i - length),
        )

    def counted(self, before: int) -> Trail:
        """Add a running count of records to each position."""
        return Trail(
            lambda i: {"count": before + i + 1, "upstream": self.after(i)}, self.origin, self.reach
        )


@dataclass(frozen=True, slots=True)
class Chunk:
    """One or more records. `nbytes` is what a shard's reader charges to the byte budget."""

    block: Block
    trail: Trail
    nbytes: int = 0

    def __len__(self) -> int:
        return len(self.block)

    def slice(self, start: int, stop: int) -> Chunk:
        if start == 0 and stop >= len(self):
            return self
        return Chunk(self.block.slice(start, stop), self.trail.through(start.__add__))


Chunks: TypeAlias = AsyncGenerator[Chunk, None]
