"""`loader head`: the first records, as JSON lines."""

import base64
import json
import sys
from typing import Annotated, Any

import typer

from loader.sources import read

_PREVIEW_BYTES = 48


def head(
    urls: Annotated[list[str], typer.Argument(help="Paths, URLs, folders or patterns.")],
    count: Annotated[int, typer.Option("-n", "--count", min=0, help="How many records.")] = 10,
    format: Annotated[str | None, typer.Option(help="If the name does not tell.")] = None,
    compression: Annotated[str | None, typer.Option(help="If the name does not tell.")] = None,
    columns: Annotated[str | None, typer.Option(help="Fields, separated by commas.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Print binary values whole.")] = False,
) -> None:
    """Print the first records as JSON lines."""
    names = columns.split(",") if columns else None
    stream = read(urls, format=format, compression=compression, columns=names)
    for record in stream.take(count):
        line = json.dumps(record, ensure_ascii=False, default=lambda value: _as_json(value, full))
        # A lone surrogate becomes its JSON escape.
        sys.stdout.buffer.write(line.encode(errors="backslashreplace") + b"\n")
        sys.stdout.buffer.flush()


def _as_json(value: Any, full: bool) -> Any:
    if not isinstance(value, bytes):
        return str(value)  # dates and decimals
    try:
        return value.decode()
    except UnicodeDecodeError:
        whole = full or len(value) <= _PREVIEW_BYTES
        shown = base64.b64encode(value if whole else value[:_PREVIEW_BYTES]).decode()
        return {"bytes": len(value), "base64" if whole else "base64_start": shown}
