"""From records to Arrow columns, and back. Arrow has no type for an n-D array or an image."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader import extras
from loader.chunk import Block, ListBlock
from loader.decoders.images import is_pillow
from loader.formats.arrow_block import ArrowBlock

_PACKED = b"shardloader.packed"
BARE_COLUMN = "value"  # for records that are not dicts


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _png(image: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


_UNPACK: dict[bytes, Callable[[bytes], Any]] = {
    b"npy": lambda data: np.load(io.BytesIO(data)),
    b"png": lambda data: extras.imported("PIL.Image").open(io.BytesIO(data)).copy(),
}


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def _plain(value: Any) -> Any:
    """With nested lists for the arrays that Arrow would refuse."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        is_flat = not value or isinstance(value[0], int | float | str | bytes)
        return value if is_flat else list(map(_plain, value))
    if is_pillow(value):
        return {"bytes": _png(value), "path": None}
    if not _is_array(value):
        return value
    array = np.asarray(value)
    return list(map(_plain, array)) if array.ndim > 1 else array if array.ndim else array[()]


def column_of(name: str, values: Any, *, packs: bool) -> tuple[pa.Field, pa.Array]:
    """With `packs`, arrays and images become bytes that `unpacked` restores."""
    metadata = None
    try:
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            first = next((value for value in values if value is not None), None)
            if packs and (is_pillow(first) or _is_array(first)):
                kind, pack = (b"png", _png) if is_pillow(first) else (b"npy", _npy)
                values, metadata = [v if v is None else pack(v) for v in values], {_PACKED: kind}
            elif not isinstance(first, int | float | str | bytes):
                values = list(map(_plain, values))
        array = pa.array(values, from_pandas=False)
    except (pa.ArrowException, OverflowError, ValueError, TypeError) as error:
        raise TypeError(f"the field {name!r} does not fit one column type: {error}") from None
    if isinstance(array, pa.ChunkedArray):
        raise TypeError(f"the field {name!r} has over 2 GiB in one batch")
    return pa.field(name, array.type, metadata=metadata), array


def batch_of_columns(columns: Mapping[str, Any], *, packs: bool) -> pa.RecordBatch:
    pairs = [column_of(name, values, packs=packs) for name, values in columns.items()]
    schema = pa.schema(field for field, _ in pairs)
    return pa.RecordBatch.from_arrays([array for _, array in pairs], schema=schema)


def batch_of(block: Block, *, packs: bool) -> pa.RecordBatch:
    if isinstance(block, ArrowBlock) and isinstance(block.layout, dict):
        return block.batch()
    rows = [row if isinstance(row, Mapping) else {BARE_COLUMN: row} for row in block.rows()]
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        raise TypeError("records with no fields cannot make a table")
    return batch_of_columns({n: [row.get(n) for row in rows] for n in names}, packs=packs)


def unpacked(batch: pa.RecordBatch) -> Block:
    block = ArrowBlock(batch)
    kinds = {f.name: f.metadata[_PACKED] for f in batch.schema if _PACKED in (f.metadata or ())}
    if not kinds:
        return block
    rows = block.rows()
    for name, kind in kinds.items():
        for row in rows:
            row[name] = row[name] and _UNPACK[kind](row[name])
    return ListBlock(rows)
