"""Columns that Hugging Face `datasets` has marked as media or class labels."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from loader.decoders.faults import NotDamage

_LISTS = ("List", "LargeList", "Sequence")


def looks_like_media(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"bytes", "path"}


def decode(
    value: Any,
    feature: Any,
    by_kind: Mapping[str, Callable[[bytes], Any] | None],
    class_names: bool,
    folder: str | None,
) -> Any:
    """Decode a value by its feature. Only a local shard has a `folder`, and may name files."""

    def walk(value: Any, feature: Any) -> Any:
        if isinstance(feature, list) and len(feature) == 1:
            feature = {"_type": "List", "feature": feature[0]}
        if value is None or not isinstance(feature, Mapping):
            return value
        kind = feature.get("_type")
        if isinstance(kind, str) and (decoder := by_kind.get(kind)) and looks_like_media(value):
            return decoder(_bytes_of(value, folder))
        if kind == "ClassLabel" and class_names:
            return _class_name(value, feature)
        if kind in _LISTS and isinstance(value, list):
            return [walk(item, feature["feature"]) for item in value]
        if not isinstance(kind, str) and isinstance(value, dict):
            return {name: walk(item, feature.get(name)) for name, item in value.items()}
        return value

    return walk(value, feature)


def _class_name(value: Any, feature: Mapping[str, Any]) -> Any:
    try:
        return None if value < 0 else feature["names"][value]
    except (KeyError, TypeError):
        raise NotDamage(f"its ClassLabel has no names for {type(value).__name__} values") from None


def _bytes_of(value: Mapping[str, Any], folder: str | None) -> bytes:
    if value["bytes"] is not None:
        return bytes(value["bytes"])
    if folder is None:
        raise NotDamage("the shard holds only the file's path; that is read for local shards alone")
    try:
        with open(os.path.join(folder, value["path"]), "rb") as file:
            return file.read()
    except OSError as error:
        raise NotDamage(error) from error
