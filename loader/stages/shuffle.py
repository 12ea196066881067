"""`shuffle`: a buffer whose contents follow from the count of inputs alone.

A resume works out that set, reads again from its oldest member, and keeps only its members.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from loader.plan import Context, Traits, Transform, source_of
from loader.plan.context import ShardShuffle
from loader.records import CHUNK_RECORDS, Chunk, Chunks, Position
from loader.resume.replay import Replay, Replayed, Span, replay_error
from loader.stages.parts.shuffle_order import Evictions, Keys, Numbers
from loader.stages.parts.shuffle_pool import ShufflePool
from loader.util import seeds

_LONGEST_CHUNK = 4 * CHUNK_RECORDS


class _Evicted(Replayed, frozen=True):
    numbers: Numbers
    oldest: int  # in the buffer, once all of these have left
    count: int  # of inputs, when the first left

    def span(self, i: int) -> Span:
        oldest, count = int(self.numbers[i + 1 :].min(initial=self.oldest)), self.count + i
        return Span(oldest, count, self.numbers.item(i), {"count": count, "drained": 0})


class _Drained(_Evicted, frozen=True):
    before: int

    def span(self, i: int) -> Span:
        own = {"count": self.count, "drained": self.before + i + 1}
        return Span(self.oldest, self.count, self.numbers.item(i), own)


class _Buffer:
    def __init__(self, keys: Keys, start: Position, pool: ShufflePool) -> None:
        self._keys = keys
        self._saved_count: int = start["count"] if start else 0
        self._drained: int = start["drained"] if start else 0
        self._saved = keys.held_after(self._saved_count) if start else np.arange(1)
        self.replay = Replay(start, int(self._saved[0]), self._saved_count)
        self._evictions = Evictions(keys, self._saved_count)
        self._pool = pool
        self._due = 0  # the count pushed out and not yet given

    def push(self, chunk: Chunk) -> None:
        first, count, block = self.replay.add(chunk), self.replay.count, chunk.block
        if first < self._saved_count:
            low, high = np.searchsorted(self._saved, (first, count))
            if low < high:
                self._pool.add(self._saved[low:high], block.take(self._saved[low:high] - first))
            if count <= self._saved_count:
                return
            first, block = self._saved_count, block.slice(self._saved_count - first, len(block))
        if self._drained:  # the input had ended before this
            raise replay_error()
        self._pool.add(np.arange(first, count), block)
        self._due += max(0, count - max(first, self._keys.size))

    def pushed_out(self, *, final: bool = False) -> Iterator[Chunk]:
        if self._due >= (1 if final else self._pool.round):
            due, self._due = self._evictions.take(self._due), 0
            block, oldest = self._pool.remove(due), self._pool.oldest()
            trail = _Evicted(self.replay.history, due, oldest, self.replay.count - len(due) + 1)
            self.replay.forget_before(oldest)
            yield from _in_slices(Chunk(block, trail))

    def drain(self) -> Iterator[Chunk]:
        """Give what is left when the input has ended, in a fresh uniform order."""
        self.replay.end()
        if not (count := self.replay.count):
            return
        held = self._keys.held_after(count)
        order = held[seeds.permutation(seeds.derive(self._keys.seed, "drain"), len(held))]
        step = max(self._pool.round, CHUNK_RECORDS)
        for done in range(self._drained, len(order), step):
            numbers = order[done : done + step]
            trail = _Drained(self.replay.history, numbers, held.item(0), count, done)
            yield from _in_slices(Chunk(self._pool.remove(numbers), trail))


def _in_slices(chunk: Chunk) -> Iterator[Chunk]:
    for start in range(0, len(chunk), _LONGEST_CHUNK):
        yield chunk.slice(start, start + _LONGEST_CHUNK)


@dataclass(frozen=True)
class Shuffle(Transform):
    buffer_size: int
    seed: int
    max_buffer_input_shards: int

    traits = Traits(keeps_order=False, keeps_columns=True, has_seed=True, shuffles=True)
    signed = ("shuffle", "buffer_size", "seed", "max_buffer_input_shards")

    def count_for(self, inputs: float) -> float:
        return inputs

    async def chunks(self, context: Context, start: Position) -> Chunks:
        # Two shuffles with one seed must not apply the same permutation twice.
        depth = sum(stage.traits.shuffles for stage in self.upstream.lineage())
        keys = Keys(context.seed(self.seed, "shuffle", depth), self.buffer_size)
        pool = ShufflePool(keys.size, context.partitions, source_of(self).byte_budget(context))
        buffer = _Buffer(keys, start, pool)
        shards = ShardShuffle(self.seed, self.max_buffer_input_shards)
        above = replace(context, shard_shuffle=shards)
        failure = None
        try:
            async with self.inputs(above, buffer.replay.anchor) as inputs:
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
