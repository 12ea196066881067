"""TensorFlow's `RecordInput`, as a read, a shuffle, a repeat and a batch."""

import os
import re
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self, cast

from loader.api.sources import read
from loader.api.stream import Stream
from loader.errors import FormatError
from loader.plan import Context, Source
from loader.records import Chunks, Position
from loader.runtime.iterators import StreamIterator
from loader.shards.source import Files
from loader.stages.parts.sharded import Assignment
from loader.util import arguments

# The numbers are those of TensorFlow's TFRecordCompressionType.
_COMPRESSIONS = {"NONE": None, "ZLIB": "zlib", "GZIP": "gzip", 0: None, 1: "zlib", 2: "gzip"}
_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class _Shifted(Files):
    ratio: float = 0

    def assignment(self, context: Context) -> Assignment:
        pieces, limit, progress = super().assignment(context)
        shift = int(self.ratio * len(pieces))
        return Assignment([*pieces[shift:], *pieces[:shift]], limit, progress)


@dataclass(frozen=True)
class _ListedEachEpoch(Source):
    files: Files

    signed = ("record input",)

    def shard_names(self) -> list[str]:
        return []

    async def chunks(self, context: Context, start: Position) -> Chunks:
        listed, chunk = await replace(self.files, kept={}).listed_in(context), None
        async with aclosing(listed.chunks(context, start)) as chunks:
            async for chunk in chunks:
                yield chunk
        if not chunk:
            raise FormatError("the files hold no records", listed.shards[0].address.name)


class RecordInput:
    """Batches of random TFRecords for endless epochs, like TensorFlow's class of this name.

    Call `get_yield_op`, or iterate with `for` or `async for`. It has no state, so use `read` for a
    job that must resume.

    Args:
        file_pattern: What `read` takes, or several patterns joined by commas. It is looked up again
            for each epoch.
        batch_size: How many records a batch has.
        buffer_size: How many records the next one is drawn from.
        parallelism: How many files are read at once.
        shift_ratio: The share by which the shuffled list of files is rotated, from 0 to below 1.
        seed: Decides the order.
        name: A label that is kept as `name`, or None. Nothing else uses it.
        batches: How many lists each batch is dealt into. None gives one flat list.
        compression_type: `"GZIP"` or `"ZLIB"`, or TensorFlow's number for it. None goes by each
            file's name or first bytes.

    Raises:
        ValueError: An argument is invalid, or `batches` is more than `batch_size`.
    """

    def __init__(
        self,
        file_pattern: str | os.PathLike[str] | list[str],
        batch_size: int = 1,
        buffer_size: int = 1,
        parallelism: int = 1,
        shift_ratio: float = 0,
        seed: int = 0,
        name: str | None = None,
        batches: int | None = None,
        compression_type: str | int | None = None,
    ) -> None:
        if not isinstance(shift_ratio, Real) or not 0 <= float(shift_ratio) < 1:
            raise ValueError(f"shift_ratio must be from 0 to below 1, not {shift_ratio!r}")
        try:
            size = arguments.integer("batch_size", batch_size)
            if batches is not None and arguments.integer("batches", batches) > size:
                raise ValueError(f"batches ({batches}) must not be over batch_size ({size})")
            files = read(
                _patterns(file_pattern),
                format="tfrecord",
                compression=_compression(compression_type),
                cycle_length=arguments.integer("parallelism", parallelism),
            )._plan
            shifted = _Shifted.like(cast(Files, files), ratio=float(shift_ratio))
            records = Stream(_ListedEachEpoch(shifted))
            records = records.distribute(0, 1).shuffle(buffer_size=buffer_size, seed=seed).repeat()
        except TypeError as error:
            raise ValueError(str(error)) from None
        self.name = name
        records = records.batch(size, collate=partial(_divided, batches))
        self._stream: Stream = records.prefetch(_BATCHES_AHEAD)
        self._iterator: StreamIterator = iter(self._stream)
        self._turn: threading.Lock = threading.Lock()

    def get_yield_op(self) -> list[Any]:
        """Return the next batch.

        Returns:
            A list of the records' bytes, or with `batches=k` a list of k such lists.

        Raises:
            ValueError: It has been closed.
            FetchError: A pattern matches nothing, or a file cannot be had.
            FormatError: A file is damaged, or the files hold no records.
        """
        with self._turn:
            batch: list[Any] | None = next(self._iterator, None)
        if batch is None:
            raise ValueError("this RecordInput is closed")
        return batch

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.get_yield_op, None)

    def __aiter__(self) -> AsyncIterator[list[Any]]:
        return aiter(self._stream)

    def close(self) -> None:
        """Stop reading, and release the thread and the files. Leaving a `with` does this too."""
        self._iterator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _patterns(pattern: Any) -> Any:
    if not isinstance(pattern, str) or os.path.exists(pattern):
        return pattern
    return re.split(r",(?![^{]*\})", pattern)  # A comma within braces does not split.


def _compression(given: Any) -> str | None:
    key = (given.upper() if isinstance(given, str) else given) or "NONE"
    if not isinstance(key, str | int) or key not in _COMPRESSIONS:
        raise ValueError(f"compression_type must be None, 'ZLIB' or 'GZIP', not {given!r}")
    return _COMPRESSIONS[key]


def _divided(parts: int | None, batch: list[bytes]) -> list[Any]:
    return batch if parts is None else [batch[part::parts] for part in range(parts)]
