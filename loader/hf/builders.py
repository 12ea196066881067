"""The rows and the features that `datasets` makes of each format, from those that we read."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from loader.api.stream import Stream
from loader.decoders import media_kind
from loader.formats.arrow_block import ArrowBlock
from loader.formats.arrow_schemas import notes_of
from loader.hf import schemas
from loader.hf.casting import Cast
from loader.hf.features import ClassLabel, List, Value
from loader.hf.formats import Row
from loader.hf.refusals import check_unset
from loader.runtime.iterators import chunks_of
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.media_folders import addresses_in, classes_of
from loader.shards.readers.parquet_reader import read_footer
from loader.shards.source import Files
from loader.stages.take import Take
from loader.stores import Stores
from loader.util import arguments

_JSON_ROWS, _CSV_ROWS, _SAMPLES = 1000, 10_000, 5  # These first rows decide the types.
# pandas, which reads CSV for `datasets`, takes these for missing values.
_MISSING = {"", "#N/A", "#N/A N/A", "#NA", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "None"}
_MISSING |= {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
_FOLDER_FIELDS = ("__key__", "__url__", "label_name")


class Builder(NamedTuple):
    features: Mapping[str, Any] | None
    adapt: Callable[[Stream], Stream] = lambda stream: stream
    in_arrow: bool = True


def builder_for(files: Files, drop_labels: bool | None, keep_linebreaks: bool | None) -> Builder:
    """Look at the first rows of some listed files."""
    if files.formats != ["text"]:
        check_unset("it is for text files", keep_linebreaks=keep_linebreaks)
    arguments.flag_or_default("keep_linebreaks", keep_linebreaks)
    if files.shards[0].is_whole_file:
        return _folder(files, drop_labels)
    check_unset("it is for folders of media; call remove_columns", drop_labels=drop_labels)
    if keep_linebreaks:
        return Builder(None, _mapping(_with_linebreak))
    builders = {"parquet": _table, "arrow": _table, "csv": _csv, "webdataset": _samples}
    builders |= {"json": _json, "jsonl": _json}
    build = builders.get(files.shards[0].format)
    return build(files) if build else Builder(None)


def _first(files: Files, count: int, then: Callable[[Stream], Stream] = lambda s: s) -> list[Row]:
    plan = then(Stream(replace(files, prefetch_input_elements=0)))._plan
    return [row for chunk in chunks_of(Take(plan, count)) for row in chunk.block.rows()]


def _mapping(function: Callable[..., Row], *settings: Any) -> Callable[[Stream], Stream]:
    def as_in_datasets(row: Row) -> Row:
        return function(*settings, row)

    return lambda stream: stream.map(as_in_datasets)


async def _footer_schema(files: Files) -> pa.Schema:
    async with Stores(files.store_options) as stores:
        file = files.file(stores, files.shards[0], None)
        return (await read_footer(file, files.format_options, stores.threads)).schema


def _schema(files: Files) -> pa.Schema | None:
    """A footer spares us a row group, but it knows no Hive folders and no other files."""
    if files.formats == ["parquet"] and not (files.partitioning or files.skips_damage):
        return wait_for(partial(_footer_schema, files))
    blocks = [chunk.block for chunk in chunks_of(Take(files, 1))]
    return blocks[0].batch().schema if blocks and isinstance(blocks[0], ArrowBlock) else None


def _table(files: Files) -> Builder:
    if (schema := _schema(files)) is None:
        return Builder(None)
    notes = {name: json.loads(note)[0] for name, note in notes_of(schema).items()}
    features = {field.name: schemas.of_type(field.type) for field in schema}
    features |= {name: schemas.of_note(note) for name, note in notes.items()}
    return Builder(features)


def _json(files: Files) -> Builder:
    rows = _first(files, _JSON_ROWS)
    if not all(isinstance(row, dict) for row in rows):
        return Builder(schemas.of_rows([{"text": row} for row in rows]), _mapping(_as_text))
    features = schemas.of_rows(rows, in_json=True)
    casts = {name: cast for name, each in features.items() if (cast := _widening(each))}
    return Builder(features, _mapping(_completed, dict.fromkeys(features), casts))


def _as_text(value: Any) -> Row:
    return {"text": value}


def _with_linebreak(row: Row) -> Row:
    return row | {"text": row["text"] + "\n"}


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

    features = schemas.of_rows(_first(files, _SAMPLES, decoded))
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
    shards = files.shards[:_JSON_ROWS]
    found = schemas.of_rows([shard.fields or {} for shard in shards])
    features = {}
    for shard in shards:
        kind = media_kind(shard.address.path) or "File"
        own = {} if shard.is_attached else {kind.lower(): shard.address}
        for name, cell in (own | dict(shard.attached or {})).items():
            if named := addresses_in({name: cell}):
                file = schemas.of_note({"_type": media_kind(named[0].path) or "File"})
                features[name] = List(file) if isinstance(cell, list) else file
    others = {n: each for n, each in found.items() if n not in (*_FOLDER_FIELDS, *features)}
    if "label_name" in found:
        del others["label"]
        # Beside a metadata file, folders are classes only if the program says so.
        if not (others if drop_labels is None else drop_labels):
            paths = (shard.address.path for shard in files.shards)
            others["label"] = ClassLabel(names=files.classes or classes_of(paths))
    features |= others
    return Builder(features, _mapping(_only, list(features)), False)


def _only(names: list[str], row: Row) -> Row:
    return {name: row.get(name) for name in names}
