"""Interleaving several inputs in tf.data's order, many records at a time.

The inputs sit in a ring. The one at the head gives `block_length` records and moves to the
back. One that turns out to be empty leaves a vacancy, which the next input fills when it
comes to the head. As long as every member has records in hand the order is plain arithmetic,
so a whole stretch is woven with one `take`.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loader.records import (
    CHUNK_RECORDS,
    Block,
    Chunk,
    Chunks,
    Indices,
    Position,
    SourceProgress,
    Trail,
    concat,
)
from loader.stages.parts.cues import Cues
from loader.stages.parts.inputs import Input, check_resumed
from loader.util import seeds, tasks
from loader.util.read_ahead import ReadAhead

INPUTS_AHEAD = 2
_LONGEST_STRETCH = 4 * CHUNK_RECORDS

# It opens the input with this index at a position.
Opener: TypeAlias = Callable[[int, Position, Cues], Chunks]


class NoMoreInputs(Exception):
    """Raised by an opener that has found the end of inputs of unknown count."""


@dataclass(frozen=True)
class RingOptions:
    cycle_length: int
    block_length: int
    deterministic: bool
    parallel_calls: int
    inputs_ahead: int
    records_ahead: float  # for each input, like `bytes_ahead`
    bytes_ahead: float = math.inf
    on_consumed: Callable[[int], None] = lambda nbytes: None
    on_fill: Callable[[float], None] = lambda fill: None  # of the queue of the input at the head


class _Member(Input):
    def __init__(self, index: int, start: Position, queue: ReadAhead[Chunk], cues: Cues) -> None:
        super().__init__(queue, start)
        self.index, self.cues = index, cues


class _Weave(NamedTuple):
    """The arithmetic of a stretch: `phase` records of the head's block are already out."""

    members: int
    block: int
    phase: int

    def length(self, available: list[int]) -> int:
        """Count the records that come before one that is not in hand."""
        stops = []
        for slot, count in enumerate(available):
            rounds, rest = divmod(count + (0 if slot else self.phase), self.block)
            stops.append((rounds * self.members + slot) * self.block + rest)
        return min(stops) - self.phase

    def counts(self, length: int) -> list[int]:
        """Count what each member gives of the first `length` records."""
        rounds, rest = divmod(length + self.phase, self.members * self.block)
        counts = [
            rounds * self.block + min(max(rest - slot * self.block, 0), self.block)
            for slot in range(self.members)
        ]
        counts[0] -= self.phase
        return counts

    def order(self, counts: list[int]) -> Indices:
        """Map the turns to the members' records, laid end to end."""
        (slots, nth), length = _turns(self), sum(counts)
        order: Indices = np.array([*accumulate(counts, initial=0)])[slots[:length]] + nth[:length]
        return order

    def turned(self, length: int) -> tuple[int, int]:
        """Return the slot at the head after `length` records, and the phase then."""
        blocks, phase = divmod(length + self.phase, self.block)
        return blocks % self.members, phase


@lru_cache(maxsize=16)
def _turns(weave: _Weave) -> tuple[Indices, Indices]:
    """Return the member of each record of a stretch, and how many that one has given before."""
    blocks, within = np.divmod(np.arange(_LONGEST_STRETCH) + weave.phase, weave.block)
    rounds, slots = np.divmod(blocks, weave.members)
    return slots, rounds * weave.block + within - (slots == 0) * weave.phase


class _Woven(Trail, frozen=True):
    weave: _Weave
    slots: list[Any]  # None, or a member's index, history and count drawn as the stretch began
    finished: str
    source: SourceProgress

    def after(self, i: int) -> Position:
        pairs = zip(self.slots, self.weave.counts(i + 1), strict=True)
        ring = [slot and [slot[0], slot[1].after(slot[2] + count - 1)] for slot, count in pairs]
        head, phase = self.weave.turned(i + 1)
        so_far = {"next": self.source.opened, "finished": self.finished}
        return {**so_far, "phase": phase, "ring": ring[head:] + ring[:head]}

    def find(self, i: int) -> tuple[Trail, int]:
        number, _ = self.weave.turned(i)
        _, history, drawn = self.slots[number]
        return history, drawn + self.weave.counts(i)[number]

    def progress(self, i: int) -> SourceProgress:
        return self.source


