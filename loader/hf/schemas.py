"""Finding features: in an Arrow schema, in the notes that `datasets` leaves, or from values."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader.hf.features import (
    Array,
    ClassLabel,
    Json,
    LargeList,
    List,
    Sequence,
    Translation,
    Value,
)
from loader.hf.media import Audio, Document, Image, Media, Sound, Video
from loader.hf.refusals import unsupported

NULL = Value("null")
_NO_TABLE = "remove it, or use with_format(None)"
_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# Arrow would import pandas to tell us these.
_PLAIN: dict[type, str] = {
    bool: "bool",
    int: "int64",
    float: "float64",
    str: "string",
    bytes: "binary",
}
_LISTS = {kind.__name__: kind for kind in (List, LargeList, Sequence)}
_OTHERS: dict[str, type] = {
    kind.__name__: kind
    for kind in (Value, Json, Translation, Audio, Image, Video, *Array.__subclasses__())
}
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}(Z|[+-]\d\d(:?\d\d)?)?)?")


def of_type(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return {field.name: of_type(field.type) for field in kind}
    if pa.types.is_large_list(kind):
        return LargeList(of_type(kind.value_type))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return List(of_type(kind.value_type), getattr(kind, "list_size", -1))
    if pa.types.is_dictionary(kind):
        return of_type(kind.value_type)
    if isinstance(kind, pa.JsonType):
        return Json()
    return Value(str(kind).replace("[day]", "").replace("date64[ms]", "date64"))


def type_of(feature: Any) -> pa.DataType:
    """Return the Arrow type that stores a feature."""
    match feature:
        case Mapping():
            return pa.struct({name: type_of(each) for name, each in feature.items()})
        case LargeList():
            return pa.large_list(type_of(feature.feature))
        case List():
            return pa.list_(type_of(feature.feature), feature.length)
        case Translation() | Array():
            return type_of(spelled_out(feature))
        case Media():
            return _FILE
        case Json():
            raise unsupported("a Json column in a table", _NO_TABLE)
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)]", feature.dtype):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal128|decimal256)\((\d+), *(-?\d+)\)", feature.dtype):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    if feature.dtype.startswith("extension<"):
        raise unsupported(f"a column of {feature.dtype} in a table", _NO_TABLE)
    return pa.type_for_alias(feature.dtype)


def spelled_out(feature: Any) -> Any:
    """Return the dict or the lists that a feature is short for."""
    if isinstance(feature, Translation):
        return dict.fromkeys(sorted(feature.languages), Value("string"))
    if not isinstance(feature, Array):
        return feature
    nested: Any = Value(feature.dtype)
    for _ in feature.shape:
        nested = List(nested)
    return nested


def of_note(note: Any) -> Any:
    """Read a feature as `datasets` writes it into a Parquet or Arrow file."""
    if isinstance(note, list):
        return List(of_note(note[0]))
    if not isinstance(kind := note.get("_type"), str):
        return {name: of_note(each) for name, each in note.items()}
    if kind == "ClassLabel":
        return ClassLabel(names=note["names"])
    if kind in _LISTS:
        return _LISTS[kind](of_note(note["feature"]), note.get("length", -1))
    if kind == "TranslationVariableLanguages":
        return dict.fromkeys(("language", "translation"), List(Value("string")))
    made: Any = _OTHERS.get(kind, Document)
    known = {each.name for each in dataclasses.fields(made) if each.init}
    return made(**{name: value for name, value in note.items() if name in known})


def of_rows(rows: Collection[Mapping[str, Any]], *, in_json: bool = False) -> dict[str, Any]:
    """Infer features. `in_json` adds the rules of `datasets` for JSON: times, and unlike dicts."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _of_values([row.get(name) for row in rows], in_json) for name in names}


def _of_values(values: list[Any], in_json: bool) -> Any:
    if not (values := [value for value in values if value is not None]):
        return NULL
    if hasattr(first := values[0], "getbands"):
        return Image()
    if isinstance(first, Sound):
        return Audio()
    if all(isinstance(value, Mapping) for value in values):
        is_uneven = in_json and any(value.keys() != first.keys() for value in values)
        return Json() if is_uneven else of_rows(values, in_json=in_json)
    if hasattr(first, "__array__"):
        kind = of_type(pa.array(np.asarray(first).ravel()[:1]).type)
        return spelled_out(Array(first.shape, kind.dtype)) if isinstance(kind, Value) else Json()
    if all(isinstance(value, list | tuple) for value in values):
        return List(_of_values([item for value in values for item in value], in_json))
    if in_json and all(type(value) is str and _TIME.fullmatch(value) for value in values):
        return Value("timestamp[s]")
    kinds = set(map(type, values))
    if kinds == {int, float}:
        return Value("float64")
    if len(kinds) > 1:
        return Json()
    return Value(_PLAIN[type(first)]) if kinds <= _PLAIN.keys() else of_type(pa.infer_type([first]))


def aligned(several: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the features of the union of the columns, or raise if two disagree on one."""
    union: dict[str, Any] = {}
    for name, feature in (pair for each in several for pair in each.items()):
        known = union.get(name, NULL)
        if isinstance(known, Mapping) and isinstance(feature, Mapping):
            union[name] = aligned([known, feature])
        elif known == NULL:
            union[name] = feature
        elif feature not in (known, NULL):
            raise ValueError(
                f"the features cannot be aligned: {name!r} is {known} in one data set and "
                f"{feature} in another; call cast_column on one of them"
            )
    return union
