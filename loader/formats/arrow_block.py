"""Records held in Arrow columns."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, starmap
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.errors import FormatError
from loader.formats import arrow_views
from loader.formats.arrow_schemas import notes_of
from loader.formats.arrow_types import extension_name, is_list, parts_of
from loader.formats.arrow_values import column_of, values_of
from loader.formats.arrow_views import Views
from loader.records import Block, ColumnBlock, Indices, ListBlock
from loader.records.fields import dicts


class ArrowBlock(ColumnBlock):
    __slots__ = ("_batch", "_order", "_tuples", "_views")

    def __init__(
        self,
        batch: pa.RecordBatch,
        tuples: bool = False,
        order: Indices | None = None,
        views: Views | None = None,
    ) -> None:
        self._batch, self._tuples = batch, tuples
        self._order = order  # a permutation that the next copy of the rows will apply
        self._views = views  # They never leave this class.

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    @property
    def nbytes(self) -> int:
        batch, viewed = self._batch, self._viewed
        if not viewed:
            return size_of(batch)
        others = batch.select([n for n in range(batch.num_columns) if n not in viewed])
        return size_of(others) + sum(arrow_views.size_of(batch.column(n)) for n in viewed)

    @property
    def _schema(self) -> pa.Schema:
        return self._views.schema if self._views else self._batch.schema

    @property
    def _viewed(self) -> Sequence[int]:
        return self._views.columns if self._views else ()

    def _without_views(self) -> Self:
        if not self._views:
            return self
        return type(self)(self._views.copied(self._batch), self._tuples, self._order)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """pyarrow cannot pickle every extension type, but it can send them all."""
        if self._views:
            return self._without_views().__reduce_ex__(protocol)
        schema = self._batch.schema
        if not any(extension_name(part) for kind in schema.types for part in parts_of(kind)):
            return super().__reduce_ex__(protocol)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write(self._batch)
        return _received, (type(self), sink.getvalue(), self._tuples, self._order)

    def batch(self) -> pa.RecordBatch:
        in_order = self if self._order is None else self.picked(np.arange(len(self)))
        return in_order._without_views()._batch

    def _like(self, batch: pa.RecordBatch, order: Indices | None = None) -> Self:
        return type(self)(batch, self._tuples, order, self._views)

    def _indices(self) -> Indices:
        return np.arange(len(self)) if self._order is None else self._order

    def slice(self, start: int, stop: int) -> Block:
        if self._order is not None:
            return self.picked(np.arange(start, min(stop, len(self))))
        length = min(stop, rows := self._batch.num_rows) - start
        return self if length == rows else self._like(self._batch.slice(start, length))

    def take(self, indices: Indices) -> Block:
        return self.picked(indices)._without_views()

    def picked(self, indices: Indices) -> Self:
        stored = indices if self._order is None else self._order[indices]
        return self._like(_taken(self._batch, stored, self._viewed))

    def permuted(self, order: Indices) -> Block:
        return self._like(self._batch, self._indices()[order])

    @property
    def kind(self) -> Hashable:
        return type(self), self._tuples, self._schema.serialize().to_pybytes()

    def joined(self, others: Sequence[Block]) -> Block | None:
        blocks, schema = [self], self._schema
        for other in others:
            if type(other) is not type(self) or other._tuples != self._tuples:
                return None
            # Arrow would give them all the first one's features.
            if not schema.equals(other._schema, check_metadata=True):
                return None
            blocks.append(other)
        order = None
        if any(block._order is not None for block in blocks):
            starts = accumulate(map(len, blocks), initial=0)
            pairs = zip(blocks, starts, strict=False)
            order = np.concatenate([block._indices() + start for block, start in pairs])
        batches = [block._batch for block in blocks]
        viewed = sorted({number for block in blocks for number in block._viewed})
        viewed = viewed or arrow_views.long_columns(self._batch, sum(map(len, batches)))
        try:
            if viewed and (batch := arrow_views.joined(batches, viewed)) is not None:
                whole = type(self)(batch, self._tuples, order, Views(schema, viewed))
                is_wasteful = any(arrow_views.holds_too_much(batch.column(n)) for n in viewed)
                return whole._without_views() if is_wasteful else whole
            batch = pa.concat_batches([block._without_views()._batch for block in blocks])
        except (pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError):
            return None  # such as a column of over 2 GiB
        return type(self)(batch, self._tuples, order)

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

        def laid_out(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [batch.column(number) for number in numbers.values()]
            schema = pa.schema(batch.field(n).with_name(name) for name, n in numbers.items())
            return pa.RecordBatch.from_arrays(columns, schema=schema)

        return self._with_columns(laid_out, tuples)

    def reshaped(self, constants: Mapping[str, Any], names: Sequence[str] | None) -> ArrowBlock:
        """Set columns that have one value throughout, and then keep only `names`."""

        def reshaped(batch: pa.RecordBatch) -> pa.RecordBatch:
            for name, value in constants.items():
                kind = pa.int32() if isinstance(value, int) else None
                column = pa.repeat(pa.scalar(value, kind), len(batch))
                if name in batch.schema.names:
                    batch = batch.set_column(batch.schema.get_field_index(name), name, column)
                else:
                    batch = batch.append_column(name, column)
            return batch.select(names) if names else batch

        return self._with_columns(reshaped, self._tuples)

    def _with_columns(
        self, change: Callable[[pa.RecordBatch], pa.RecordBatch], tuples: bool
    ) -> Self:
        batch, views = change(self._batch), None
        if self._views:
            no_rows = self._views.copied(self._batch.slice(0, 0))
            views = Views.between(batch.schema, change(no_rows).schema)
        return type(self)(batch, tuples, self._order, views)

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


def _taken(batch: pa.RecordBatch, indices: Indices, viewed: Sequence[int]) -> pa.RecordBatch:
    wanted = _arrow_indices(indices)

    def taken(number: int, column: pa.Array) -> pa.Array:
        if number in viewed:
            return arrow_views.taken(column, wanted)
        try:
            return pc.take(column, wanted)
        except pa.ArrowNotImplementedError:
            return pa.concat_arrays([column[:0], *(column.slice(n, 1) for n in indices.tolist())])

    if not viewed:
        with suppress(pa.ArrowNotImplementedError):  # One such column must not slow the others.
            return pc.take(batch, wanted)
    columns = list(starmap(taken, enumerate(batch.columns)))
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _arrow_indices(indices: Indices) -> pa.Array:
    # pa.array() would import pandas, where it is installed, to see if it was given a Series.
    buffer = pa.py_buffer(np.ascontiguousarray(indices, dtype=np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])
