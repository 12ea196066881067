"""`write`: records into shards."""

import itertools
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from loader.formats import format_of
from loader.formats.compression import split_suffix
from loader.plan import source_of
from loader.runtime.iteration import watching
from loader.runtime.iterators import StreamIterator
from loader.runtime.loop_thread import wait_for
from loader.util import arguments
from loader.util.atomic import appearing_whole
from loader.writers.base import Encoded, Writer
from loader.writers.features import features_beside
from loader.writers.flat import JsonLinesWriter, TFRecordWriter
from loader.writers.naming import NUMBER, ShardsBeingRead, shard_path, warn_unless_named_by_rank
from loader.writers.resuming import ResumePoint
from loader.writers.tar import TarWriter

DEFAULT_SHARD_BYTES = 256 << 20


def _parquet(compression: str | None) -> Writer:
    from loader.writers.parquet import ParquetWriter  # pyarrow is slow to import.

    return ParquetWriter(compression)


WRITERS: dict[str, Callable[[str | None], Writer]] = {
    "webdataset": TarWriter,
    "jsonl": JsonLinesWriter,
    "parquet": _parquet,
    "tfrecord": TFRecordWriter,
}


def written_format(pattern: str, format: str | None) -> str:
    found = format or format_of(NUMBER.sub("0", pattern))
    return arguments.choice("the format, by the name or by format=,", found, WRITERS)


def write(
    records: Iterable[Any],
    pattern: str | os.PathLike[str],
    *,
    format: str | None = None,
    max_count: int | None = None,
    max_bytes: int | None = None,
) -> list[str]:
    """Write records into local shards. Each shard appears only when it is complete.

    After a failure, a stream's state is at the end of the last whole shard. Load that state and
    call `write` again to go on with the next.

    Args:
        records: A stream, or any other iterable of records.
        pattern: The shards' path with a place for their number, such as `"out-%05d.tar"`. A path
            with no number makes one file. Its extensions choose the format and compression.
        format: `"webdataset"`, `"jsonl"`, `"parquet"` or `"tfrecord"`. None goes by `pattern`.
        max_count: The most records in a shard. None sets no such limit.
        max_bytes: The most bytes in a shard, before compression. None means 256 MiB, or no limit if
            there is a `max_count` or only one file.

    Returns:
        The paths of the shards.

    Raises:
        ValueError: The pattern is a URL, names no format that can be written, lacks the number that
            a limit needs, or names a shard that is being read.
        TypeError: `records` is not an iterable of records. A record that the format cannot hold
            raises this or `ValueError`, with a note that gives its number.
        OSError: A file cannot be written.
    """
    pattern = os.fsdecode(pattern)
    if "://" in pattern:
        raise ValueError("write makes local files only")
    if not isinstance(records, Iterable) or isinstance(records, Mapping | str | bytes):
        raise TypeError(f"write needs an iterable of records, not {type(records).__name__}")
    count = None if max_count is None else arguments.integer("max_count", max_count)
    size = None if max_bytes is None else arguments.integer("max_bytes", max_bytes)
    is_numbered = bool(NUMBER.search(pattern))
    if not is_numbered and (count or size):
        raise ValueError("to make several shards, the pattern needs a number, as in out-%05d.tar")
    size = size or (DEFAULT_SHARD_BYTES if is_numbered and not count else None)
    writer = WRITERS[written_format(pattern, format)](split_suffix(pattern)[1])

    with ExitStack() as stack:
        source = iter(records)
        own = source if isinstance(source, StreamIterator) and source is not records else None
        if own:
            stack.callback(own.close)
        features = features_beside(own if writer.keeps_features else None)
        resume_point, being_read = ResumePoint(source, pattern), ShardsBeingRead([])
        if iteration := resume_point.iteration:
            warn_unless_named_by_rank(pattern, *iteration.layout.consumer[:2])
            being_read = ShardsBeingRead(source_of(wait_for(iteration.start).listed).shard_names())
        stack.enter_context(watching(resume_point.notice))
        written = resume_point.written
        paths = [str(shard_path(pattern, number)) for number in range(written.start, written.stop)]
        encoded = stack.enter_context(
            closing(_encoded(resume_point, features, writer, written.records))
        )
        try:
            for _, shard in itertools.groupby(encoded, _numbering(count, size, writer.end_bytes)):
                path = shard_path(pattern, written.start + len(paths))
                being_read.refuse(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                with appearing_whole(path) as file:
                    writer.write(shard, file, path.parent)
                paths.append(str(path))
                resume_point.note_a_whole_shard()
        except BaseException:
            resume_point.rewind()
            raise
    stale = shard_path(pattern, written.start + len(paths))
    if (is_numbered or not paths) and stale.exists():
        warnings.warn(f"{stale} is left from before, and is not among the new shards", stacklevel=2)
    return paths


def _encoded(
    records: Iterable[Any], features: Iterator[Any], writer: Writer, first: int
) -> Generator[Encoded, None, None]:
    for number, record in enumerate(records, first):
        if isinstance(record, Mapping) and "__url__" in record:
            record = {name: value for name, value in record.items() if name != "__url__"}
        try:
            encoded = writer.encode(record, number)
        except Exception as error:
            error.add_note(f"in write, on record {number}")
            raise
        yield encoded._replace(features=known) if (known := next(features)) else encoded


def _numbering(max_count: int | None, max_bytes: int | None, end: int) -> Callable[[Encoded], int]:
    """Return a function that gives each record in turn the number of its shard."""
    shard = count = size = 0

    def number(record: Encoded) -> int:
        nonlocal shard, count, size
        is_full = count == max_count or (max_bytes and size + record.nbytes + end > max_bytes)
        if count and is_full:
            shard, count, size = shard + 1, 0, 0
        count, size = count + 1, size + record.nbytes
        return shard

    return number
