"""How large a Parquet column is once decoded. The footer counts a repeated value only once."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

PAGE_HEAD_BYTES = 32
# A block of nothing but the longest value may be this many times the size that was aimed at.
_LEEWAY = 8
# A larger dictionary has only long values, and a second look would hold it several times.
_LARGEST_SEARCHED = 16 << 20
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
# Thrift gives the page's type, its size, its stored size, perhaps a checksum, and its entries.
_DICTIONARY_PAGE = re.compile(
    rb"\x15\x04\x15(N)(?:\x15N){1,2}[\x3c\x4c]\x15(N)".replace(b"N", rb"[\x80-\xff]*[\0-\x7f]")
)


def fixed_size(column: pq.ColumnChunkMetaData, length: int) -> int:
    """Return the size of numbers, or of values that all have this `length`."""
    return int(column.num_values * _WIDTHS.get(column.physical_type, length))


def strings_size(
    column: pq.ColumnChunkMetaData,
    head: bytes,
    harmless: int,
    scan: Callable[[bool], Iterator[pa.RecordBatch]],
) -> int:
    """Estimate the size. Unless it is `harmless`, `scan` a few rows, perhaps as dictionaries."""
    count, size = int(column.num_values), int(column.total_uncompressed_size)
    if "DELTA_BYTE_ARRAY" in column.encodings:  # a value may repeat the one before it
        values = _first_values(scan(False))
        size = max(size, count * values.nbytes // len(values)) if values else size
    if not (page := _DICTIONARY_PAGE.match(head)):
        return size
    longest, entries = map(_thrift_integer, page.groups())
    repeats, mean = max(0, count - entries), longest // max(1, entries)
    if repeats * longest > _LEEWAY * harmless and longest <= _LARGEST_SEARCHED:
        if isinstance(values := _first_values(scan(True)), pa.DictionaryArray):
            longest = pc.max(pc.binary_length(values.dictionary)).as_py()
        size = max(size, count * longest // _LEEWAY)
    return max(size, count * mean)


def _thrift_integer(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data)) >> 1


def _first_values(batches: Iterator[pa.RecordBatch]) -> pa.Array | None:
    arrays = (_innermost(batch.column(0)) for batch in batches)
    return next((array for array in arrays if array.null_count < len(array)), None)


def _innermost(array: pa.Array) -> pa.Array:
    array = getattr(array, "storage", array)
    if not array.type.num_fields:
        return array
    return _innermost(array.field(0) if pa.types.is_struct(array.type) else array.values)
