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
from typing import NamedTuple, TypeAlias

import numpy as np

from loader.errors import StateError
from loader.records.chunk import (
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
from loader.util import seeds, tasks
from loader.util.read_ahead import ReadAhead

INPUTS_AHEAD = 2
_LONGEST_STRETCH = 2 * CHUNK_RECORDS

# Opens input `index` at a position. The event is set once it has a place in the ring.
Opener: TypeAlias = Callable[[int, Position, asyncio.Event], Chunks]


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


class _Member:
    """An open input, and its chunks in hand: with two, a stretch need not end with each one."""

    def __init__(
        self, index: int, start: Position, queue: ReadAhead[Chunk], active: asyncio.Event
    ) -> None:
        self.index, self.queue, self.active = index, queue, active
        self.position: Callable[[], Position] = lambda: start
        self._chunks: list[Chunk] = []
        self._used = self.available = 0

    def hold(self, chunk: Chunk | None) -> None:
        if chunk:
            self._chunks.append(chunk)
            self.available += len(chunk)

    def poll(self) -> None:
        if not self._chunks:
            self.hold(self.queue.poll())
        if len(self._chunks) == 1 and self.queue.is_ready:
            self.hold(self.queue.poll())

    def slot(self) -> "_Slot":
        trail = self._chunks[0].trail if self._chunks else None
        if trail and len(self._chunks) > 1:
            trail = trail.then(len(self._chunks[0]), self._chunks[1].trail)
        return _Slot(self.index, self.position, trail, self._used)

    def take(self, count: int, parts: list[Block]) -> int:
        """Add the next records to `parts`, and return their share of the bytes."""
        nbytes = 0
        while count:
            chunk, start = self._chunks[0], self._used
            length = len(chunk)
            taken = min(count, length - start)
            parts.append(chunk.block.slice(start, start + taken))
            self.position = partial(chunk.trail.after, start + taken - 1)
            self._used, self.available = (start + taken) % length, self.available - taken
            nbytes, count = nbytes + chunk.nbytes * taken // length, count - taken
            if not self._used:
                del self._chunks[0]
        return nbytes


class _Slot(NamedTuple):
    """A member as it was when a stretch began."""

    input_index: int
    position: Callable[[], Position]
    trail: Trail | None
    used: int


class _Weave(NamedTuple):
    """The arithmetic of a stretch: `phase` records of the head's block are already out."""

    members: int
    block: int
    phase: int

    def length(self, available: list[int]) -> int:
        """How many records come before one that is not in hand."""
        stops = []
        for slot, count in enumerate(available):
            rounds, rest = divmod(count + (0 if slot else self.phase), self.block)
            stops.append((rounds * self.members + slot) * self.block + rest)
        return min(stops) - self.phase

    def counts(self, length: int) -> list[int]:
        """How many of the first `length` records each member gives."""
        rounds, rest = divmod(length + self.phase, self.members * self.block)
        counts = [
            rounds * self.block + min(max(rest - slot * self.block, 0), self.block)
            for slot in range(self.members)
        ]
        counts[0] -= self.phase
        return counts

    def order(self, counts: list[int]) -> Indices:
        """From the members' records, end to end, to their turns."""
        (slots, nth), length = _turns(self), sum(counts)
        order: Indices = np.array([*accumulate(counts, initial=0)])[slots[:length]] + nth[:length]
        return order

    def turned(self, length: int) -> tuple[int, int]:
        """The slot at the head after `length` records, and the phase then."""
        blocks, phase = divmod(length + self.phase, self.block)
        return blocks % self.members, phase


@lru_cache(maxsize=16)
def _turns(weave: _Weave) -> tuple[Indices, Indices]:
    """For each record of a stretch: its member, and how many that one has given before."""
    blocks, within = np.divmod(np.arange(_LONGEST_STRETCH) + weave.phase, weave.block)
    rounds, slots = np.divmod(blocks, weave.members)
    return slots, rounds * weave.block + within - (slots == 0) * weave.phase


class _Ring:
    def __init__(
        self,
        count: int,
        opener: Opener,
        options: RingOptions,
        start: Position,
        progress: SourceProgress,
    ) -> None:
        self._count, self._opener, self._options, self._progress = count, opener, options, progress
        self._calls = asyncio.Semaphore(options.parallel_calls)
        self._arrival = asyncio.Event()
        start = start or {
            "next": 0,
            "phase": 0,
            "finished": "",
            "ring": [None] * options.cycle_length,
        }
        self._next, self._phase, self._finished = start["next"], start["phase"], start["finished"]
        self._slots = deque(slot and self._open(*slot) for slot in start["ring"])
        self._waiting: deque[_Member] = deque()
        self._open_ahead()

    def _members(self) -> list[_Member]:
        return [member for member in self._slots if member]

    def _open(self, index: int, start: Position) -> _Member:
        active = asyncio.Event()
        queue = ReadAhead(
            self._limited(self._opener(index, start, active), active),
            self._options.records_ahead,
            self._options.bytes_ahead,
            weigh=lambda chunk: chunk.nbytes,
            arrival=self._arrival,
        )
        return _Member(index, start, queue, active)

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
            member.active.set()

    def _fill_vacancy(self) -> None:
        if self._next < self._count:
            self._slots[0] = self._waiting.popleft()
            self._next += 1
        else:
            self._slots.popleft()

    async def _refill_head(self, head: _Member) -> None:
        try:
            head.hold(await head.queue.get())
        except NoMoreInputs:
            self._count = self._next = min(self._count, head.index)
            self._slots.popleft()
            return
        if not head.available:
            # Keeps the versions of finished shards in the position, at a fixed size.
            self._finished = seeds.digest([self._finished, head.position()])
            self._slots[0], self._phase = None, 0
            self._slots.rotate(-1)
            self._open_ahead()

    def _poll(self) -> None:
        for member in self._slots:
            if member:
                member.poll()

    async def _check_resumed(self) -> None:
        """Refuse a changed input before any record of another has been handed out."""
        self._poll()
        for member in self._members():
            while not (member.available or member.queue.exhausted):
                await self._next_arrival()
            if not member.available and isinstance(member.queue.error, StateError):
                raise member.queue.error

    async def _next_arrival(self) -> None:
        self._arrival.clear()
        await self._arrival.wait()
        self._poll()

    async def in_order(self) -> Chunks:
        await self._check_resumed()
        while self._slots:
            head = self._slots[0]
            if head is None:
                self._fill_vacancy()
            elif not head.available:
                await self._refill_head(head)
            else:
                self._poll()
                yield self._stretch(list(self._slots))

    async def as_ready(self) -> Chunks:
        while self._slots:
            self._poll()
            for _ in range(len(self._slots)):
                head = self._slots[0]
                if head is None:
                    self._fill_vacancy()
                elif not head.available and head.queue.exhausted:
                    await self._refill_head(head)
                else:
                    self._slots.rotate(-1)
            self._poll()
            if ready := [member for member in self._slots if member and member.available]:
                self._phase = 0
                yield self._stretch(list(ready))
            elif self._slots and all(slot and not slot.queue.exhausted for slot in self._slots):
                await self._next_arrival()

    def _stretch(self, members: list[_Member | None]) -> Chunk:
        weave = _Weave(len(members), self._options.block_length, self._phase)
        length = weave.length([member.available if member else 0 for member in members])
        length = min(length, _LONGEST_STRETCH)
        if head_member := members[0]:
            self._options.on_fill(head_member.queue.fill)
        slots = [member.slot() if member else None for member in members]
        trail = _trail(
            weave, slots, {"next": self._next, "finished": self._finished}, self._progress
        )
        parts: list[Block] = []
        counts = weave.counts(length)
        for member, count in zip(members, counts, strict=True):
            if member and count:
                self._options.on_consumed(member.take(count, parts))
        block = concat(parts)
        if len(members) > 1 and len(parts) > 1:
            block = block.permuted(weave.order(counts))
        head, self._phase = weave.turned(length)
        self._slots.rotate(-head)
        return Chunk(block, trail)

    async def aclose(self) -> None:
        await tasks.cancel([member.queue.task for member in [*self._members(), *self._waiting]])


def _trail(
    weave: _Weave,
    slots: list[_Slot | None],
    counts_so_far: dict[str, Position],
    base: SourceProgress,
) -> Trail:
    def position_of(slot: _Slot, count: int) -> Position:
        given = slot.trail.after(slot.used + count - 1) if slot.trail and count else slot.position()
        return [slot.input_index, given]

    def after(i: int) -> Position:
        pairs = zip(slots, weave.counts(i + 1), strict=True)
        ring = [slot and position_of(slot, count) for slot, count in pairs]
        head, phase = weave.turned(i + 1)
        return {**counts_so_far, "phase": phase, "ring": ring[head:] + ring[:head]}

    def origin(i: int) -> str:
        number, _ = weave.turned(i)
        slot = slots[number]
        assert slot and slot.trail
        return slot.trail.origin(slot.used + weave.counts(i)[number])

    progress = SourceProgress(
        base.pass_number, base.order, counts_so_far["next"], len(slots) - slots.count(None)
    )
    return Trail(after, origin, lambda i: progress)


async def in_a_ring(
    count: int,
    opener: Opener,
    options: RingOptions,
    start: Position,
    progress: SourceProgress = SourceProgress(),  # noqa: B008 (a tuple)
) -> Chunks:
    """The records of inputs 0 to `count` - 1. Fewer inputs give the same order while they last."""
    async with (
        aclosing(_Ring(count, opener, options, start, progress)) as ring,
        aclosing(ring.in_order() if options.deterministic else ring.as_ready()) as chunks,
    ):
        async for chunk in chunks:
            yield chunk
