"""Records held in Arrow columns."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.errors import FormatError
from loader.records import Block, ColumnBlock, Indices, ListBlock
from loader.records.fields import dicts

FEATURE = b"shardloader.feature"
_MEDIA = re.compile(r'"_type": "(Image|Audio|Video)"')


def with_features(schema: pa.Schema, folder: str | None) -> pa.Schema:
    """Move Hugging Face's notes from the schema to its fields, which survive a renaming."""
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}

    def noted(field: pa.Field) -> pa.Field:
        if field.name not in features:
            return field.remove_metadata()
        # Only media need the folder. Without it, the shards of several folders are alike.
        feature = features[field.name]
        note = [feature, folder if _MEDIA.search(json.dumps(feature)) else None]
        return field.with_metadata({FEATURE: json.dumps(note)})

    return pa.schema(map(noted, schema))


def selected(schema: pa.Schema, columns: Sequence[str] | None, shard: str) -> pa.Schema:
    for name in columns or ():
        if name not in schema.names:
            cause = f"no column is named {name!r}; the file has {', '.join(schema.names)}"
            raise FormatError(cause, shard).unskippable()
    return pa.schema(map(schema.field, columns)) if columns else schema


class ArrowBlock(ColumnBlock):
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
        return self._batch if self._order is None else _taken(self._batch, self._order)

    def _like(self, batch: pa.RecordBatch, order: Indices | None = None) -> Self:
        return type(self)(batch, self._tuples, order)

    def _indices(self) -> Indices:
        return np.arange(len(self)) if self._order is None else self._order

    def slice(self, start: int, stop: int) -> Block:
        if self._order is not None:
            return self.take(np.arange(start, min(stop, len(self))))
        return self._like(self._batch.slice(start, min(stop, len(self)) - start))

    def take(self, indices: Indices) -> Block:
        stored = indices if self._order is None else self._order[indices]
        return self._like(_taken(self._batch, stored))

    def permuted(self, order: Indices) -> Block:
        return self._like(self._batch, self._indices()[order])

    @property
    def kind(self) -> Hashable:
        return type(self), self._tuples, self._batch.schema.serialize().to_pybytes()

    def joined(self, others: Sequence[Block]) -> Block | None:
        blocks, schema = [self], self._batch.schema
        for other in others:
            if type(other) is not type(self) or other._tuples != self._tuples:
                return None
            # Arrow would give them all the first one's features.
            if not schema.equals(other._batch.schema, check_metadata=True):
                return None
            blocks.append(other)
        try:
            batch = pa.concat_batches([block._batch for block in blocks])
        except (pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError):
            return None  # such as a column of over 2 GiB
        if all(block._order is None for block in blocks):
            return self._like(batch)
        starts = accumulate(map(len, blocks), initial=0)
        orders = [block._indices() + start for block, start in zip(blocks, starts, strict=False)]
        return self._like(batch, np.concatenate(orders))

    def _arranged(self, values: Any) -> Any:
        if self._order is None:
            return values
        if isinstance(values, np.ndarray):
            return values[self._order]
        return ListBlock(values).take(self._order).rows()

    def _converted(self, convert: Callable[[pa.Array], Any]) -> list[Any]:
        return [self._arranged(convert(column)) for column in self._batch.columns]

    def rows(self) -> list[Any]:
        columns = self._converted(_values)
        if self._tuples or not columns:
            return list(zip(*columns, strict=True))
        return dicts(self._batch.schema.names, columns)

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
        return type(self)(pa.RecordBatch.from_arrays(columns, schema=schema), tuples, self._order)

    def reshaped(self, constants: Mapping[str, Any], names: Sequence[str] | None) -> ArrowBlock:
        """Set columns that have one value throughout, and then keep only `names`."""
        batch = self._batch
        for name, value in constants.items():
            kind = pa.int32() if isinstance(value, int) else None
            column = pa.repeat(pa.scalar(value, kind), len(self))
            if name in batch.schema.names:
                batch = batch.set_column(batch.schema.get_field_index(name), name, column)
            else:
                batch = batch.append_column(name, column)
        return self._like(batch.select(names) if names else batch, self._order)

    def features(self) -> list[dict[str, Any] | None]:
        notes = notes_of(self._batch.schema)
        return [{name: json.loads(note) for name, note in notes.items()}] * len(self)

    def columns(self) -> Any:
        return self._shaped(self._converted(_column))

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


def notes_of(schema: pa.Schema) -> dict[str, str]:
    """Return what `with_features` has noted, by column."""
    notes = ((field.name, (field.metadata or {}).get(FEATURE)) for field in schema)
    return {name: note.decode() for name, note in notes if note}


def _taken(batch: pa.RecordBatch, indices: Indices) -> pa.RecordBatch:
    wanted = _arrow_indices(indices)

    def taken(column: pa.Array) -> pa.Array:
        try:
            return pc.take(column, wanted)
        except pa.ArrowNotImplementedError:
            return pa.array(ListBlock(_values(column)).take(indices).rows(), column.type)

    try:
        return pc.take(batch, wanted)
    except pa.ArrowNotImplementedError:  # a column of views must not cost the others their types
        return pa.RecordBatch.from_arrays(list(map(taken, batch.columns)), schema=batch.schema)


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