class Ring:
    """Inputs 0 to `count` - 1. Fewer inputs give the same order for as long as they last."""

    def __init__(
        self, count: int, opener: Opener, options: RingOptions, progress: SourceProgress
    ) -> None:
        self._count, self._opener, self._options, self._progress = count, opener, options, progress
        self._calls = asyncio.Semaphore(options.parallel_calls)
        self._arrival = asyncio.Event()
        self._next, self._phase, self._finished = 0, 0, ""
        self._slots: deque[_Member | None] = deque([None] * options.cycle_length)
        self._waiting: deque[_Member] = deque()

    async def chunks(self, start: Position) -> Chunks:
        if start:
            self._next, self._phase = start["next"], start["phase"]
            self._finished = start["finished"]
            self._slots = deque(slot and self._open(*slot) for slot in start["ring"])
        step = self._in_order if self._options.deterministic else self._as_ready
        try:
            self._open_ahead()
            await check_resumed(self._members())
            while self._slots:
                if members := await step():
                    chunk, nbytes = self._stretch(members)
                    yield chunk
                    self._options.on_consumed(nbytes)  # Only now is it known that more is wanted.
        finally:
            running = [member.queue.task for member in [*self._members(), *self._waiting]]
            self._slots, self._waiting = deque(), deque()  # Their cues lead back to the ring.
            await tasks.cancel(running)

    def _members(self) -> list[_Member]:
        return [member for member in self._slots if member]

    def _open(self, index: int, start: Position) -> _Member:
        cues = Cues(make_way=partial(self._make_way, index))
        queue = ReadAhead(
            self._limited(self._opener(index, start, cues), cues.active),
            self._options.records_ahead,
            self._options.bytes_ahead,
            weigh=lambda chunk: chunk.nbytes,
            arrival=self._arrival,
        )
        return _Member(index, start, queue, cues)

    def _make_way(self, index: int) -> None:
        """An input that is only due takes no permit, so there must be enough of those for all."""
        options, is_active = self._options, index < self._next
        if is_active and options.parallel_calls >= options.cycle_length + options.inputs_ahead:
            for member in self._waiting:
                if member.index == index + options.cycle_length:
                    member.cues.due.set()

    async def _limited(self, chunks: Chunks, active: asyncio.Event) -> Chunks:
        """Inputs opened ahead take no permit: a slow one must not keep the ring waiting."""
        async with aclosing(chunks):
            while True:
                if active.is_set():
                    async with self._calls:
                        chunk = await anext(chunks, None)
                else:
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                yield chunk

    def _open_ahead(self) -> None:
        vacancies = self._slots.count(None)
        stop = min(self._count, self._next + vacancies + self._options.inputs_ahead)
        for index in range(self._next + len(self._waiting), stop):
            self._waiting.append(self._open(index, None))
        for member in [*self._members(), *list(self._waiting)[:vacancies]]:
            member.cues.activate()

    def _fill_vacancy(self) -> None:
        if self._next < self._count:
            self._slots[0] = self._waiting.popleft()
            self._next += 1
        else:
            self._slots.popleft()

    async def _refill_head(self, head: _Member) -> None:
        try:
            if not await head.has_more():
                # This keeps the versions of finished shards in the position, at a fixed size.
                self._finished = seeds.digest([self._finished, head.history.after(head.drawn - 1)])
                self._slots[0], self._phase = None, 0
                self._slots.rotate(-1)
                self._open_ahead()
        except NoMoreInputs:
            self._count = self._next = min(self._count, head.index)
            self._slots.popleft()

    def _poll(self) -> None:
        for member in self._members():
            member.poll()

    async def _in_order(self) -> list[_Member | None]:
        """Return the members of the next stretch, or else take a step towards it."""
        if not (head := self._slots[0]):
            self._fill_vacancy()
        elif not head.available:
            await self._refill_head(head)
        else:
            self._poll()
            return list(self._slots)
        return []

    async def _as_ready(self) -> list[_Member | None]:
        self._poll()
        for _ in range(len(self._slots)):
            if not (head := self._slots[0]):
                self._fill_vacancy()
            elif not head.available and head.queue.exhausted:
                await self._refill_head(head)
            else:
                self._slots.rotate(-1)
        self._poll()
        self._phase, ready = 0, [slot for slot in self._slots if slot and slot.available]
        if not ready and self._slots and all(s and not s.queue.exhausted for s in self._slots):
            self._arrival.clear()
            await self._arrival.wait()
        return list(ready)

    def _stretch(self, members: list[_Member | None]) -> tuple[Chunk, int]:
        weave = _Weave(len(members), self._options.block_length, self._phase)
        length = weave.length([member.available if member else 0 for member in members])
        length = min(length, _LONGEST_STRETCH)
        if head_member := members[0]:
            self._options.on_fill(head_member.queue.fill)
        slots = [member and (member.index, member.history, member.drawn) for member in members]
        progress = self._progress._replace(opened=self._next, active=len(slots) - slots.count(None))
        trail = _Woven(weave, slots, self._finished, progress)
        parts: list[Block] = []
        counts, nbytes = weave.counts(length), 0
        for member, count in zip(members, counts, strict=True):
            if member and count:
                nbytes += member.take(count, parts)
        block = concat(parts)
        if len(members) > 1 and len(parts) > 1:
            block = block.permuted(weave.order(counts))
        head, self._phase = weave.turned(length)
        self._slots.rotate(-head)
        return Chunk(block, trail), nbytes
