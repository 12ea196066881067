"""`flat_map`. A position is the input to call the function on again, and a count to drop."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

from loader.plan import Context, Stage, Traits, source_of
from loader.records import Chunk, Chunks, ListBlock, Position
from loader.records.collate import uncollate
from loader.resume.replay import Replay, Replayed, Span, replay_error
from loader.stages.parts.calling import Calling
from loader.stages.parts.calls import in_turn
from loader.stages.parts.pacing import Pacer
from loader.stages.parts.skipping import SkippableOrigin

_END = object()


class _Run(NamedTuple):
    """Consecutive outputs of one input."""

    first_row: int
    already_emitted: int
    input_number: int
    earlier_streams: int  # among the function's results; their count seeds the next
    skips_damage: bool  # the result is a stream whose source does


class _Flattened(Replayed, frozen=True):
    runs: list[_Run]

    def _run_of(self, i: int) -> _Run:
        return self.runs[bisect_right(self.runs, i, key=lambda run: run.first_row) - 1]

    def span(self, i: int) -> Span:
        run = self._run_of(i)
        own = {"emitted": run.already_emitted + i - run.first_row + 1}
        own |= {"streams": run.earlier_streams} if run.earlier_streams else {}
        return Span(run.input_number, run.input_number + 1, run.input_number, own)

    def origin(self, i: int) -> str:
        words = super().origin(i)
        return SkippableOrigin(words) if self._run_of(i).skips_damage else words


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
        chunk = Chunk(ListBlock(self.rows), _Flattened(self._replay.history, self.runs))
        self.rows, self.runs = [], []
        return chunk


@dataclass(frozen=True)
class FlatMap(Calling):
    # The plan and the epoch of a result that is a stream.
    plan_of: Callable[[Any], tuple[Stage, int] | None] | None = None

    signed = ("flat_map",)

    @property
    def label(self) -> str:
        return "unbatch" if self.call.function is uncollate else self.call.label

    @property
    def traits(self) -> Traits:
        return Traits(makes_streams=self.call.function is not uncollate)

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
    async with aclosing((await plan.listed_in(context)).run(context, None)) as chunks:
        async for chunk in chunks:
            for record in chunk.rows():
                yield record


def _iterate(result: Any, stack: AsyncExitStack) -> tuple[bool, Any]:
    """Tell whether a function's result must be awaited item by item, and iterate over it."""
    if isinstance(result, AsyncIterable):
        rows = aiter(result)
        if close := getattr(rows, "aclose", None):
            stack.push_async_callback(close)
        return True, rows
    return False, iter(uncollate(result) if isinstance(result, Mapping) else result)
