"""Turning values of one feature into those of another. Decoding a file is such a cast."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from loader.hf.features import ClassLabel, List, Value
from loader.hf.media import Media
from loader.hf.schemas import spelled_out, type_of

Cast: TypeAlias = Callable[[Any], Any]


def with_decoding(feature: Any, decode: bool) -> Any:
    if isinstance(feature, Mapping):
        return {name: with_decoding(each, decode) for name, each in feature.items()}
    if isinstance(feature, List):
        return replace(feature, feature=with_decoding(feature.feature, decode))
    return replace(feature, decode=decode) if isinstance(feature, Media) else feature  # type: ignore[type-var]


def cast_between(stored: Any, wanted: Any, in_arrow: bool) -> Cast | None:
    """Return the cast for a value that is not None, unless it needs none.

    `stored` is None if it is unknown. `in_arrow` asks for Arrow's rules, in place of Python's.
    """
    if stored == wanted:
        return None
    stored, wanted = spelled_out(stored), spelled_out(wanted)
    match wanted:
        case Mapping():
            known = stored if isinstance(stored, Mapping) else {}
            casts = {n: cast_between(known.get(n), each, in_arrow) for n, each in wanted.items()}
            return partial(_fields, casts)
        case List():
            inner = stored.feature if isinstance(stored, List) else None
            return partial(_items, cast_between(inner, wanted.feature, in_arrow))
        case Media():
            return wanted.converted
        case ClassLabel():
            return wanted.encode_example
        case Value():
            return _scalar_cast(type_of(wanted), in_arrow)
    return None


def _fields(casts: Mapping[str, Cast | None], row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: cast(value) if (value := row.get(name)) is not None and cast else value
        for name, cast in casts.items()
    }


def _items(cast: Cast | None, items: Any) -> list[Any]:
    items = items.tolist() if hasattr(items, "tolist") else items
    return [cast(item) if cast and item is not None else item for item in items]


def _scalar_cast(kind: pa.DataType, in_arrow: bool) -> Cast | None:
    plain = _python_type(kind)
    if not in_arrow or kind == pa.null():
        return plain
    # A Python float has to be rounded to a narrower one.
    exact = None if kind in (pa.float16(), pa.float32()) else plain
    return lambda value: value if type(value) is exact else pa.scalar(value).cast(kind).as_py()


def _python_type(kind: pa.DataType) -> type | None:
    if pa.types.is_integer(kind):
        return int
    if pa.types.is_floating(kind):
        return float
    return {pa.bool_(): bool, pa.string(): str, pa.large_string(): str}.get(kind)


def check_own_bytes(feature: Any, value: Any) -> None:
    """Raise if a value only names a file, as a remote shard may not name this machine's files."""
    if value is None:
        return
    if isinstance(feature, Mapping):
        for name, each in feature.items():
            check_own_bytes(each, value.get(name))
    elif isinstance(feature, List):
        for item in value:
            check_own_bytes(feature.feature, item)
    elif isinstance(feature, Media) and (
        isinstance(value, str) or (isinstance(value, Mapping) and value.get("bytes") is None)
    ):
        raise ValueError(
            "the shard holds only a file's path, which is read for local shards alone; "
            "pass features with Value columns, and download the files with .stream.fetch()"
        )


def media_in(features: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the columns that hold files, at any depth."""
    pairs = (features or {}).items()
    return {n: each for n, each in pairs if with_decoding(each, False) != with_decoding(each, True)}
