"""Writing Parquet."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from loader.formats.arrow_types import BOXED, parts_of, with_children
from loader.records import ListBlock
from loader.tables.cells import batch_of
from loader.tables.spool import Spool
from loader.writers.base import Encoded, Writer, fields_of
from loader.writers.features import ShardFeatures

# Row groups stay small enough to stream and to split well.
_GROUP_ROWS, _GROUP_BYTES = 10_000, 16 << 20
_MEDIA = {"bytes": pa.binary(), "path": pa.string()}


def _size(value: Any) -> int:
    """Estimate a value's bytes before compression."""
    if isinstance(value, str | bytes):
        return 4 + len(value.encode(errors="replace") if isinstance(value, str) else value)
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return int(getattr(value, "nbytes", 8))


def _groups(records: Iterable[Encoded], features: ShardFeatures) -> Iterator[list[Any]]:
    rows, size = [], 0
    for record in records:
        rows.append(record.content)
        features.add(record.features)
        size += record.nbytes
        if len(rows) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _check(schema: pa.Schema) -> None:
    for field in schema:
        for kind in parts_of(field.type):
            if kind == BOXED:
                raise TypeError(
                    f"the field {field.name!r} has objects with different keys, or values of "
                    "different types, and JSON cannot hold them all; make them alike in a map"
                )
            if pa.types.is_interval(kind):
                raise TypeError(f"the field {field.name!r} is of {kind}, which Parquet lacks")


def _typed(field: pa.Field) -> pa.DataType:
    """Give media their usual type even if no row has a path, or `datasets` would not know them."""
    is_struct = pa.types.is_struct(field.type)
    if is_struct and [each.name for each in field.type] == list(_MEDIA):
        return with_children(
            field.type, lambda f: _MEDIA[f.name] if f.type == pa.null() else f.type
        )
    return with_children(field.type, _typed)


class ParquetWriter(Writer):
    keeps_features = True

    def __init__(self, compression: str | None) -> None:
        if compression:
            raise ValueError("Parquet has its own compression: end the name in .parquet")
        self._schema = pa.schema([])  # A shard has the columns of those before it.

    def encode(self, record: Any, number: int) -> Encoded:
        return Encoded(dict(fields_of(record, "Parquet")), _size(record))

    def write(self, records: Iterable[Encoded], file: BinaryIO, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            spool, features = Spool(scratch, self._schema), ShardFeatures()
            for rows in _groups(records, features):
                spool.add(batch_of(ListBlock(rows), packs=False))
                _check(spool.schema)
            self._schema = spool.schema
            spool.schema = pa.schema(field.with_type(_typed(field)) for field in spool.schema)
            # For text and bytes, statistics would be four more copies of whole values.
            numeric = [field.name for field in spool.schema if pa.types.is_primitive(field.type)]
            options = {"write_statistics": numeric, "write_page_checksum": True}
            schema = pa.schema(spool.schema, features.metadata())
            with pq.ParquetWriter(file, schema, **options) as writer:
                for batch in spool.batches():
                    writer.write(batch)
