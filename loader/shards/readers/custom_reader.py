"""Reading a shard through the user's function. A position is [version, records handed out].

Each open shard has a thread of its own, as some libraries tie their objects to one. It runs only
while a chunk is asked for, so the ring's queue bounds what is held.
"""

import asyncio
import io
import traceback
from collections.abc import Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any, cast

from loader.errors import FormatError
from loader.formats.custom import Custom
from loader.records import CHUNK_RECORDS, Chunk, Chunks, InFile, ListBlock, Position
from loader.resume.replay import replay_error
from loader.shards.readers.reading import Reading
from loader.shards.readers.seekable_file import SeekableFile, opened
from loader.stats import sizes
from loader.util import tasks

_CHUNK_SECONDS = 0.02
# These tell of the program and not of the shard, so skipping would only hide them.
_MISTAKES = (AttributeError, ImportError, MemoryError, NameError, TypeError)


def _is_a_frame(value: object) -> bool:
    """A loop over a data frame gives its columns or their names, and not its rows."""
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__)


class _Call:
    """One call of the function. Its methods run on the shard's thread."""

    def __init__(self, reading: Reading, file: SeekableFile, skipped: int) -> None:
        self._format, self._columns = cast(Custom, reading.options.spec), reading.options.columns
        self._file, self._skipped, self._chunk_bytes = file, skipped, reading.window.block_bytes
        self._buffered = io.BufferedReader(file)
        self._records: Iterator[Any] | None = None
        self.count, self.has_ended = 0, False
        self.error: FormatError | None = None

    def take(self) -> tuple[list[Any], int]:
        """Return the next records and their bytes. The first come singly, as it may be slow."""
        rows: list[Any] = []
        if self._file.is_abandoned:
            return rows, 0
        file, nbytes, began = self._file, 0, perf_counter()
        most, read_before = max(1, self.count - self._skipped), file.bytes_read
        try:
            for record in self._begin() if self._records is None else self._records:
                file.check()
                self.count += 1
                if self.count > self._skipped:
                    rows.append(self._selected(record) if self._columns else record)
                    nbytes += max(sizes.of_value(rows[-1]), self._chunk_bytes // CHUNK_RECORDS)
                    # What was read stands in for the size of objects that we cannot weigh.
                    weight = max(nbytes, file.bytes_read - read_before)
                    if (
                        weight >= self._chunk_bytes
                        or len(rows) == most
                        or perf_counter() - began > _CHUNK_SECONDS
                    ):
                        break
                if file.is_abandoned:
                    break
            else:
                self.has_ended = True
        except Exception as error:
            self.has_ended, self.error = True, self._explained(error)
        return rows, max(nbytes, file.bytes_read - read_before)

    def _begin(self) -> Iterator[Any]:
        records = self._format.function(self._buffered)
        is_one_value = isinstance(records, Mapping | str | bytes) or _is_a_frame(records)
        if is_one_value or not isinstance(records, Iterable):
            raise TypeError(f"it must yield records, not return {type(records).__name__}")
        self._records = iter(records)
        return self._records

    def _selected(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, Mapping):
            self.count -= 1
            raise TypeError(f"columns= needs dicts, not {type(record).__name__}")
        return {name: record[name] for name in self._columns or () if name in record}

    def _explained(self, error: Exception) -> FormatError:
        # Its locals must die on this thread: h5py's would make the loop wait for a lock.
        traceback.clear_frames(error.__traceback__)
        cause = f"{self._format!r} raised {type(error).__name__}: {error}"
        explained = FormatError(cause, self._file.name, f"record {self.count + 1}")
        explained.__cause__ = error
        return explained.unskippable() if isinstance(error, _MISTAKES) else explained

    def close(self) -> None:
        records, self._records = self._records, None
        if close := getattr(records, "close", None):
            close()


async def read_custom(reading: Reading, start: Position) -> Chunks:
    done = start[1] if start else 0
    with tasks.Threads(1) as thread:
        timed = tasks.TimedThreads(thread, reading.threads.on_work)
        async with opened(reading) as file:
            call, work = _Call(reading, file, done), []
            try:
                while not call.has_ended:
                    # A task of its own lets a cancellation get here while the thread is waiting.
                    work = [asyncio.create_task(timed.call(call.take))]
                    await asyncio.wait(work)
                    rows, nbytes = work.pop().result()
                    if rows:
                        place, label = [reading.file.version], f"{file.name}, record"
                        counts = range(done + 1, (done := done + len(rows)) + 1)
                        yield Chunk(ListBlock(rows), InFile(place, [counts], label, counts), nbytes)
                file.check()
                if call.error:
                    raise call.error
                if call.count < done:
                    raise replay_error()
            finally:
                try:
                    await file.abandon()
                finally:
                    await tasks.settle([*work, asyncio.wrap_future(thread.submit(call.close))])
