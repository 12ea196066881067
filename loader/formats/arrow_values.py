"""From an Arrow column to Python's values. For some types, pyarrow gives only what is stored."""

import copyreg
import json
import re
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.formats.arrow_types import BOXED, extension_name, is_list, parts_of
from loader.records.pairs import Pairs

# For a small batch, a closer look at these types would take a measurable time.
_TEXTS = {kind.id for kind in (pa.string(), pa.string_view(), pa.large_string(), pa.binary())}
_NUMBERS = {
    pa.from_numpy_dtype(code).id for code in (*np.typecodes["AllInteger"], "f2", "f4", "f8")
}
_COMMON = _TEXTS | _NUMBERS


def _interval(*parts: int) -> Any:
    return pa.MonthDayNano(parts)


# A record that holds an interval could not leave a worker otherwise.
copyreg.pickle(pa.MonthDayNano, lambda value: (_interval, tuple(value)))


def values_of(array: pa.Array) -> list[Any]:
    """Return the values, or raise a ValueError or OverflowError if Python cannot hold one."""
    kind = array.type
    if kind.id in _COMMON or not any(map(_needs_care, parts_of(kind))):
        return array.to_pylist()  # type: ignore[no-any-return]
    if kind == BOXED:
        return _each(_unboxed, array.storage.to_pylist())
    if name := extension_name(kind):
        return _EXTENSIONS.get(name, lambda array: values_of(array.storage))(array)
    if pa.types.is_dictionary(kind):
        return values_of(array.dictionary_decode())
    if pa.types.is_run_end_encoded(kind):
        return values_of(pc.run_end_decode(array))
    if pa.types.is_struct(kind):
        if len(set(names := [field.name for field in kind])) < len(names):
            raise ValueError("two of its fields have the same name")
        rows = zip(*map(values_of, fields_of(array)), strict=True)
        return _with_nulls(array, (dict(zip(names, row, strict=True)) for row in rows))
    if pa.types.is_map(kind):
        entries, lengths = items_of(array)
        pairs = list(zip(*map(values_of, fields_of(entries)), strict=True))
        return _with_nulls(array, map(Pairs, _cut(pairs, lengths)))
    if is_list(kind):
        items, lengths = items_of(array)
        return _with_nulls(array, _cut(values_of(items), lengths))
    if pa.types.is_union(kind):
        return [values_of(pa.repeat(v.value, 1))[0] if v.is_valid else None for v in array]
    return array.cast(pa.time64("us")).to_pylist()  # type: ignore[no-any-return]


def column_of(array: pa.Array) -> Any:
    """Return a writable array for numbers or tensors with no nulls, and otherwise the values."""
    kind = array.type
    if kind.id in _TEXTS:
        return array.to_pylist()
    if kind.id in _NUMBERS:
        return array.to_pylist() if array.null_count else np.from_dlpack(array).copy()
    if pa.types.is_dictionary(kind):
        return column_of(array.dictionary_decode())
    if pa.types.is_run_end_encoded(kind) and pa.types.is_primitive(kind.value_type):
        return column_of(pc.run_end_decode(array))
    if not array.null_count:
        if pa.types.is_boolean(kind) or extension_name(kind) == "arrow.bool8":
            return np.array(array.to_pylist(), bool)
        if isinstance(kind, pa.FixedShapeTensorType):
            return _stacked(array)
    return values_of(array)


def fields_of(array: pa.Array) -> list[pa.Array]:
    """Return a struct's fields, each with the struct's nulls if its type has a place for them."""

    def field(number: int) -> pa.Array:
        own = array.field(number)
        kind = getattr(own.type, "storage_type", own.type)
        # Arrow aborts the process if it is asked to put nulls into a union.
        if not array.null_count or isinstance(kind, pa.RunEndEncodedType | pa.UnionType):
            return own
        return pc.struct_field(array, [number])

    return list(map(field, range(array.type.num_fields)))


def items_of(array: pa.Array) -> tuple[pa.Array, list[int]]:
    """Return the items of lists or maps from end to end, and how many each row has."""
    if pa.types.is_map(array.type):
        array = pa.ListArray.from_arrays(array.offsets, array.values)
    lengths = [length or 0 for length in pc.list_value_length(array).to_pylist()]
    # With no items, `flatten` builds an empty array, which it cannot do for nested extensions.
    return array.flatten() if any(lengths) else array.values.slice(0, 0), lengths


def _needs_care(kind: pa.DataType) -> bool:
    if name := extension_name(kind):
        return name in _EXTENSIONS or bool(kind == BOXED)
    # pyarrow would drop the nanoseconds of a time of day in silence, which a cast refuses to do.
    return pa.types.is_map(kind) or (pa.types.is_time64(kind) and kind.unit == "ns")  # type: ignore[no-any-return]


def _each(convert: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _cut(items: Any, lengths: list[int]) -> list[Any]:
    return [items[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def _with_nulls(array: pa.Array, values: Iterable[Any]) -> list[Any]:
    if not array.null_count:
        return list(values)
    return [v if ok else None for v, ok in zip(values, array.is_valid().to_pylist(), strict=True)]


def _unboxed(data: bytes) -> Any:
    batch = pa.ipc.open_stream(data).read_next_batch()
    batch.validate(full=True)
    return values_of(batch.column(0))[0]


def _cells(items: pa.Array) -> Any:
    cells = column_of(items)
    return np.fromiter(cells, object, len(cells)) if isinstance(cells, list) else cells


def _stacked(array: pa.Array) -> Any:
    """Return the tensors that are not null as one array."""
    kind = array.type
    stored = _cells(array.storage.flatten()).reshape(len(array) - array.null_count, *kind.shape)
    axes = [axis + 1 for axis in kind.permutation or range(len(kind.shape))]
    return np.ascontiguousarray(stored.transpose(0, *axes))


def _fixed_tensors(array: pa.Array) -> list[Any]:
    # Each is a copy, or one record that is kept would hold on to its whole block.
    tensors = map(np.array, _stacked(array))
    return [next(tensors) if ok else None for ok in array.is_valid().to_pylist()]


def _variable_tensors(array: pa.Array) -> list[Any]:
    # pyarrow shows this type's parameters only in its name.
    permutation = re.search(r"permutation=(\[[\d,]+\])", str(array.type))
    axes = json.loads(permutation[1]) if permutation else None
    data, shapes = array.storage.flatten()
    items, lengths = items_of(data)

    def tensor(cells: Any, shape: list[int]) -> Any:
        return cells.reshape(shape).transpose(axes or range(len(shape))).copy()

    pairs = zip(_cut(_cells(items), lengths), shapes.to_pylist(), strict=True)
    return [None if shape is None else tensor(cells, shape) for cells, shape in pairs]


_EXTENSIONS: dict[str, Callable[[pa.Array], list[Any]]] = {
    "arrow.json": lambda array: _each(json.loads, array.storage.to_pylist()),
    "arrow.fixed_shape_tensor": _fixed_tensors,
    "arrow.variable_shape_tensor": _variable_tensors,
}
