"""Turning records into a batch of columns, and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from loader.records.block import Block, ColumnBlock, MixedBlock

_INTEGERS = (int, np.integer)
_NUMBERS = (int, float, complex, np.number)
EXACT_IN_A_FLOAT = 2**53


def collate(block: Block) -> Any:
    if isinstance(block, ColumnBlock):
        return block.columns()
    if isinstance(block, MixedBlock):
        return _collate_parts(block)
    return _by_field(block.rows(), column_of)


def _by_field(rows: list[Any], column: Callable[[list[Any]], Any]) -> Any:
    if rows and not isinstance(rows[0], dict | tuple | Mapping):
        return column(rows)
    kinds = set(map(type, rows))
    if kinds == {dict} and len(set(map(len, rows))) == 1:
        with suppress(KeyError):  # Most batches have the same fields throughout.
            return {name: column(list(map(itemgetter(name), rows))) for name in rows[0]}
    if all(issubclass(kind, Mapping) for kind in kinds):
        names = dict.fromkeys(chain.from_iterable(rows))
        return {name: column([row.get(name) for row in rows]) for name in names}
    if all(issubclass(kind, tuple) for kind in kinds) and len(set(map(len, rows))) == 1:
        return tuple(column(list(values)) for values in zip(*rows, strict=True))
    return column(rows)


def _collate_parts(block: MixedBlock) -> Any:
    """Each column is joined by itself, so that no other has a say in its dtype."""

    def joined(pieces: Sequence[Any]) -> Any:
        if any(isinstance(piece, np.ndarray) for piece in pieces):
            arrays = [column_of(piece) if isinstance(piece, list) else piece for piece in pieces]
            types = {(a.dtype, a.shape[1:]) if isinstance(a, np.ndarray) else None for a in arrays}
            if len(types) == 1:
                return np.concatenate(arrays)[block.order]
        return column_of(block.arranged(list(map(_values, pieces))))

    batches = [
        part.columns() if isinstance(part, ColumnBlock) else _by_field(part.rows(), list)
        for part in block.parts
    ]
    if all(isinstance(batch, dict) for batch in batches):
        gaps = [(batch, [None] * len(p)) for batch, p in zip(batches, block.parts, strict=True)]
        names = dict.fromkeys(chain.from_iterable(batches))
        return {name: joined([batch.get(name, gap) for batch, gap in gaps]) for name in names}
    if all(isinstance(batch, tuple) for batch in batches) and len(set(map(len, batches))) == 1:
        return tuple(map(joined, zip(*batches, strict=True)))
    return block.rows()


def column_of(values: list[Any]) -> Any:
    """Return an array if one holds the values exactly, and otherwise the list."""
    kinds = set(map(type, values))
    if all(issubclass(kind, np.ndarray) for kind in kinds):
        alike = len({(value.shape, value.dtype.kind) for value in values}) == 1
        return np.stack(values) if alike else values
    if kinds <= {bool, np.bool_}:
        return np.array(values)
    if bool in kinds or not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return values
    if all(issubclass(kind, _INTEGERS) for kind in kinds):
        array = np.array(values)
        return array if array.dtype.kind in "ium" else values
    if len(kinds) > 1 and any(
        isinstance(value, _INTEGERS) and abs(int(value)) > EXACT_IN_A_FLOAT for value in values
    ):
        return values
    return np.array(values)


def uncollate(batch: Any) -> Iterable[Any]:
    """Return the records of a dict of columns, a tuple of columns, or one column."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, values, strict=True)) for values in _side_by_side(batch)]
    if isinstance(batch, tuple) and all(map(_is_column, batch)):
        return _side_by_side(dict(enumerate(batch)))
    return _values(batch)


def _is_column(value: Any) -> bool:
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return bool(getattr(value, "shape", None))


def _values(column: Any) -> Iterable[Any]:
    # Python's own numbers, as the records had before they were batched.
    is_flat_array = isinstance(column, np.ndarray) and column.ndim == 1
    values: Iterable[Any] = column.tolist() if is_flat_array else column
    return values


def _side_by_side(columns: Mapping[Any, Any]) -> Iterable[tuple[Any, ...]]:
    for name, column in columns.items():
        if not _is_column(column):
            kind = type(column).__name__
            raise TypeError(f"expected columns (lists or arrays), but {name!r} is of type {kind}")
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    return zip(*map(_values, columns.values()), strict=True)
