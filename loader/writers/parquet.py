"""Writing Parquet."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from loader.records import ListBlock
from loader.tables.cells import batch_of
from loader.tables.spool import Spool
from loader.writers.base import Encoded, Writer, fields_of

# Row groups stay small enough to stream and to split well.
_GROUP_ROWS, _GROUP_BYTES = 10_000, 16 << 20


def _size(value: Any) -> int:
    """Estimate a value's bytes before compression."""
    if isinstance(value, str | bytes):
        return 4 + len(value.encode(errors="replace") if isinstance(value, str) else value)
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return int(getattr(value, "nbytes", 8))


def _groups(records: Iterable[Encoded]) -> Iterator[list[Any]]:
    rows, size = [], 0
    for record in records:
        rows.append(record.content)
        size += record.nbytes
        if len(rows) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


class ParquetWriter(Writer):
    def __init__(self, compression: str | None) -> None:
        if compression:
            raise ValueError("Parquet has its own compression: end the name in .parquet")
        self._schema = pa.schema([])  # A shard has the columns of those before it.

    def encode(self, record: Any, number: int) -> Encoded:
        return Encoded(dict(fields_of(record, "Parquet")), _size(record))

    def write(self, records: Iterable[Encoded], file: BinaryIO, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            spool = Spool(scratch, self._schema)
            for rows in _groups(records):
                spool.add(batch_of(ListBlock(rows), packs=False))
            self._schema = spool.schema
            # For text and bytes, statistics would be four more copies of whole values.
            numeric = [field.name for field in spool.schema if pa.types.is_primitive(field.type)]
            options = {"write_statistics": numeric, "write_page_checksum": True}
            with pq.ParquetWriter(file, spool.schema, **options) as writer:
                for batch in spool.batches():
                    writer.write(batch)
