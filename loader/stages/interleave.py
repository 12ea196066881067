"""`Stream.interleave`: the ring of `read`, over streams that a function makes from records.

A resume reads the input again from the record whose stream is the oldest in the ring.
"""

import asyncio
import sys
from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass, replace
from inspect import isawaitable
from typing import Any, Self

from loader.errors import StateError
from loader.plan.stage import Context, Stage, Transform, description, replay_error, source_of
from loader.records.chunk import Chunk, Chunks, Position, SourceProgress, Trail
from loader.resume.history import History
from loader.stages.parts.calls import Call
from loader.stages.parts.ring import NoMoreInputs, RingOptions, in_a_ring
from loader.util import seeds
from loader.util.read_ahead import ReadAhead


class _Inputs:
    """The records by number. Each opener waits here for its own."""

    def __init__(self, chunks: Chunks, start: Position) -> None:
        self._count = _oldest(start["inner"]) if start else 0
        self._start = start
        self._wanted: Collection[int] = _open_in(start["inner"]) if start else ()
        self._next = start["inner"]["next"] if start else 0
        self.queue = ReadAhead(chunks, max_records=0)
        self.history = History(self._count, start and start["upstream"])
        self._records: dict[int, Any] = {}
        self._turn = asyncio.Lock()

    async def _read_to(self, count: int) -> bool:
        async with self._turn:
            while self._count < count and (chunk := await self.queue.get()):
                self.history.append(self._count, chunk.trail)
                for number, record in enumerate(chunk.block.rows(), self._count):
                    if number >= self._next or number in self._wanted:
                        self._records[number] = record
                self._count += len(chunk)
        return self._count >= count

    async def check_replay(self) -> None:
        if self._start and not (
            await self._read_to(self._next)
            and seeds.digest(self.history.before(self._next)) == self._start["check"]
        ):
            raise replay_error()

    async def take(self, number: int) -> Any:
        if number >= self._count and not await self._read_to(number + 1):
            raise NoMoreInputs
        return self._records.pop(number)


def _open_in(ring: Position) -> list[int]:
    return [slot[0] for slot in ring["ring"] if slot]


def _oldest(ring: Position) -> int:
    return min(_open_in(ring))


@dataclass(frozen=True)
class Interleave(Transform):
    call: Call
    plan_of: Callable[[Any], Stage]
    options: RingOptions
    follows_the_default: bool

    label = "interleave"
    kind = "queue"
    makes_streams = True
    setting_names = ("cycle_length", "block_length")

    @property
    def deterministic(self) -> bool:
        return self.options.deterministic

    def by_default(self, deterministic: bool) -> Self:
        if not self.follows_the_default:
            return self
        return replace(self, options=replace(self.options, deterministic=deterministic))

    def signature(self) -> list[Any]:
        return ["interleave", self.options.cycle_length, self.options.block_length]

    async def _stream(
        self, inputs: _Inputs, context: Context, index: int, start: Position
    ) -> Chunks:
        record = await inputs.take(index)
        try:
            made = self.call.function(record)
            plan = self.plan_of(await made if isawaitable(made) else made)
            if self.deterministic and not plan.is_deterministic():
                raise ValueError("for such a stream, pass deterministic=False to interleave too")
        except Exception as error:
            self.call.explain(error, *inputs.history.find(index), record)
            raise
        plan = await plan.listed()
        name = seeds.digest([description(plan), source_of(plan).shard_names()])
        if start and start[0] != name:
            raise StateError("interleave's function has made another pipeline, or of other files")
        async with aclosing(plan.run(context, start and start[1])) as chunks:
            async for chunk in chunks:
                yield Chunk(chunk.block, _named(chunk.trail, name))

    async def chunks(self, context: Context, start: Position) -> Chunks:
        def open_stream(index: int, position: Position, _: object) -> Chunks:
            return self._stream(inputs, inner(index), index, position)

        inner = self.inner_contexts(context, "interleave: ")
        above = self.upstream.run(self.feeding_streams(context), start and start["upstream"])
        inputs = _Inputs(above, start)
        async with aclosing(inputs.queue):
            await inputs.check_replay()
            ring = in_a_ring(sys.maxsize, open_stream, self.options, start and start["inner"])
            async with aclosing(ring):
                async for chunk in ring:
                    yield Chunk(chunk.block, _anchored(chunk.trail, inputs.history))
                    if self.deterministic:
                        inputs.history = inputs.history.since(_oldest(chunk.trail.after(0)) - 1)


def _named(trail: Trail, name: str) -> Trail:
    return Trail(lambda i: [name, trail.after(i)], trail.origin)


def _anchored(trail: Trail, history: History) -> Trail:
    def after(i: int) -> Position:
        ring = trail.after(i)
        check = seeds.digest(history.before(ring["next"]))
        return {"inner": ring, "upstream": history.before(_oldest(ring)), "check": check}

    def progress(i: int) -> SourceProgress:
        newest, index = history.find(trail.progress(i).opened - 1)
        return newest.progress(index)

    return Trail(after, trail.origin, progress)
