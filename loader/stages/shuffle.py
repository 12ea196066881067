"""`shuffle`: a buffer whose contents follow from the count of inputs alone.

A resume works out that set, reads again from its oldest member, and keeps only its members.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from loader.plan.stage import Context, ShardShuffle, Transform, replay_error
from loader.records.chunk import (
    CHUNK_RECORDS,
    Block,
    Chunk,
    Chunks,
    Position,
    SourceProgress,
    Trail,
)
from loader.resume.history import History
from loader.stages.parts.shuffle_order import Evictions, Keys, Numbers
from loader.stages.parts.shuffle_pool import Pool
from loader.util import seeds


class _Buffer:
    def __init__(self, keys: Keys, start: Position) -> None:
        self._keys, self._start = keys, start
        self._saved_count = start["count"] if start else 0
        self._saved = keys.held_after(self._saved_count) if start else np.arange(0)
        self._count = int(self._saved[0]) if start else 0
        self._history = History(self._count, start and start["upstream"])
        self._evictions = Evictions(keys, self._saved_count)
        self._pool: Pool | None = None
        self._due = 0  # the count pushed out and not yet given

    def push(self, chunk: Chunk) -> None:
        first, block = self._count, chunk.block
        self._count += len(block)
        self._history.append(first, chunk.trail)
        self._pool = self._pool or Pool(self._keys.size)
        if first < self._saved_count:
            low, high = np.searchsorted(self._saved, (first, self._count))
            if low < high:
                self._pool.add(self._saved[low:high], block.take(self._saved[low:high] - first))
            if self._count < self._saved_count:
                return
            if seeds.digest(self._history.before(self._saved_count)) != self._start["check"]:
                raise replay_error()
            first, block = self._saved_count, block.slice(self._saved_count - first, len(block))
            if not block:
                return
        if self._start and self._start["drained"]:
            raise replay_error()

        self._pool.add(np.arange(first, self._count), block)
        self._due += max(0, self._count - max(first, self._keys.size))

    def pushed_out(self, *, final: bool = False) -> Iterator[Chunk]:
        if self._pool and self._due >= (1 if final else self._pool.round):
            due, self._due = self._evictions.take(self._due), 0
            first_count = self._count - len(due) + 1
            block, oldest = self._pool.remove(due), self._pool.oldest()
            # Before each of these left, the oldest was it or one that was there afterwards.
            anchors = cache(lambda: np.minimum.accumulate(np.append(oldest, due[:0:-1]))[::-1])
            counts = range(first_count, self._count + 1)
            yield from self._emit(block, due, counts, [0] * len(due), lambda i: anchors().item(i))
            self._history = self._history.since(self._count - 3 * self._keys.size - 1)

    def drain(self) -> Iterator[Chunk]:
        """What is left when the input has ended, in a fresh uniform order."""
        if self._count < self._saved_count:
            raise replay_error()
        if not self._pool:
            return
        held = self._keys.held_after(self._count)
        order = held[seeds.permutation(seeds.derive(self._keys.seed, "drain"), len(held))]
        step, oldest = max(self._pool.round, CHUNK_RECORDS), int(held[0])
        for done in range(self._start["drained"] if self._start else 0, len(order), step):
            numbers = order[done : done + step]
            drained = range(done + 1, done + len(numbers) + 1)
            block, counts = self._pool.remove(numbers), [self._count] * len(numbers)
            yield from self._emit(block, numbers, counts, drained, lambda i: oldest)

    def _emit(
        self,
        block: Block,
        numbers: Numbers,
        counts: Sequence[int],
        drained: Sequence[int],
        anchor: Callable[[int], int],
    ) -> Iterator[Chunk]:
        history = self._history
        before_anchor = lru_cache(maxsize=1)(history.before)

        def after(i: int) -> Position:
            return {
                "count": counts[i],
                "drained": drained[i],
                "upstream": before_anchor(anchor(i)),
                # Covers the versions of the shards that were opened after "upstream".
                "check": seeds.digest(history.before(counts[i])),
            }

        def origin(i: int) -> str:
            trail, index = history.find(numbers.item(i))
            return trail.origin(index)

        def progress(i: int) -> SourceProgress:
            trail, index = history.find(counts[i] - 1)
            return trail.progress(index)

        chunk = Chunk(block, Trail(after, origin, progress))
        for start in range(0, len(numbers), 2 * CHUNK_RECORDS):
            yield chunk.slice(start, start + 2 * CHUNK_RECORDS)


@dataclass(frozen=True)
class Shuffle(Transform):
    buffer_size: int
    seed: int
    max_input_shards: int

    setting_names = ("buffer_size", "seed", "max_buffer_input_shards")

    def signature(self) -> list[Any]:
        return ["shuffle", self.buffer_size, self.seed, self.max_input_shards]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        # Two shuffles with one seed must not apply the same permutation twice.
        depth = sum(isinstance(stage, Shuffle) for stage in self.upstream.lineage())
        buffer = _Buffer(Keys(context.seed(self.seed, "shuffle", depth), self.buffer_size), start)
        shards = ShardShuffle(self.seed, self.max_input_shards)
        above = replace(context, shard_shuffle=shards)
        failure = None
        try:
            async with self.inputs(above, start and start["upstream"]) as inputs:
                async for chunk in inputs:
                    buffer.push(chunk)
                    for output in buffer.pushed_out():
                        yield output
        except Exception as error:
            failure = error
        for output in buffer.pushed_out(final=True):
            yield output
        if failure is not None:
            raise failure  # without draining: a resume continues in the undisturbed order
        for output in buffer.drain():
            yield output
            await asyncio.sleep(0)
