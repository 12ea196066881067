"""Records that have the same fields, held with no dict for each until somebody asks for rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loader.records.block import Block, ColumnBlock, Indices, ListBlock


@lru_cache
def _dict_maker(width: int) -> Callable[..., list[dict[str, Any]]]:
    """A dict display is the fastest way to make one. Only numbers go into this source."""
    keys, values = (", ".join(f"{letter}{n}" for n in range(width)) for letter in "kv")
    items = ", ".join(f"k{n}: v{n}" for n in range(width))
    return eval(f"lambda rows, {keys}: [{{{items}}} for [{values}] in rows]")  # type: ignore[no-any-return]


def dicts(names: Sequence[str], columns: Sequence[Iterable[Any]]) -> list[dict[str, Any]]:
    return _dict_maker(len(names))(zip(*columns, strict=True), *names)


class FieldBlock(ColumnBlock):
    """`cells` has a row of bytes and strings for each record. With no `names`, those are tuples."""

    __slots__ = ("cells", "names")
    is_plain = True

    def __init__(self, names: tuple[str, ...] | None, cells: NDArray[Any]) -> None:
        self.names, self.cells = names, cells

    @classmethod
    def of_columns(cls, columns: dict[str, Sequence[bytes | str]], count: int) -> FieldBlock:
        cells = np.empty((count, len(columns)), object)
        for number, values in enumerate(columns.values()):
            cells[:, number] = np.fromiter(values, object, count)
        return cls(tuple(columns), cells)

    @classmethod
    def of_rows(cls, rows: list[dict[str, Any]]) -> Block:
        """Rows that differ in their fields stay as they are."""
        if len(names := set(map(tuple, rows))) != 1:
            return ListBlock(rows)
        cells = np.fromiter(chain.from_iterable(map(dict.values, rows)), object)
        return cls(names.pop(), cells.reshape(len(rows), -1))

    def __len__(self) -> int:
        return len(self.cells)

    def slice(self, start: int, stop: int) -> Block:
        return FieldBlock(self.names, self.cells[start:stop])

    def take(self, indices: Indices) -> Block:
        return FieldBlock(self.names, self.cells.take(indices, axis=0))

    def rows(self) -> list[Any]:
        columns = self.cells.T.tolist()
        return dicts(self.names, columns) if self.names else list(zip(*columns, strict=True))

    @property
    def kind(self) -> Hashable:
        return ListBlock

    def is_like(self, other: Block) -> bool:
        if type(other) is not FieldBlock:
            return False
        return other.names == self.names and other.cells.shape[1] == self.cells.shape[1]

    def joined(self, others: Sequence[Any]) -> Block | None:
        if not all(map(self.is_like, others)):
            return super().joined(others)
        return FieldBlock(self.names, np.concatenate([self.cells, *(b.cells for b in others)]))

    @property
    def nbytes(self) -> int:
        """This is an estimate, from one record."""
        return len(self) * sum(map(len, self.cells[len(self) // 2]))

    def _shaped(self, values: Iterable[Any]) -> Any:
        return dict(zip(self.names, values, strict=True)) if self.names else tuple(values)

    @property
    def layout(self) -> Any:
        return self._shaped(range(self.cells.shape[1]))

    def with_layout(self, layout: Any) -> ColumnBlock:
        if isinstance(layout, tuple):
            return FieldBlock(None, self.cells.take(layout, axis=1))
        return FieldBlock(tuple(layout), self.cells.take(list(layout.values()), axis=1))

    def columns(self) -> Any:
        return self._shaped(self.cells.T.tolist())
