"""From records to Arrow columns, and back. Arrow has no type for an n-D array or an image."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader.decoders.images import is_pillow
from loader.formats.arrow_block import ArrowBlock
from loader.records import Block, MixedBlock, collate
from loader.records.masks import unmasked
from loader.tables.arrays import array_of, image_bytes, is_array
from loader.tables.schemas import PACKED, joined, naming
from loader.util import extras

BARE_COLUMN = "value"  # It holds the records that are not dicts.


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, unmasked(array), allow_pickle=False)
    return file.getvalue()


_UNPACK: dict[bytes, Callable[[bytes], Any]] = {
    b"npy": lambda data: np.load(io.BytesIO(data)),
    b"png": lambda data: extras.imported("PIL.Image").open(io.BytesIO(data)).copy(),
}


def column_of(name: str, values: Any, *, packs: bool) -> tuple[pa.Field, pa.Array]:
    """Build a column. With `packs`, arrays and images become bytes that `unpacked` restores."""
    metadata = None
    with naming(name):
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biufmM":
            return pa.field(name, (array := pa.array(values)).type), array
        first = next((value for value in values if value is not None), None)
        # An array of objects could be packed only as a pickle.
        holds_numbers = is_array(first) and getattr(first, "dtype", None) != np.dtype(object)
        if packs and (is_pillow(first) or holds_numbers):
            kind, pack = (b"png", image_bytes) if is_pillow(first) else (b"npy", _npy)
            if not all(v is None or is_pillow(v) == is_pillow(first) for v in values):
                raise TypeError("only some of its values are images")
            values, metadata = [v if v is None else pack(v) for v in values], {PACKED: kind}
        array = array_of(values, is_column=True)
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
    return [(field.metadata or {}).get(PACKED) for field in schema]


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
