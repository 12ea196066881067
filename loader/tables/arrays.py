"""From Python's values to an Arrow array that gives the same values back.

pyarrow's own guess would give objects each other's keys, and turn True into 1.0 and text into
bytes. Here, values that share no type become JSON, at the deepest level where they differ.
"""

import datetime
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from loader.decoders.images import is_pillow
from loader.formats.arrow_types import BOXED, JSON
from loader.records.masks import unmasked
from loader.records.pairs import Pairs

MISFITS = pa.ArrowException, OverflowError, ValueError, TypeError
# The first that fits is a value's family. The values of one family can share a type.
_FAMILIES: dict[str, Any] = {
    "bool": bool | np.bool_,
    "duration": datetime.timedelta | np.timedelta64,
    "number": int | float | Decimal | np.number,
    "text": str,
    "bytes": bytes | bytearray | memoryview,
    "timestamp": datetime.datetime,
    "interval": pa.MonthDayNano,
    "object": Mapping,
    "list": list | tuple | set | np.ndarray,
}


def image_bytes(image: Any) -> bytes:
    """Encode with no loss. PNG lacks some of Pillow's modes."""
    file = io.BytesIO()
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image.save(file, "PNG", compress_level=1)
    else:
        image.save(file, "TIFF")
    return file.getvalue()


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def _plain(value: Any) -> Any:
    if is_pillow(value):
        return {"bytes": image_bytes(value), "path": None}
    if not is_array(value):
        return value
    array = np.asarray(unmasked(value))
    return array if array.ndim else array[()]


def _family(kind: type) -> str:
    return next((name for name, of in _FAMILIES.items() if issubclass(kind, of)), kind.__name__)


def array_of(values: Sequence[Any], *, is_column: bool = False) -> pa.Array:
    """Build an array, or raise one of `MISFITS`. A column of single values must have one type."""
    kinds = set(map(type, values)) - {NoneType}
    if any(hasattr(kind, "__array__") or hasattr(kind, "getbands") for kind in kinds):
        values = list(map(_plain, values))
        kinds = set(map(type, values)) - {NoneType}
    families = set(map(_family, kinds))
    if families == {"object"}:
        return _objects(values)
    if families == {"list"}:
        return _lists(values, kinds)
    try:
        if len(families) > 1:
            raise TypeError(f"it has values of {' and '.join(sorted(k.__name__ for k in kinds))}")
        return _single_values(values, kinds, next(iter(families), ""))
    except MISFITS:
        if is_column and not families & {"object", "list"}:
            raise
        if len(values) > 1:
            return unlike(values)
        with suppress(TypeError):
            return as_json(values)
        raise


def _whole(array: Any) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        raise TypeError("it has over 2 GiB in one batch")
    return array


def _single_values(values: Sequence[Any], kinds: set[type], family: str) -> pa.Array:
    if family == "number":
        if len(kinds) > 1:  # pyarrow would narrow them all to the type of NumPy's.
            values = [v.item() if isinstance(v, np.generic) else v for v in values]
        if any(issubclass(kind, int | np.integer) for kind in kinds):
            try:
                return pa.array(values)
            except OverflowError:
                if not all(isinstance(value, int | None) for value in values):
                    raise
                return pa.array(values, pa.uint64())
    array = _whole(pa.array(values))
    if family == "time" and any(value and value.tzinfo for value in values):
        raise TypeError("a time of day cannot keep its zone")
    if family == "timestamp" and len({v.tzinfo is None for v in values if v is not None}) > 1:
        raise TypeError("only some of its times have a zone")
    # pyarrow takes the times of pandas for Python's own, which end at microseconds.
    if family == "timestamp" and any(getattr(value, "nanosecond", 0) for value in values):
        return pa.array(values, pa.timestamp("ns", array.type.tz))
    if family == "duration" and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.duration("ns"))
    return array


def _nulls(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def offsets_of(lengths: Iterable[int]) -> pa.Array:
    return pa.array(accumulate(lengths, initial=0), pa.int32())


def _objects(values: Sequence[Any]) -> pa.Array:
    present = [value for value in values if value is not None]
    names = present[0].keys()
    # Parquet has no struct without fields.
    if not names or any(value.keys() != names for value in present):
        return unlike(values)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"an object's keys must be text, not {[*names]}")
    fields = [array_of([None if v is None else v[name] for v in values]) for name in names]
    return pa.StructArray.from_arrays(fields, list(names), mask=_nulls(values))


def _lists(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    present = [value for value in values if value is not None]
    offsets = offsets_of(0 if value is None else len(value) for value in values)
    if kinds == {np.ndarray} and len({(v.ndim, v.dtype) for v in present}) == 1:
        cells = np.concatenate(present) if present[0].ndim == 1 else None
        if cells is not None and cells.dtype.kind in "biufmM":
            return pa.ListArray.from_arrays(offsets, pa.array(cells), mask=_nulls(values))
    items = list(chain.from_iterable(present))
    if _is_a_map(items, Pairs in kinds):
        keys, mapped = (array_of([pair[side] for pair in items]) for side in (0, 1))
        keys = keys if items else keys.cast(pa.string())  # A key's type cannot be null.
        return pa.MapArray.from_arrays(offsets, keys, mapped, mask=_nulls(values))
    return pa.ListArray.from_arrays(offsets, array_of(items), mask=_nulls(values))


def _is_a_map(items: list[Any], was_one: bool) -> bool:
    """Pairs of one family, such as the spans of tokens, stay lists unless they came from a map."""
    if not all(type(item) is tuple and len(item) == 2 and item[0] is not None for item in items):
        return False
    return was_one or any(
        value is not None and _family(type(key)) != _family(type(value)) for key, value in items
    )


def _for_json(value: Any) -> Any:
    """Return a value that JSON gives back as it is, or raise a TypeError."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _for_json(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return list(map(_for_json, value))
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if is_array(value) and (array := np.asarray(unmasked(value))).dtype.kind in "biuf":
        return array.tolist()
    raise TypeError(f"JSON cannot hold {type(value).__name__}")


def as_json(values: Iterable[Any]) -> pa.Array:
    def text(value: Any) -> bytes:
        # A lone surrogate becomes its JSON escape.
        return json.dumps(_for_json(value), ensure_ascii=False).encode(errors="backslashreplace")

    texts = pa.array([None if value is None else text(value) for value in values], pa.string())
    return JSON.wrap_array(_whole(texts))


def as_boxes(values: Iterable[Any]) -> pa.Array:
    def box(value: Any) -> bytes:
        batch = pa.record_batch([array_of([value])], names=["value"])
        with pa.ipc.new_stream(file := io.BytesIO(), batch.schema) as writer:
            writer.write(batch)
        return file.getvalue()

    boxes = pa.array([None if value is None else box(value) for value in values], pa.binary())
    return BOXED.wrap_array(_whole(boxes))


def unlike(values: Sequence[Any]) -> pa.Array:
    """Hold each value by itself."""
    try:
        return as_json(values)
    except TypeError:
        return as_boxes(values)
