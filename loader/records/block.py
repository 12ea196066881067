"""Blocks: some records, in a list or in columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from itertools import accumulate, chain
from operator import iadd
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.integer[Any]]


class Block(ABC):
    """Records in a list or in columns. Stages use this interface for both."""

    __slots__ = ()
    is_plain = False  # It holds Python's objects, so its rows lose nothing of it.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Block: ...

    @abstractmethod
    def take(self, indices: Indices) -> Block: ...

    @abstractmethod
    def rows(self) -> list[Any]: ...

    @property
    def rows_at_once(self) -> int:
        """So many rows are best made together, by somebody who uses them one after another."""
        return len(self)

    def with_fixed_rows(self) -> Block:
        """Return a block whose plain records are the same objects at each call of `rows`."""
        return ListBlock(self.rows()) if self.is_plain else self

    def picked(self, indices: Indices) -> Block:
        """Take records that will soon leave. Like a slice, they may hold on to the others."""
        return self.take(indices)

    def permuted(self, order: Indices) -> Block:
        """Take every record once. It frees no memory, so it may be put off."""
        return self.take(order)

    def features(self) -> list[dict[str, Any] | None]:
        """Give each record's Hugging Face features by column, with its shard's local folder.

        None is for a record that is not held in Arrow.
        """
        return [None] * len(self)

    @property
    def kind(self) -> Hashable:
        """Blocks of one kind lose nothing when they are joined."""
        return type(self)

    def joined(self, others: Sequence[Block]) -> Block | None:
        """Return these records and then the others', if one block of this kind can hold them."""
        if not all(block.is_plain for block in (self, *others)):
            return None
        return ListBlock(reduce(iadd, (other.rows() for other in others), self.rows()[:]))


class ListBlock(Block):
    __slots__ = ("_rows",)
    is_plain = True

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def slice(self, start: int, stop: int) -> Block:
        return ListBlock(self._rows[start:stop])

    def take(self, indices: Indices) -> Block:
        rows = self._rows
        return ListBlock([rows[index] for index in indices.tolist()])

    def permuted(self, order: Indices) -> Block:
        return ListBlock(np.fromiter(self._rows, object, len(self._rows))[order].tolist())

    def rows(self) -> list[Any]:
        return self._rows


class ColumnBlock(Block):
    """A block that can be rearranged and batched with no Python object for each row."""

    __slots__ = ()
    # So few new dicts stay in the processor's cache, and do not set off the garbage collector.
    rows_at_once = 400

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abstractmethod
    def layout(self) -> Any:
        """This is shaped like a record, with a column's number for each value."""

    @abstractmethod
    def with_layout(self, layout: Any) -> ColumnBlock: ...

    @abstractmethod
    def columns(self) -> Any:
        """Return a dict or tuple like `layout`: writable arrays for numbers, lists for the rest."""

    def integer_lists(self, name: str) -> tuple[Indices, Indices] | None:
        """Return a column's values end to end, and each row's count, if all are integer lists."""
        return None


class MixedBlock(Block):
    """Records of unlike blocks. Each stays in its own, and so keeps its types and features.

    No part is empty or mixed. The parts are in the order of their first records, and each has
    its own records in our order, so that a slice copies nothing.
    """

    __slots__ = ("_starts", "order", "parts")

    def __init__(self, parts: Sequence[Block], order: Indices) -> None:
        self.parts = parts
        self.order = order  # where each record is, in the parts laid end to end
        self._starts = np.array([*accumulate(map(len, parts), initial=0)])

    def __len__(self) -> int:
        return len(self.order)

    def slice(self, start: int, stop: int) -> Block:
        return self._chosen(
            self.order[start:stop], lambda p, own: p.slice(own.item(0), own.item(-1) + 1)
        )

    def take(self, indices: Indices) -> Block:
        return self._chosen(self.order[indices], lambda part, own: part.take(own))

    def _chosen(self, stored: Indices, choose: Callable[[Block, Indices], Block]) -> Block:
        if not len(stored):
            return ListBlock([])
        owners = self._starts.searchsorted(stored, side="right") - 1
        places = {n: (owners == n).nonzero()[0] for n in dict.fromkeys(owners.tolist())}
        parts = [choose(self.parts[n], stored[own] - self._starts[n]) for n, own in places.items()]
        if len(parts) == 1:
            return parts[0]
        return MixedBlock(parts, np.concatenate(list(places.values())).argsort())

    def arranged(self, values: Sequence[Any]) -> list[Any]:
        """Put the parts' values, one for each of their records, into our order."""
        return ListBlock(list(chain.from_iterable(values))).take(self.order).rows()

    def rows(self) -> list[Any]:
        return self.arranged([part.rows() for part in self.parts])

    def with_fixed_rows(self) -> Block:
        return MixedBlock([part.with_fixed_rows() for part in self.parts], self.order)

    def features(self) -> list[dict[str, Any] | None]:
        return self.arranged([part.features() for part in self.parts])


def concat(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    whole = blocks[0].joined(blocks[1:])
    return _mixed(blocks) if whole is None else whole


def _mixed(blocks: Sequence[Block]) -> Block:
    """The parts of one kind are joined, so that there are few however often this is done."""
    by_kind: dict[Hashable, list[tuple[Block, Indices]]] = {}
    count = 0
    for block in blocks:
        mixed = block if isinstance(block, MixedBlock) else None
        places = count + (np.argsort(mixed.order) if mixed else np.arange(len(block)))
        count += len(block)
        for part in filter(len, mixed.parts if mixed else [block]):
            by_kind.setdefault(part.kind, []).append((part, places[: len(part)]))
            places = places[len(part) :]
    placed: list[tuple[Block, Indices]] = []
    for group in by_kind.values():
        alike, their_places = zip(*group, strict=True)
        whole = alike[0].joined(alike[1:]) if len(alike) > 1 else None
        if whole is None:
            placed += group
            continue
        places = np.concatenate(their_places)
        is_in_order = (places[1:] > places[:-1]).all()
        placed.append((whole if is_in_order else whole.permuted(places.argsort()), np.sort(places)))
    if len(placed) < 2:
        return placed[0][0] if placed else blocks[0]
    parts, all_places = zip(*sorted(placed, key=lambda pair: pair[1][0]), strict=True)
    return MixedBlock(parts, np.concatenate(all_places).argsort())
