"""Records held in Arrow columns."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.chunk import Block, ColumnBlock, Indices, ListBlock
from loader.errors import FormatError

_FEATURE = b"shardloader.feature"


def with_features(schema: pa.Schema, folder: str | None) -> pa.Schema:
    """Move Hugging Face's notes from the schema to its fields, which survive a renaming."""
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}
    return pa.schema(
        field.with_metadata({_FEATURE: json.dumps([features[field.name], folder])})
        if field.name in features
        else field.remove_metadata()
        for field in schema
    )


def selected(schema: pa.Schema, columns: Sequence[str] | None, shard: str) -> pa.Schema:
    for name in columns or ():
        if name not in schema.names:
            cause = f"no column is named {name!r}; the file has {', '.join(schema.names)}"
            raise FormatError(cause, shard).unskippable()
    return pa.schema(map(schema.field, columns)) if columns else schema


class ArrowBlock(ColumnBlock):
    """Where Arrow cannot do a step (unlike schemas, a column over 2 GiB), rows do it."""

    __slots__ = ("_batch", "_order", "_tuples")

    def __init__(
        self, batch: pa.RecordBatch, tuples: bool = False, order: Indices | None = None
    ) -> None:
        self._batch, self._tuples = batch, tuples
        self._order = order  # a permutation that the next copy of the rows will apply

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    @property
    def nbytes(self) -> int:
        return int(self._batch.nbytes)

    def batch(self) -> pa.RecordBatch:
        if self._order is None:
            return self._batch
        return pc.take(self._batch, _arrow_indices(self._order))

    def _indices(self) -> Indices:
        return np.arange(len(self)) if self._order is None else self._order

    def slice(self, start: int, stop: int) -> Block:
        if self._order is not None:
            return self.take(np.arange(start, min(stop, len(self))))
        return ArrowBlock(self._batch.slice(start, min(stop, len(self)) - start), self._tuples)

    def take(self, indices: Indices) -> Block:
        stored = indices if self._order is None else self._order[indices]
        try:
            return ArrowBlock(pc.take(self._batch, _arrow_indices(stored)), self._tuples)
        except pa.ArrowNotImplementedError:
            return ListBlock(self.rows()).take(indices)

    def permuted(self, order: Indices) -> Block:
        return ArrowBlock(self._batch, self._tuples, self._indices()[order])

    def concat(self, others: Sequence[Block]) -> Block:
        blocks = [block for block in (self, *others) if isinstance(block, ArrowBlock)]
        if len(blocks) <= len(others):
            return super().concat(others)
        try:
            batch = pa.concat_batches([block._batch for block in blocks])
        except (pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError):
            return super().concat(others)
        if all(block._order is None for block in blocks):
            return ArrowBlock(batch, self._tuples)
        starts = accumulate(map(len, blocks), initial=0)
        orders = [block._indices() + start for block, start in zip(blocks, starts, strict=False)]
        return ArrowBlock(batch, self._tuples, np.concatenate(orders))

    def _arranged(self, values: Any) -> Any:
        if self._order is None:
            return values
        if isinstance(values, np.ndarray):
            return values[self._order]
        return ListBlock(values).take(self._order).rows()

    def rows(self) -> list[Any]:
        columns = [self._arranged(_values(column)) for column in self._batch.columns]
        if self._tuples or not columns:
            return list(zip(*columns, strict=True))
        first, *names = self._batch.schema.names
        rows = [{first: value} for value in columns[0]]
        for name, values in zip(names, columns[1:], strict=True):  # twice as fast as row by row
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        return rows

    def _shaped(self, values: list[Any]) -> Any:
        if self._tuples:
            return tuple(values)
        return dict(zip(self._batch.schema.names, values, strict=True))

    @property
    def layout(self) -> Any:
        return self._shaped(list(range(self._batch.num_columns)))

    def with_layout(self, layout: Any) -> ColumnBlock:
        tuples = isinstance(layout, tuple)
        numbers = {str(place): n for place, n in enumerate(layout)} if tuples else layout
        columns = [self._batch.column(number) for number in numbers.values()]
        schema = pa.schema(self._batch.field(n).with_name(name) for name, n in numbers.items())
        return ArrowBlock(pa.RecordBatch.from_arrays(columns, schema=schema), tuples, self._order)

    @property
    def features(self) -> dict[str, Any]:
        marked = (
            (field.name, (field.metadata or {}).get(_FEATURE)) for field in self._batch.schema
        )
        return {name: json.loads(feature) for name, feature in marked if feature}

    def columns(self) -> Any:
        return self._shaped([self._arranged(_column(column)) for column in self._batch.columns])

    def integer_lists(self, name: str) -> tuple[Indices, Indices] | None:
        if self._tuples or name not in self._batch.schema.names:
            return None
        column = self._batch.column(name)
        kind = getattr(column.type, "value_type", pa.null())
        fits = pa.types.is_integer(kind) and not pa.types.is_uint64(kind)
        if not fits or pa.types.is_dictionary(column.type) or column.null_count:
            return None
        if self._order is not None:
            column = column.take(_arrow_indices(self._order))
        if (values := column.flatten()).null_count:
            return None
        return _column(values), _column(pc.list_value_length(column))


def _arrow_indices(indices: Indices) -> pa.Array:
    # pa.array() would import pandas, where it is installed, to see if it was given a Series.
    buffer = pa.py_buffer(np.ascontiguousarray(indices, dtype=np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])


def _column(column: pa.Array) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if not column.null_count:
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return np.from_dlpack(column).copy()
        if pa.types.is_boolean(kind):
            return np.array(column.to_pylist())
    return _values(column)


def _values(column: pa.Array) -> Any:
    try:
        return column.to_pylist()
    except (OverflowError, ValueError) as error:
        cause = f"a column of {column.type} has a value that Python cannot hold ({error})"
        raise FormatError(f"{cause}; leave it out with columns=") from None
