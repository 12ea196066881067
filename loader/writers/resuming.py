"""Keeping a stream's state in step with the shards that `write` has completed."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loader.resume.state import Written
from loader.runtime.iterators import StreamIterator
from loader.util import seeds
from loader.writers.naming import NUMBER, existing_shards


class Bookmark:
    """The state stays at the end of the last whole shard, as a failure discards the open one."""

    def __init__(self, records: StreamIterator, pattern: str) -> None:
        self._records, self._iteration = records, records.iteration
        self._whole = self._previous = self._iteration.mark()
        name, written = (
            seeds.digest(os.path.abspath(os.path.expanduser(pattern))),
            self._whole.written,
        )
        if not written or written.pattern != name:
            is_at_the_start = self._iteration.position(self._whole) is None
            first = 0 if is_at_the_start else _first_free_number(pattern)
            written = Written(name, first, first, 0)
        self.written, self._count = written, written.records

    def __iter__(self) -> Iterator[Any]:
        for record in self._records:
            latest = self._iteration.mark()
            self._iteration.rewind(self._whole)
            yield record
            self._previous, self._count = latest, self._count + 1

    def note_a_whole_shard(self) -> None:
        """A shard is known to be full only when the first record of the next has been drawn."""
        self.written = self.written._replace(stop=self.written.stop + 1, records=self._count)
        self._whole = replace(self._previous, written=self.written)
        self._iteration.rewind(self._whole)


def _first_free_number(pattern: str) -> int:
    """For a state that does not tell which files are of its run, so that none may be replaced."""
    existing = existing_shards(pattern)
    if existing and not NUMBER.search(pattern):
        raise ValueError(
            f"the stream goes on from its middle, and writing would replace {min(existing)}; "
            "choose another name, or a pattern with a number"
        )
    return max(existing.values(), default=-1) + 1
