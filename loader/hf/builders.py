"""The rows and the features that `datasets` makes of each format, from those that we read."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from loader.api.stream import Stream
from loader.decoders import features as stored_media
from loader.decoders import media_kind
from loader.formats.arrow_block import ArrowBlock, notes_of
from loader.hf import schemas
from loader.hf.casting import Cast, with_decoding
from loader.hf.features import ClassLabel, List, Value
from loader.plan import Stage
from loader.runtime.iterators import chunks_of
from loader.shards.media_folders import classes_of
from loader.shards.source import Files
from loader.stages.take import Take

_JSON_ROWS, _CSV_ROWS, _SAMPLES = 1000, 10_000, 5  # These first rows decide the types.
# pandas, which reads CSV for `datasets`, takes these for missing values.
_MISSING = frozenset(
    ["", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]
)
_FOLDER_FIELDS = ("__key__", "__url__", "label_name")

Row = dict[str, Any]


class Builder(NamedTuple):
    features: Mapping[str, Any] | None
    adapt: Callable[[Stream], Stream] = lambda stream: stream
    in_arrow: bool = True


def builder_for(plan: Stage, drop_labels: bool | None) -> Builder:
    """Look at the first rows of a listed plan."""
    files = next(stage for stage in plan.all_stages() if isinstance(stage, Files))
    if files.shards[0].is_whole_file:
        return _folder(files, drop_labels)
    builders = {"parquet": _table, "arrow": _table, "csv": _csv, "tsv": _csv, "tar": _samples}
    builders |= {"json": _json, "jsonl": _json}
    build = builders.get(files.shards[0].format)
    return build(files) if build else Builder(None)


def _first(plan: Stage, count: int) -> list[Row]:
    if isinstance(plan, Files):
        plan = replace(plan, prefetch_input_elements=0)
    return [row for chunk in chunks_of(Take(plan, count)) for row in chunk.block.rows()]


def _mapping(function: Callable[..., Row], *settings: Any) -> Callable[[Stream], Stream]:
    def as_in_datasets(row: Row) -> Row:
        return function(*settings, row)

    return lambda stream: stream.map(as_in_datasets)


def _table(files: Files) -> Builder:
    with closing(chunks_of(Take(replace(files, prefetch_input_elements=0), 1))) as chunks:
        block = next((chunk.block for chunk in chunks), None)
    if not isinstance(block, ArrowBlock):
        return Builder(block and schemas.of_rows(block.rows()))
    schema = block.batch().schema
    notes = {name: json.loads(note)[0] for name, note in notes_of(schema).items()}
    features = {field.name: schemas.of_type(field.type) for field in schema}
    features |= {name: schemas.of_note(note) for name, note in notes.items()}
    media = {n: notes[n] for n in notes if with_decoding(features[n], False) != features[n]}
    if media and any(shard.address.scheme != "file" for shard in files.shards):
        return Builder(features, _mapping(_with_own_bytes, media))
    return Builder(features)


def _with_own_bytes(notes: Mapping[str, Any], row: Row) -> Row:
    """Raise if a row lacks a file's bytes, as a remote shard may not name this machine's files."""
    for name, note in notes.items():
        stored_media.decode(row[name], note, {"Image": len, "Audio": len}, False, None)
    return row


def _json(files: Files) -> Builder:
    rows = _first(files, _JSON_ROWS)
    if not all(isinstance(row, dict) for row in rows):
        return Builder(schemas.of_rows([{"text": row} for row in rows]), _mapping(_as_text))
    features = schemas.of_rows(rows, in_json=True)
    casts = {name: cast for name, each in features.items() if (cast := _widening(each))}
    return Builder(features, _mapping(_completed, dict.fromkeys(features), casts))


def _as_text(value: Any) -> Row:
    return {"text": value}


def _completed(blank: Row, casts: Mapping[str, Cast], row: Row) -> Row:
    if row.keys() != blank.keys():
        row = blank | row
    for name, cast in casts.items():
        row[name] = cast(row[name])
    return row


def _widening(feature: Any) -> Cast | None:
    """Return what makes floats and times of JSON's values. It passes on those that do not fit."""
    if isinstance(feature, Mapping):
        casts = {name: cast for name, each in feature.items() if (cast := _widening(each))}
        complete = partial(_completed, dict.fromkeys(feature), casts)
        return lambda value: complete(value) if type(value) is dict else value
    if isinstance(feature, List) and (cast := _widening(feature.feature)):
        return lambda value: list(map(cast, value)) if type(value) is list else value
    if feature == Value("float64"):
        return lambda value: float(value) if type(value) is int else value
    return _time if feature == Value("timestamp[s]") else None


def _time(value: Any) -> Any:
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return value
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def _csv(files: Files) -> Builder:
    rows = _first(files, _CSV_ROWS)
    with_gaps = {name for row in rows for name, value in row.items() if value is None}
    return Builder(None, _mapping(_as_in_pandas, with_gaps))


def _as_in_pandas(with_gaps: set[str], row: Row) -> Row:
    for name, value in row.items():
        if value in _MISSING:
            row[name] = None
        elif name in with_gaps and type(value) is int:
            row[name] = float(value)
    return row


def _samples(files: Files) -> Builder:
    def decoded(stream: Stream) -> Stream:
        numbers = dict.fromkeys(("index", "inx", "id"), int)
        return stream.decode(None, audio=False, video=False, decoders=numbers)

    features = schemas.of_rows(_first(decoded(Stream(files))._plan, _SAMPLES))
    media = {name: schemas.of_note({"_type": k}) for name in features if (k := media_kind(name))}
    complete = _mapping(_sample, features | media, list(media))
    return Builder(features | media, lambda stream: complete(decoded(stream)), False)


def _sample(features: Mapping[str, Any], media: list[str], row: Row) -> Row:
    row = dict.fromkeys(features) | row
    row["__url__"] = _absolute(row["__url__"])
    for name in media:
        row[name] = row[name] and {"bytes": row[name], "path": f"{row['__key__']}.{name}"}
    for name, value in row.items():
        if hasattr(value, "tolist"):
            row[name] = value.tolist()
    return row


def _absolute(url: str) -> str:
    return url if ":" in url else os.path.abspath(url)


def _folder(files: Files, drop_labels: bool | None) -> Builder:
    fields = [shard.fields or {} for shard in files.shards[:_JSON_ROWS]]
    kind = media_kind(files.shards[0].address.path) or "File"
    found = schemas.of_rows(fields)
    features = {kind.lower(): schemas.of_note({"_type": kind})}
    features |= {name: each for name, each in found.items() if name not in _FOLDER_FIELDS}
    if "label_name" in found:
        # Beside a metadata file, folders are classes only if the program says so.
        del features["label"]
        if not (len(features) > 1 if drop_labels is None else drop_labels):
            paths = (shard.address.path for shard in files.shards)
            features["label"] = ClassLabel(names=files.classes or classes_of(paths))
    return Builder(features, lambda stream: stream.select_columns(list(features)), False)
