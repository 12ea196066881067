"""`loader head`: the first records, as JSON lines."""

import base64
import json
import math
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Annotated, Any

import typer

from loader.api.stream import Stream
from loader.cli import common
from loader.cli.source import SourceArguments

_PREVIEW_BYTES, _PREVIEW_VALUES = 48, 256


def head(
    source: SourceArguments,
    count: Annotated[int, typer.Option("-n", "--count", min=0, help="How many records.")] = 10,
    full: Annotated[bool, typer.Option("--full", help="Print bytes and arrays whole.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Do not parse a TFRecord's records.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="It prints JSON in any case.")] = True,
) -> None:
    """Print the first records as JSON lines."""
    stream = source.stream()
    if source.given.get("columns") and not raw:
        stream = _with_features_as_columns(stream)
    for record in islice(stream.take(count), count):  # Each partition has a `take` of its own.
        shown = record if raw else common.features_or_bytes(record)
        common.say(json.dumps(shown, ensure_ascii=False, default=partial(_as_json, full=full)))


def _with_features_as_columns(stream: Stream) -> Stream:
    """The records of a TFRecord have no fields until they are parsed."""
    listed = common.listed(stream)
    files = common.files_of(listed)
    whole = Stream(replace(files, format_options=replace(files.format_options, columns=None)))
    if not all(format.holds_examples for format in common.formats_of(whole)):
        return listed
    return whole.parse_example().select_columns(files.format_options.columns or ())


def _as_json(value: Any, full: bool) -> Any:
    if hasattr(value, "tolist"):
        shape = tuple(value.shape)
        is_short = full or math.prod(shape) <= _PREVIEW_VALUES
        return value.tolist() if is_short else {"shape": shape, "dtype": str(value.dtype)}
    if not isinstance(value, bytes):
        return str(value)  # JSON has no dates or decimals.
    try:
        return value.decode()
    except UnicodeDecodeError:
        whole = full or len(value) <= _PREVIEW_BYTES
        shown = base64.b64encode(value if whole else value[:_PREVIEW_BYTES]).decode()
        return {"bytes": len(value), "base64" if whole else "base64_start": shown}
