"""`loader convert`: repack shards."""

import itertools
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from loader.api.dataset import Dataset
from loader.api.stream import Stream
from loader.cli import common
from loader.cli.source import SourceArguments
from loader.formats import FORMATS
from loader.plan import source_of
from loader.records import ListBlock
from loader.util.progress_bar import progress_bar
from loader.writers import WRITERS, write, written_format
from loader.writers.naming import ShardsBeingRead, existing_shards, shard_path

_RECORDS_AT_ONCE = 64


def convert(
    source: SourceArguments,
    destination: Annotated[str, typer.Argument(help="Such as out/train-%05d.tar.")],
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Put all the records in a random order.")
    ] = False,
    seed: common.Seed = 0,
    max_count: Annotated[
        int | None, typer.Option(min=1, help="The most records in a shard.")
    ] = None,
    max_bytes: Annotated[
        int | None, typer.Option(min=1, help="The most bytes in a shard, uncompressed.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace shards that exist.")
    ] = False,
    as_json: common.AsJson = False,
) -> None:
    """Write the records again: as tar, JSONL, Parquet or TFRecord, by the destination's name."""
    target, first = _format_of(destination), shard_path(destination, 0)
    existing = existing_shards(destination)
    if existing and not overwrite:
        raise ValueError(f"{min(existing)} exists; pass --overwrite to replace it")
    stream = common.listed(source.stream())
    being_read = ShardsBeingRead(source_of(stream._plan).shard_names())
    for path in existing:
        being_read.refuse(path)
    if not source.is_config:
        stream = _opened_up(stream, target)
    records: Iterator[Any] = common.tracked(stream, "Reading")
    if shuffle:
        records = _shuffled(records, seed, first.parent)
    counter = itertools.count()
    counted = (record for record, _ in zip(records, counter, strict=False))
    paths = write(counted, destination, max_count=max_count, max_bytes=max_bytes)
    count = next(counter)  # zip drew one number for each record.
    size = sum(map(os.path.getsize, paths))
    if as_json:
        common.say_json({"records": count, "bytes": size, "shards": paths})
    else:
        common.say(f"Wrote {count:,} records to {len(paths):,} shard(s), {common.in_units(size)}")


def _format_of(destination: str) -> str:
    try:
        return written_format(destination, None)
    except ValueError:  # Its advice would lead to --format, which is for the source.
        endings = ", ".join(f".{FORMATS[name].extensions[0]}" for name in WRITERS)
        raise ValueError(f"the destination's name must end in one of {endings}") from None


def _opened_up(stream: Stream, target: str) -> Stream:
    """Decode the values that the source holds as bytes and the target has types for."""
    sources, written = common.formats_of(stream), FORMATS[target]
    if all(source.holds_examples for source in sources) and not written.holds_examples:
        examples = stream.parse_example()
        return examples.map(_unlisted) if written.has_encoded_fields else examples
    if all(source.has_encoded_fields for source in sources) and written.is_text:
        return stream.decode(None, audio=False, video=False)
    return stream


def _unlisted(example: dict[str, Any]) -> dict[str, Any]:
    """Unwrap lone values, since an Example keeps even one image or text in a list."""
    return {n: v[0] if isinstance(v, list) and len(v) == 1 else v for n, v in example.items()}


def _shuffled(records: Iterator[Any], seed: int, folder: Path) -> Iterator[Any]:
    """Shuffle through a file of pickles, so that no record has to fit a column's type."""
    from loader.tables.table import Table

    folder.mkdir(parents=True, exist_ok=True)
    pickles = map(pickle.dumps, records)
    groups = iter(lambda: list(itertools.islice(pickles, _RECORDS_AT_ONCE)), [])
    rows = Dataset._of(Table.temporary(map(ListBlock, groups), folder)).shuffle(seed)
    with progress_bar("Writing", total=len(rows)) as advance:
        for row in rows:
            advance(1)
            yield pickle.loads(*row.values())
