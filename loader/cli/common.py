"""What the commands share: their output, and going through a stream's files and records."""

import json
import sys
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, cast

import typer

from loader.api.stream import Stream
from loader.errors import FormatError
from loader.formats import ARCHIVE_FORMAT, FORMATS, Format
from loader.formats.example_parser import ExampleParser
from loader.plan import source_of
from loader.runtime import counting
from loader.runtime.iterators import chunks_of
from loader.runtime.loop_thread import wait_for
from loader.shards.source import Files
from loader.util.progress_bar import progress_bar

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, typer.Option(help="The seed of the shuffle.")]


def listed(stream: Stream) -> Stream:
    """Return the stream with its files listed once and for all."""
    return stream._with(wait_for(stream._plan.listed))


def files_of(stream: Stream) -> Files:
    if (source := source_of(stream._plan)).input_plans:
        raise ValueError(
            "this command looks at one source's files; give it those, and not a mix or a concat"
        )
    return cast(Files, source)


def formats_of(stream: Stream) -> list[Format]:
    """A zip's members are known only once it is open, so its first record stands for them."""
    files = files_of(stream)
    return [FORMATS[_inside(files) if name == ARCHIVE_FORMAT else name] for name in files.formats]


def _inside(files: Files) -> str:
    archives = tuple(shard for shard in files.shards if shard.format == ARCHIVE_FORMAT)
    for record in Stream(replace(files, shards=archives)).take(1):
        if isinstance(record, bytes):
            return "tfrecord"
        if isinstance(record, dict) and "__key__" in record:
            fields = (value for name, value in record.items() if not name.startswith("__"))
            if all(type(each) is bytes for each in fields):
                return "webdataset"
    return ARCHIVE_FORMAT


def tracked(stream: Stream, title: str) -> Generator[Any, None, None]:
    stream = listed(stream)
    with progress_bar(title, stream.num_shards, counting.if_cheap(stream._plan)) as advance:
        for chunk in chunks_of(stream._plan):
            progress = chunk.trail.progress(0)
            advance(len(chunk), progress.opened - progress.active)
            yield from chunk.rows()


def features_or_bytes(record: Any) -> Any:
    """Return the features of a serialized Example, and any other record as it is."""
    if isinstance(record, bytes):
        with suppress(FormatError):
            return ExampleParser(None)(record) or record
    return record


def say(text: str, end: str = "\n") -> None:
    # A lone surrogate, as in a name that is not UTF-8, becomes its escape.
    sys.stdout.buffer.write((text + end).encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def say_json(facts: dict[str, Any]) -> None:
    say(json.dumps(facts, ensure_ascii=False))


def in_units(nbytes: float | None) -> str:
    from rich.filesize import decimal

    return "unknown size" if nbytes is None else decimal(round(nbytes))
