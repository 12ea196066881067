"""From records to Arrow columns, and back. Arrow has no type for an n-D array or an image."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader.decoders.images import is_pillow
from loader.formats.arrow_block import ArrowBlock
from loader.records import Block, MixedBlock, collate
from loader.tables.schemas import joined
from loader.util import extras

_PACKED = b"shardloader.packed"
BARE_COLUMN = "value"  # It holds the records that are not dicts.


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
    """Return the value with nested lists for the arrays that Arrow would refuse."""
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
    """Build a column. With `packs`, arrays and images become bytes that `unpacked` restores."""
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
    if isinstance(block, MixedBlock):
        whole = joined([batch_of(part, packs=packs) for part in block.parts])
        return ArrowBlock(whole, order=block.order).batch()
    if isinstance(block, ArrowBlock) and isinstance(block.layout, dict):
        return block.batch()
    rows = [row if isinstance(row, Mapping) else {BARE_COLUMN: row} for row in block.rows()]
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        raise TypeError("records with no fields cannot make a table")
    return batch_of_columns({n: [row.get(n) for row in rows] for n in names}, packs=packs)


def _packings(schema: pa.Schema) -> list[bytes | None]:
    return [(field.metadata or {}).get(_PACKED) for field in schema]


class _PackedBlock(ArrowBlock):
    """A block that stays in Arrow, so that the columns beside a packed one keep their types."""

    __slots__ = ()

    def _converted(self, convert: Callable[[pa.Array], Any]) -> list[Any]:
        pairs = zip(_packings(self._batch.schema), super()._converted(convert), strict=True)
        return [[v and _UNPACK[kind](v) for v in each] if kind else each for kind, each in pairs]

    def columns(self) -> Any:
        columns = super().columns()
        values = columns.values() if isinstance(columns, dict) else columns
        return self._shaped([collate.column_of(v) if isinstance(v, list) else v for v in values])


def unpacked(batch: pa.RecordBatch) -> Block:
    return _PackedBlock(batch) if any(_packings(batch.schema)) else ArrowBlock(batch)
