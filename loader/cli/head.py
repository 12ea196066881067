"""`loader head`: the first records, as JSON lines."""

import base64
import json
import math
from itertools import islice
from typing import Annotated, Any

import typer

from loader.cli import common

_PREVIEW_BYTES, _PREVIEW_VALUES = 48, 256


def head(
    urls: common.Urls,
    count: Annotated[int, typer.Option("-n", "--count", min=0, help="How many records.")] = 10,
    format: common.Format = None,
    compression: common.Compression = None,
    columns: Annotated[str | None, typer.Option(help="Fields, separated by commas.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Print bytes and arrays whole.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="As it is without this.")] = True,
) -> None:
    """Print the first records as JSON lines."""
    names = columns.split(",") if columns else None
    stream = common.stream_of(urls, format=format, compression=compression, columns=names)
    for record in islice(stream.take(count), count):  # Each partition has a `take` of its own.
        line = json.dumps(record, ensure_ascii=False, default=lambda value: _as_json(value, full))
        common.say(line)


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
