"""The schema in which we hold a file's columns, with the Hugging Face features that it has."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from loader.errors import FormatError
from loader.formats.arrow_types import with_children, without_views

FEATURE = b"shardloader.feature"
_MEDIA = re.compile(r'"_type": "(Image|Audio|Video)"')


def with_features(schema: pa.Schema, folder: str | None) -> pa.Schema:
    """Move Hugging Face's notes from the schema to its fields, which survive a renaming.

    The fields get the types in which we hold them, so a reader casts its batches to the result.
    """
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}

    def noted(field: pa.Field) -> pa.Field:
        field = field.with_type(_as_described(without_views(field.type), features.get(field.name)))
        if field.name not in features:
            return field.remove_metadata()
        # Only media need the folder. Without it, the shards of several folders are alike.
        feature = features[field.name]
        note = [feature, folder if _MEDIA.search(json.dumps(feature)) else None]
        return field.with_metadata({FEATURE: json.dumps(note)})

    return pa.schema(map(noted, schema))


def _as_described(kind: pa.DataType, feature: Any) -> pa.DataType:
    """Mark text as JSON where a feature says so, since other tools drop the extension type."""
    if not isinstance(feature, dict):
        return kind
    if feature.get("_type") == "Json" and kind in (pa.string(), pa.large_string()):
        return pa.json_(kind)
    if pa.types.is_struct(kind):
        return with_children(kind, lambda f: _as_described(f.type, feature.get(f.name)))
    return with_children(kind, lambda f: _as_described(f.type, feature.get("feature")))


def notes_of(schema: pa.Schema) -> dict[str, str]:
    """Return what `with_features` has noted, by column."""
    notes = ((field.name, (field.metadata or {}).get(FEATURE)) for field in schema)
    return {name: note.decode() for name, note in notes if note}


def selected(schema: pa.Schema, columns: Sequence[str] | None, shard: str) -> pa.Schema:
    counts = Counter(schema.names)
    for name in columns or counts:
        if not counts[name]:
            cause = f"no column is named {name!r}; the file has {', '.join(schema.names)}"
            raise FormatError(cause, shard).unskippable()
        if counts[name] > 1:
            cause = f"{counts[name]} columns are named {name!r}; choose the others with columns="
            raise FormatError(cause, shard).unskippable()
    return pa.schema(map(schema.field, columns)) if columns else schema
