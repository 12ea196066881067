"""`flat_map`. A position is the input to call the function on again, and a count to drop."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

from loader.plan.context import Context
from loader.plan.stage import Stage, source_of
from loader.plan.traits import Traits
from loader.records.chunk import Chunk, Chunks, ListBlock, Position
from loader.records.collate import uncollate
from loader.resume.replay import Replay, Span, replay_error
from loader.stages.parts.calling import Calling
from loader.stages.parts.calls import in_turn
from loader.stages.parts.pacing import Pacer
from loader.stages.parts.skip_damaged import SkippableOrigin

_END = object()


class _Run(NamedTuple):
    """Consecutive outputs of one input."""

    first_row: int
    already_emitted: int
    input_number: int
    earlier_streams: int  # among the function's results; their count seeds the next
    skips_damage: bool  # the result is a stream whose source does


class _Output:
    """The chunk being filled."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._pacer = replay, Pacer()
        self.rows: list[Any] = []
        self.runs: list[_Run] = []
        self.restart()

    def restart(self) -> None:
        self._size, self._deadline = self._pacer.next_slice()

    def add(self, row: Any) -> bool:
        """Return whether the chunk is due."""
        self.rows.append(row)
        return len(self.rows) >= self._size or perf_counter() > self._deadline

    def flush(self) -> Chunk:
        rows, runs, origins = self.rows, self.runs, self._replay.origins()
        self.rows, self.runs = [], []

        def run_of(row: int) -> _Run:
            return runs[bisect_right(runs, row, key=lambda run: run.first_row) - 1]

        def span(row: int) -> Span:
            run = run_of(row)
            own = {"emitted": run.already_emitted + row - run.first_row + 1}
            own |= {"streams": run.earlier_streams} if run.earlier_streams else {}
            return Span(run.input_number, run.input_number + 1, own)

        def origin(row: int) -> str:
            words = origins((run := run_of(row)).input_number)
            return SkippableOrigin(words) if run.skips_damage else words

        return Chunk(ListBlock(rows), self._replay.trail(span, origin))


@dataclass(frozen=True)
class FlatMap(Calling):
    # The plan and the epoch of a result that is a stream.
    plan_of: Callable[[Any], tuple[Stage, int] | None] | None = None

    @property
    def label(self) -> str:
        return "unbatch" if self.call.function is uncollate else self.call.label

    @property
    def traits(self) -> Traits:
        return Traits(makes_streams=self.call.function is not uncollate)

    def signature(self) -> list[Any]:
        return ["flat_map"]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        replay = Replay(start)
        output = _Output(replay)
        dropped, streams = (start["emitted"], start.get("streams", 0)) if start else (0, 0)
        inner = self.inner_contexts(context, "flat_map: ")
        above = self.feeding_streams(context) if self.traits.makes_streams else context
        async with (
            self.inputs(above, replay.anchor) as inputs,
            aclosing(in_turn(self.call, inputs)) as stretches,
        ):
            async for chunk, results in stretches:
                first = replay.add(chunk)
                replay.forget_before(first)
                output.restart()
                for index, result in enumerate(results):
                    found = self.plan_of and self.plan_of(result)
                    skips = bool(found and source_of(found[0]).skips_damage)
                    run = _Run(len(output.rows), dropped, first + index, streams, skips)
                    output.runs.append(run)
                    if found and not context.shares_seeds:
                        result, streams = _records(*found, inner(streams)), streams + 1
                    emitted = 0
                    try:
                        async with AsyncExitStack() as stack:
                            waits, rows = _iterate(result, stack)
                            while (
                                row := await anext(rows, _END) if waits else next(rows, _END)
                            ) is not _END:
                                emitted += 1
                                if emitted > dropped and output.add(row):
                                    yield output.flush()
                                    await asyncio.sleep(0)
                                    output.restart()
                                    output.runs.append(
                                        run._replace(first_row=0, already_emitted=emitted)
                                    )
                    except Exception as error:
                        self.call.explain(error, chunk.trail, index)
                        if output.rows:
                            yield output.flush()
                        raise
                    if emitted < dropped:
                        raise replay_error()
                    dropped = 0
                if flushed := output.flush():
                    yield flushed
        replay.end()


async def _records(plan: Stage, epoch: int, context: Context) -> AsyncGenerator[Any, None]:
    context = replace(context, epoch=context.epoch + epoch)
    async with aclosing((await plan.listed()).run(context, None)) as chunks:
        async for chunk in chunks:
            for record in chunk.block.rows():
                yield record


def _iterate(result: Any, stack: AsyncExitStack) -> tuple[bool, Any]:
    """Whether a function's result must be awaited item by item, and an iterator over it."""
    if isinstance(result, AsyncIterable):
        rows = aiter(result)
        if close := getattr(rows, "aclose", None):
            stack.push_async_callback(close)
        return True, rows
    return False, iter(uncollate(result) if isinstance(result, Mapping) else result)
