"""One schema for batches whose columns differ, in which no value changes its meaning."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce

import pyarrow as pa

from loader.formats.arrow_types import (
    BOXED,
    JSON,
    extension_name,
    is_list,
    parts_of,
    with_children,
)
from loader.formats.arrow_values import fields_of, items_of, values_of
from loader.tables.arrays import MISFITS, array_of, as_boxes, as_json, offsets_of

PACKED = b"shardloader.packed"  # It marks a column of bytes that stand for arrays or images.
# Arrow would also widen text to bytes and decimals to floats.
_WIDENED_AMONG = [
    {"int", "uint", "halffloat", "float", "double"},
    {"int", "uint", "decimal"},
    {"string", "large_string"},
    {"binary", "large_binary", "fixed_size_binary"},
    *({name} for name in ("date", "time", "timestamp", "duration")),
]
_IN_JSON = {
    *("null", "bool", "int", "uint", "halffloat", "float", "double", "string", "large_string"),
    *("struct", "list", "large_list", "fixed_size_list", "arrow.json"),
}


def _name(kind: pa.DataType) -> str:
    """Return a type's name without its width and its parameters."""
    return extension_name(kind) or re.split(r"[\d<(\[]", str(kind))[0]


@contextmanager
def naming(field: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (*MISFITS, OSError) as error:
        raise TypeError(f"the field {field!r} does not fit one column type: {error}") from None


def _has_dictionary(kind: pa.DataType) -> bool:
    return any(map(pa.types.is_dictionary, parts_of(kind)))


def _decoded(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _decoded(kind.value_type)
    return with_children(kind, lambda field: _decoded(field.type))


def plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode the dictionaries, since a file can hold only one for each column."""
    for number, field in enumerate(batch.schema):
        if _has_dictionary(field.type):
            column, kind = batch.column(number), _decoded(field.type)
            with naming(field.name):
                is_hidden = _has_dictionary(kind)  # No cast reaches into a union, for one.
                column = array_of(values_of(column)) if is_hidden else _fitted(column, kind)
            batch = batch.set_column(number, field.with_type(column.type), column)
    return batch


def _widened(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Return a type for single values of both. The cast refuses a value that it would change."""
    names = {_name(first), _name(second)}
    if names == {"int", "uint"} and pa.uint64() in (first, second):
        return pa.uint64()
    if names == {"timestamp"} and first.tz and second.tz:
        second = pa.timestamp(second.unit, first.tz)
    if any(names <= group for group in _WIDENED_AMONG):
        with suppress(pa.ArrowException):
            pair = [pa.schema([("", kind)]) for kind in (first, second)]
            return pa.unify_schemas(pair, promote_options="permissive")[0].type
    return None


def _common(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        if {field.name for field in first} == {field.name for field in second}:
            return pa.struct((f.name, _common(f.type, second.field(f.name).type)) for f in first)
    elif pa.types.is_map(first) and pa.types.is_map(second):
        # Maps that are all empty have a key type of our making.
        known = [kind for kind in (first, second) if not pa.types.is_null(kind.item_type)]
        keys = reduce(_common, [kind.key_type for kind in known or (first, second)])
        return pa.map_(keys, _common(first.item_type, second.item_type))
    elif is_list(first) and is_list(second):
        return pa.list_(_common(first.value_type, second.value_type))
    elif (wider := _widened(first, second)) is not None:
        return wider
    parts = (*parts_of(first), *parts_of(second))
    return JSON if set(map(_name, parts)) <= _IN_JSON else BOXED


def _is_single(kind: pa.DataType) -> bool:
    return kind != BOXED and _name(kind) != "arrow.json" and len([*parts_of(kind)]) == 1


def _united_field(first: pa.Field, second: pa.Field) -> pa.Field:
    if pa.types.is_null(first.type) or pa.types.is_null(second.type):
        return first if pa.types.is_null(second.type) else second
    kind = _common(first.type, second.type)
    one, other = ((field.metadata or {}).get(PACKED) for field in (first, second))
    if one != other or (kind in (JSON, BOXED) and _is_single(first.type) & _is_single(second.type)):
        one, other = one.decode() if one else first.type, other.decode() if other else second.type
        raise TypeError(f"the field {first.name!r} is {one} in some records and {other} in others")
    return first.with_type(kind)


def united(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    fields = {field.name: field for field in first}
    for field in second:
        known = fields.get(field.name)
        fields[field.name] = field if known is None else _united_field(known, field)
    return pa.schema(field.with_nullable(True) for field in fields.values())


def _fitted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_dictionary(array.type):
        return _fitted(array.dictionary_decode(), kind)
    if kind in (JSON, BOXED):
        return (as_json if kind == JSON else as_boxes)(values_of(array))
    if pa.types.is_struct(kind):
        found = dict(zip((field.name for field in array.type), fields_of(array), strict=True))
        fields = [_fitted(found[field.name], field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        items, lengths = items_of(array)
        offsets, nulls = offsets_of(lengths), array.is_null()
        if pa.types.is_list(kind):
            items = _fitted(items, kind.value_type)
            return pa.ListArray.from_arrays(offsets, items, kind, mask=nulls)
        keys, values = map(_fitted, fields_of(items), (kind.key_type, kind.item_type))
        return pa.MapArray.from_arrays(offsets, keys, values, kind, mask=nulls)
    return array.cast(kind)


def fitted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    found = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for field in schema:
        with naming(field.name):
            columns.append(_fitted(found.get(field.name, pa.nulls(len(batch))), field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    batches = list(map(plain, batches))
    schema = reduce(united, [batch.schema for batch in batches], pa.schema([]))
    try:
        return pa.concat_batches([fitted(batch, schema) for batch in batches])
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        raise TypeError(f"a field has over 2 GiB in one batch: {error}") from None
