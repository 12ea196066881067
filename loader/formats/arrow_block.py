"""Records held in Arrow columns."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.errors import FormatError
from loader.formats.arrow_types import (
    extension_name,
    is_list,
    parts_of,
    with_children,
    without_views,
)
from loader.formats.arrow_values import column_of, values_of
from loader.records import Block, ColumnBlock, Indices, ListBlock
from loader.records.fields import dicts

FEATURE = b"shardloader.feature"
_MEDIA = re.compile(r'"_type": "(Image|Audio|Video)"')


def with_features(schema: pa.Schema, folder: str | None) -> pa.Schema:
    """Move Hugging Face's notes from the schema to its fields, which survive a renaming.

    The fields get the types in which we hold them, so a reader casts its batches to the result.
    """
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}

    def noted(field: pa.Field) -> pa.Field:
        field = field.with_type(_as_described(without_views(field.type), features.get(field.name)))
        if field.name not in features:
            return field.remove_metadata()
        # Only media need the folder. Without it, the shards of several folders are alike.
        feature = features[field.name]
        note = [feature, folder if _MEDIA.search(json.dumps(feature)) else None]
        return field.with_metadata({FEATURE: json.dumps(note)})

    return pa.schema(map(noted, schema))


def _as_described(kind: pa.DataType, feature: Any) -> pa.DataType:
    """Mark text as JSON where a feature says so, since other tools drop the extension type."""
    if not isinstance(feature, dict):
        return kind
    if feature.get("_type") == "Json" and kind in (pa.string(), pa.large_string()):
        return pa.json_(kind)
    if pa.types.is_struct(kind):
        return with_children(kind, lambda f: _as_described(f.type, feature.get(f.name)))
    return with_children(kind, lambda f: _as_described(f.type, feature.get("feature")))


def selected(schema: pa.Schema, columns: Sequence[str] | None, shard: str) -> pa.Schema:
    counts = Counter(schema.names)
    for name in columns or counts:
        if not counts[name]:
            cause = f"no column is named {name!r}; the file has {', '.join(schema.names)}"
            raise FormatError(cause, shard).unskippable()
        if counts[name] > 1:
            cause = f"{counts[name]} columns are named {name!r}; choose the others with columns="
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
        return size_of(self._batch)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """pyarrow cannot pickle every extension type, but it can send them all."""
        schema = self._batch.schema
        if not any(extension_name(part) for kind in schema.types for part in parts_of(kind)):
            return super().__reduce_ex__(protocol)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write(self._batch)
        return _received, (type(self), sink.getvalue(), self._tuples, self._order)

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
        columns = []
        for number, column in enumerate(self._batch.columns):
            try:
                columns.append(self._arranged(convert(column)))
            except (OverflowError, ValueError, KeyError, pa.ArrowNotImplementedError) as error:
                raise FormatError(
                    f"the column {self._batch.field(number).name!r}, of {column.type}, has a value "
                    f"that Python cannot hold ({error}); leave it out with columns="
                ) from None
        return columns

    def rows(self) -> list[Any]:
        columns = self._converted(values_of)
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
        return self._shaped(self._converted(column_of))

    def integer_lists(self, name: str) -> tuple[Indices, Indices] | None:
        if self._tuples or name not in self._batch.schema.names:
            return None
        column = self._batch.column(name)
        kind = getattr(column.type, "value_type", pa.null())
        fits = pa.types.is_integer(kind) and not pa.types.is_uint64(kind)
        if not fits or not is_list(column.type) or column.null_count:
            return None
        if self._order is not None:
            column = column.take(_arrow_indices(self._order))
        if (values := column.flatten()).null_count:
            return None
        return column_of(values), column_of(pc.list_value_length(column))


def size_of(batch: pa.RecordBatch) -> int:
    """Return the bytes in use. Counting them can crash Arrow where there is a union."""
    parts = (part for kind in batch.schema.types if kind.num_fields for part in parts_of(kind))
    return int(
        batch.get_total_buffer_size() if any(map(pa.types.is_union, parts)) else batch.nbytes
    )


def _received(block: type[ArrowBlock], data: pa.Buffer, *settings: Any) -> ArrowBlock:
    return block(pa.ipc.open_stream(data).read_next_batch(), *settings)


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
            return pa.concat_arrays([column[:0], *(column.slice(n, 1) for n in indices.tolist())])

    try:
        return pc.take(batch, wanted)
    except pa.ArrowNotImplementedError:  # One such column must not slow the others down.
        return pa.RecordBatch.from_arrays(list(map(taken, batch.columns)), schema=batch.schema)


def _arrow_indices(indices: Indices) -> pa.Array:
    # pa.array() would import pandas, where it is installed, to see if it was given a Series.
    buffer = pa.py_buffer(np.ascontiguousarray(indices, dtype=np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])
