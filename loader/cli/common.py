"""What the commands share: their source, their output, and counting records under a bar."""

import json
import sys
from collections.abc import Generator
from dataclasses import replace
from typing import Annotated, Any, cast

import typer

from loader.api.config import from_config
from loader.api.sources import read
from loader.api.stream import Stream
from loader.plan import source_of
from loader.runtime import counting
from loader.runtime.iterators import chunks_of
from loader.runtime.loop_thread import wait_for
from loader.shards.source import Files
from loader.stores import scheme_of
from loader.util.progress_bar import progress_bar

Urls = Annotated[list[str], typer.Argument(help="Paths, URLs, folders or patterns; or a .toml.")]
Format = Annotated[str | None, typer.Option(help="If the name does not tell.")]
Compression = Annotated[str | None, typer.Option(help="If the name does not tell.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, typer.Option(help="Of the shuffle.")]


def is_config(urls: list[str]) -> bool:
    return len(urls) == 1 and urls[0].lower().endswith(".toml") and scheme_of(urls[0]) == "file"


def stream_of(urls: list[str], **options: Any) -> Stream:
    if not is_config(urls):
        return read(urls, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"set {given[0]} in {urls[0]}, not on the command line")
    return from_config(urls[0])


def listed(stream: Stream) -> Stream:
    """Return the stream with its files listed once and for all."""
    return stream._with(wait_for(stream._plan.listed))


def files_of(stream: Stream) -> Files:
    if (source := source_of(stream._plan)).input_plans:
        raise ValueError("this command looks at one source's files; give it those, and not a mix")
    return cast(Files, source)


def whole_shards(stream: Stream) -> Files:
    files = files_of(stream)
    unfiltered = replace(files.format_options, filters=None)
    return wait_for(replace(files, is_resharded=False, format_options=unfiltered).listed)


def tracked(stream: Stream, title: str) -> Generator[Any, None, None]:
    stream = listed(stream)
    with progress_bar(title, stream.num_shards, counting.if_cheap(stream._plan)) as advance:
        for chunk in chunks_of(stream._plan):
            progress = chunk.trail.progress(0)
            advance(len(chunk), progress.opened - progress.active)
            yield from chunk.rows()


def say(text: str) -> None:
    # A lone surrogate, as in a name that is not UTF-8, becomes its escape.
    sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def say_json(facts: dict[str, Any]) -> None:
    say(json.dumps(facts, ensure_ascii=False))


def in_units(nbytes: float | None) -> str:
    from rich.filesize import decimal

    return "unknown size" if nbytes is None else decimal(round(nbytes))
