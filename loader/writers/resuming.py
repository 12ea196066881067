"""Keeping a stream's state in step with the shards that `write` has completed."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from loader.resume.state import Written
from loader.runtime.iteration import Iteration, Mark, watching
from loader.runtime.iterators import StreamIterator
from loader.util import seeds
from loader.writers.naming import NUMBER, existing_shards


class ResumePoint:
    """The state at the end of the last whole shard, since a failure discards the open one.

    The stream may be behind a generator, so it is found by watching where the first record is from.
    """

    def __init__(self, source: Iterator[Any], pattern: str) -> None:
        own = source.iteration if isinstance(source, StreamIterator) else None
        seen = {own: own.mark()} if own else {}
        with watching(lambda iteration: seen.setdefault(iteration, iteration.mark())):
            head = list(islice(source, 1))
        self._records = chain(head, source)
        self.iteration: Iteration | None = next(iter(seen)) if len(seen) == 1 else None
        self._whole = self._previous = self._latest = next(iter(seen.values()), Mark(None))
        name = seeds.digest(os.path.abspath(os.path.expanduser(pattern)))
        written = self._whole.written
        if not written or written.pattern != name:
            is_resumed = head and any(iteration.is_resumed for iteration in seen)
            try:
                first = _first_free_number(pattern) if is_resumed else 0
            except ValueError:
                self.rewind()
                raise
            written = Written(name, first, first, 0)
        self.written, self._count = written, written.records

    def __iter__(self) -> Iterator[Any]:
        for record in self._records:
            self._latest = self.iteration.mark() if self.iteration else self._latest
            yield record
            self._previous, self._count = self._latest, self._count + 1

    def note_a_whole_shard(self) -> None:
        """Move to just before the latest record, which was drawn to find the shard full."""
        self.written = self.written._replace(stop=self.written.stop + 1, records=self._count)
        # A generator may make several records of one, and then the stream is still at that one.
        if self._previous != self._latest:
            self._whole = replace(self._previous, written=self.written)

    def notice(self, iteration: Iteration) -> None:
        """Give up if a generator turns to another stream, as no one state then fits the shards."""
        if iteration is not self.iteration:
            self.iteration = None

    def rewind(self) -> None:
        if self.iteration:
            self.iteration.rewind(self._whole)


def _first_free_number(pattern: str) -> int:
    """Return a number past all existing shards, for a state that does not name its own."""
    existing = existing_shards(pattern)
    if existing and not NUMBER.search(pattern):
        raise ValueError(
            f"the stream goes on from its middle, and writing would replace {min(existing)}; "
            "choose another name, or a pattern with a number"
        )
    return max(existing.values(), default=-1) + 1
