"""`batch_by_key`: records wait by key, until they fill a batch or the oldest is a buffer old.

A position is a replay from the oldest record that waits, with a bit for each input since then,
which tells whether it still waits.
"""

import base64
import reprlib
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from loader.plan import Context, Stage, Traits, Transform
from loader.records import Block, Chunk, Chunks, ListBlock, Position, concat
from loader.resume.replay import Replay, Replayed, Span, replay_error
from loader.stages.parts.collation import Collation
from loader.stages.parts.measuring import Measure
from loader.util import arguments

_CHUNK_BATCHES = 64


class _Grouped(Replayed, frozen=True):
    groups: list[list[int]]  # the numbers of each batch's records
    counts: list[int]  # of inputs, when each batch left
    first: int
    waiting: bytes  # a flag for each input from `first` on, once all these batches have left

    def span(self, i: int) -> Span:
        flags, stop = np.frombuffer(self.waiting, bool).copy(), self.counts[i]
        flags[[number - self.first for group in self.groups[i + 1 :] for number in group]] = True
        flags = flags[: stop - self.first]
        flags = flags[flags.argmax() if flags.any() else -1 :]  # A replay has at least one input.
        bits = base64.b64encode(np.packbits(flags).tobytes()).decode()
        own = {"count": len(flags), "waiting": bits}
        return Span(stop - len(flags), stop, self.groups[i][-1], own)

    def origin(self, i: int) -> str:
        return f"the batch that ends at {super().origin(i)}"


class _Buffer:
    def __init__(self, size: int, buffer_size: int, start: Position) -> None:
        self._size, self._buffer_size = size, buffer_size
        self._saved_count: int = start["count"] if start else 0
        self.replay = Replay(start, 0, self._saved_count)
        bits = np.frombuffer(base64.b64decode(start["waiting"] if start else ""), np.uint8)
        self._saved = np.unpackbits(bits)
        self._groups: dict[Hashable, list[int]] = {}
        self._keys: dict[int, Hashable] = {}  # of the groups, by their oldest record
        self._blocks: list[Block] = []
        self._block_starts: list[int] = []
        self._first, self._waiting = 0, bytearray()  # as in the trail
        self._due: list[tuple[list[int], int]] = []

    @property
    def _count(self) -> int:
        return self._first + len(self._waiting)

    def push(self, block: Block, keys: list[Hashable]) -> Iterator[Chunk]:
        self._blocks.append(block)
        self._block_starts.append(self._count)
        for number, key in enumerate(keys, self._count):
            waits = number >= self._saved_count or bool(self._saved[number])
            self._waiting.append(waits)
            if waits:
                group = self._groups.setdefault(key, [])
                group.append(number)
                if len(group) == 1:
                    self._keys[number] = key
                if len(group) == self._size:
                    if number < self._saved_count:  # It would not have waited with this key.
                        raise replay_error()
                    self._release(group[0])
            if (expired := number + 1 - self._buffer_size) in self._keys:
                self._release(expired)
            if len(self._due) >= _CHUNK_BATCHES:
                yield self._released()
        if self._due:
            yield self._released()
        self._forget()

    def drain(self) -> Iterator[Chunk]:
        self.replay.end()
        for oldest in list(self._keys):
            self._release(oldest)
            if len(self._due) >= _CHUNK_BATCHES or not self._keys:
                yield self._released()

    def _release(self, oldest: int) -> None:
        group = self._groups.pop(self._keys.pop(oldest))
        for number in group:
            self._waiting[number - self._first] = False
        self._due.append((group, self._count))

    def _released(self) -> Chunk:
        groups, counts = map(list, zip(*self._due, strict=True))
        self._due = []
        trail = _Grouped(self.replay.history, groups, counts, self._first, bytes(self._waiting))
        return Chunk(ListBlock(list(map(self._records, groups))), trail)

    def _records(self, numbers: list[int]) -> Block:
        starts = self._block_starts
        runs = groupby(numbers, lambda number: bisect_right(starts, number) - 1)
        return concat([self._blocks[n].take(np.array(list(run)) - starts[n]) for n, run in runs])

    def _forget(self) -> None:
        """Let go of what came before the oldest record that waits, or else before the newest."""
        done = self._waiting.find(True) if self._keys else max(0, len(self._waiting) - 1)
        del self._waiting[:done]
        self._first += done
        self.replay.forget_before(self._first)
        blocks = bisect_right(self._block_starts, self._first) - 1
        del self._blocks[:blocks], self._block_starts[:blocks]


def _checked(key: Any) -> Any:
    """Refuse a key that equals no other, as its records would all leave alone."""
    if isinstance(key, tuple):
        return tuple(map(_checked, key))
    # A tensor has a hash, but it is not of its values.
    if not isinstance(key, Hashable) or getattr(key, "__dlpack__", None) is not None:
        found = f"{type(key).__name__} {reprlib.repr(key)}"
        raise TypeError(f"a key must be hashable by its value, as a tuple is, not the {found}")
    if key != key:
        raise ValueError(f"a key must equal itself, which {key} does not; NaN cannot be a key")
    return key


@dataclass(frozen=True)
class BatchByKey(Transform):
    key: Measure
    size: int
    buffer_size: int
    collation: Collation

    label = "batch_by_key"
    traits = Traits(keeps_order=False, lets_shards_shuffle=False, gives_batches=True)
    signed = ("batch_by_key", "key.field", "size", "buffer_size")

    @classmethod
    def of(
        cls,
        upstream: Stage,
        key: str | Callable[[Any], Any],
        size: int,
        buffer_size: int,
        pad: Any,
        collate: Callable[[list[Any]], Any] | None,
    ) -> "BatchByKey":
        return cls(
            upstream,
            Measure.of(cls.label, "key", key),
            arguments.integer("size", size),
            arguments.integer("buffer_size", buffer_size),
            Collation.of(collate, pad),
        )

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.collation.batches(self, context, self._groups(context, start))

    async def _groups(self, context: Context, start: Position) -> Chunks:
        buffer = _Buffer(self.size, self.buffer_size, start)
        async with self.inputs(context, buffer.replay.anchor) as inputs:
            async for chunk in inputs:
                buffer.replay.add(chunk)
                keys, failure = await self.key.values(self, context, chunk, _checked)
                for groups in buffer.push(chunk.block, keys):
                    yield groups
                if failure is not None:
                    raise failure  # without draining, which the undisturbed run would not do here
        for groups in buffer.drain():
            yield groups
