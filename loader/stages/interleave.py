"""`Stream.interleave`: the ring of `read`, over streams that a function makes from records.

A resume reads the input again from the record whose stream is the oldest in the ring.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from typing import Any, Self

from loader.errors import StateError
from loader.plan import Context, Stage, Traits, Transform, source_of
from loader.plan.stage import description
from loader.records import Chunk, Chunks, Position, SourceProgress, Trail, Wrapped
from loader.resume.replay import Replay, Replayed, Span
from loader.stages.parts.calls import Call
from loader.stages.parts.ring import NoMoreInputs, Ring, RingOptions
from loader.util import seeds
from loader.util.read_ahead import ReadAhead


class _Named(Wrapped, frozen=True):
    name: str

    def after(self, i: int) -> Position:
        return [self.name, self.inner.after(i)]


class _Interleaved(Replayed, frozen=True):
    ring: Trail
    newest: int | None  # Out of order there is no resume, so only this input is remembered.
    cycle_length: int

    def span(self, i: int) -> Span:
        if self.newest is not None:
            return Span(self.newest, self.newest + 1, self.newest, {})
        ring = self.ring.after(i)
        return Span(oldest := min(_open_in(ring)), ring["next"], oldest, {"inner": ring})

    def find(self, i: int) -> tuple[Trail, int]:
        return self.ring, i

    def progress(self, i: int) -> SourceProgress:
        """A ring loses slots only once the input has ended."""
        has_shrunk = self.newest is None and len(self.ring.after(i)["ring"]) < self.cycle_length
        return super().progress(i).at_the_end() if has_shrunk else super().progress(i)


class _Inputs:
    """The records by number. Each opener waits here for its own."""

    def __init__(self, chunks: Callable[[Position], Chunks], start: Position) -> None:
        self._wanted = _open_in(start["inner"]) if start else []
        self._next = start["inner"]["next"] if start else 0
        self.replay = Replay(start, min(self._wanted, default=0), self._next)
        self.queue = ReadAhead(chunks(self.replay.anchor), max_records=0)
        self._records: dict[int, tuple[Any, Trail, int]] = {}
        self._lock = asyncio.Lock()

    async def _read_to(self, count: int) -> bool:
        async with self._lock:
            while self.replay.count < count and (chunk := await self.queue.get()):
                first = self.replay.add(chunk)
                for number, record in enumerate(chunk.rows(), first):
                    if number >= self._next or number in self._wanted:
                        self._records[number] = record, chunk.trail, number - first
        return self.replay.count >= count

    async def catch_up(self) -> None:
        if not await self._read_to(self._next):
            self.replay.end()

    async def take(self, number: int) -> tuple[Any, Trail, int]:
        """Return the record, and its place in its chunk's trail."""
        if number >= self.replay.count and not await self._read_to(number + 1):
            raise NoMoreInputs
        return self._records.pop(number)


def _open_in(ring: Position) -> list[int]:
    return [slot[0] for slot in ring["ring"] if slot]


@dataclass(frozen=True)
class Interleave(Transform):
    call: Call
    plan_of: Callable[[Any], Stage]
    options: RingOptions
    follows_the_default: bool

    label = "interleave"
    kind = "queue"
    traits = Traits(makes_streams=True)
    signed = ("interleave", "options.cycle_length", "options.block_length")

    @property
    def deterministic(self) -> bool:
        return self.options.deterministic

    def by_default(self, deterministic: bool) -> Self:
        if not self.follows_the_default:
            return self
        return replace(self, options=replace(self.options, deterministic=deterministic))

    async def _stream(
        self, inputs: _Inputs, context: Context, index: int, start: Position
    ) -> Chunks:
        record, trail, place = await inputs.take(index)
        try:
            made = self.call.function(record)
            plan = self.plan_of(await made if isawaitable(made) else made)
            if self.deterministic and not plan.is_deterministic():
                raise ValueError("for such a stream, pass deterministic=False to interleave too")
        except Exception as error:
            self.call.explain(error, trail, place, record)
            raise
        plan = await plan.listed_in(context)
        name = seeds.digest([description(plan), source_of(plan).shard_names()])
        if start and start[0] != name:
            raise StateError("interleave's function has made another pipeline, or of other files")
        async with aclosing(plan.run(context, start and start[1])) as chunks:
            async for chunk in chunks:
                yield Chunk(chunk.block, _Named(chunk.trail, name))

    async def chunks(self, context: Context, start: Position) -> Chunks:
        def open_stream(index: int, position: Position, _: object) -> Chunks:
            return self._stream(inputs, inner(index), index, position)

        streams = self.options.cycle_length + self.options.inputs_ahead
        inner = self.inner_contexts(context.one_of(streams, 1 / streams), "interleave: ")
        inputs = _Inputs(partial(self.upstream.run, self.feeding_streams(context)), start)
        replay = inputs.replay
        async with aclosing(inputs.queue):
            await inputs.catch_up()
            ring = Ring(sys.maxsize, open_stream, self.options, SourceProgress())
            async with aclosing(ring.chunks(start and start["inner"])) as chunks:
                async for chunk in chunks:
                    newest = None if self.deterministic else replay.count - 1
                    trail = _Interleaved(
                        replay.history, chunk.trail, newest, self.options.cycle_length
                    )
                    replay.forget_before(trail.span(0).oldest)
                    yield Chunk(chunk.block, trail)
