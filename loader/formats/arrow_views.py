"""Columns of long text or bytes as views, whose rows can be joined and picked with no copy.

An interleave and a shuffle would otherwise copy each value four times. A view keeps the whole
buffer that it points into, so there are limits on what views may hold on to.
"""

from collections.abc import Sequence
from itertools import groupby
from types import NoneType
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

_VIEW_OF = {
    pa.string().id: pa.string_view(),
    pa.large_string().id: pa.string_view(),
    pa.binary().id: pa.binary_view(),
    pa.large_binary().id: pa.binary_view(),
}
_VIEW_BYTES, _OFFSET_BYTES = 16, 4
# Copying shorter values, or fewer bytes in all, is as quick as making views.
_LONG_VALUE, _LONG_JOIN = 256, 1 << 20
_MOST_BUFFERS, _MOST_TIMES_HELD = 64, 16
_MOST_BYTES = 1 << 30  # The copy that comes later must fit in 32-bit offsets.


class Views(NamedTuple):
    """These `columns` of a batch are views, which stand for what `schema` has there."""

    schema: pa.Schema
    columns: Sequence[int]

    @classmethod
    def between(cls, held: pa.Schema, schema: pa.Schema) -> Self | None:
        columns = [
            n for n in range(len(schema)) if held.field(n).type.id != schema.field(n).type.id
        ]
        return cls(schema, columns) if columns else None

    def copied(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns
        for number in self.columns:
            columns[number] = columns[number].cast(self.schema.field(number).type)
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def long_columns(sample: pa.RecordBatch, rows: int) -> list[int]:
    """Return the columns that are worth views in a join of `rows` rows like these."""
    least = len(sample) * max(_LONG_VALUE, _LONG_JOIN // max(1, rows))
    if not 0 < least < sample.get_total_buffer_size():
        return []
    texts = (number for number, kind in enumerate(sample.schema.types) if kind.id in _VIEW_OF)
    return [number for number in texts if sample.column(number).nbytes > least]


def joined(batches: Sequence[pa.RecordBatch], columns: Sequence[int]) -> pa.RecordBatch | None:
    """Join them with views in these columns, which some may have already, if Arrow can."""
    if not any(map(len, batches)):
        return None
    parts: list[pa.RecordBatch] = []
    for kinds, group in groupby(batches, lambda batch: [batch.field(n).type.id for n in columns]):
        alike = list(group)
        parts += _with_views(alike, columns) if _VIEW_OF.keys() & kinds else alike
    whole = pa.concat_batches(parts)
    return whole if all(_can_be_copied(whole.column(n)) for n in columns) else None


def _with_views(batches: Sequence[pa.RecordBatch], columns: Sequence[int]) -> list[pa.RecordBatch]:
    table = pa.Table.from_batches(batches)
    for number in columns:
        if kind := _VIEW_OF.get((field := table.field(number)).type.id):
            table = table.set_column(number, field.with_type(kind), table.column(number).cast(kind))
    return list(table.to_batches())


def _can_be_copied(views: pa.Array) -> bool:
    if NoneType in map(type, views.buffers()[2:]):  # An older pyarrow gives that for short values.
        return False
    return size_of(views) <= _MOST_BYTES


def holds_too_much(views: pa.Array) -> bool:
    if len(views.buffers()[2:]) > _MOST_BUFFERS:
        return True
    return bool(views.get_total_buffer_size() > _MOST_TIMES_HELD * size_of(views))


def size_of(views: pa.Array) -> int:
    """Return the bytes that a copy would take. Each view begins with its value's length."""
    words = np.frombuffer(views.buffers()[1], np.int32, 4 * len(views), _VIEW_BYTES * views.offset)
    return int(words[::4].sum(dtype=np.int64)) + _OFFSET_BYTES * len(views)


def taken(views: pa.Array, indices: pa.Array) -> pa.Array:
    """Arrow has no `take` for views, but it has one for any values of 16 bytes."""
    buffers = views.buffers()
    cells = pa.Array.from_buffers(pa.binary(_VIEW_BYTES), len(views), buffers[:2], -1, views.offset)
    buffers[:2] = cells.take(indices).buffers()
    return pa.Array.from_buffers(views.type, len(indices), buffers)
