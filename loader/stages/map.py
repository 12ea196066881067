"""`map` and `filter`. Both pass their input's positions through."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.plan.stage import Context, Transform, source_of
from loader.records.chunk import Chunk, Chunks, ListBlock, Position
from loader.stages.parts.calls import Call, Results, in_turn
from loader.stages.parts.parallel_calls import in_parallel
from loader.stats.tally import Kind


@dataclass(frozen=True)
class Calling(Transform):
    """A stage that calls a function on each record."""

    call: Call

    @property
    def label(self) -> str:
        return self.call.label

    @property
    def kind(self) -> Kind:
        if self.call.parallelism:
            return "queue"
        return "function" if self.label.startswith(("map(", "decode")) else "stage"

    @property
    def may_get_data(self) -> bool:
        return any(stage.gives_data or stage.makes_streams for stage in self.upstream.all_stages())

    def results(self, context: Context, call: Call, inputs: Chunks) -> aclosing[Results]:
        if self.may_get_data:
            call = replace(call, gets_data=context.tally.has_read_data)
        if not call.parallelism:
            return aclosing(in_turn(call, inputs))
        budget = source_of(self).byte_budget // 2  # the source reads ahead in the other half
        return aclosing(in_parallel(call, inputs, self.meter(context), context.tally, budget))

    def mapped(self, context: Context, call: Call, inputs: Chunks) -> Chunks:
        return as_chunks(inputs, self.results(context, call, inputs))


async def as_chunks(inputs: Chunks, results: aclosing[Results]) -> Chunks:
    async with aclosing(inputs), results as stretches:
        async for chunk, values in stretches:
            yield Chunk(ListBlock(values), chunk.trail)


def merge_result(record: Any, result: Any) -> Any:
    if result is None:
        return record
    if not isinstance(record, Mapping) or not isinstance(result, Mapping):
        kinds = f"{type(result).__name__} into {type(record).__name__}"
        raise TypeError(f"merge=True needs dicts, and cannot merge {kinds}")
    return {**record, **result}


@dataclass(frozen=True)
class Map(Calling):
    allows_rebatching = is_one_to_one = True

    def signature(self) -> list[Any]:
        return ["map"]

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, self.upstream.run(context, start))


@dataclass(frozen=True)
class RandomMap(Calling):
    """A map whose function also gets a generator, seeded by the record's place in the input."""

    seed: int

    allows_rebatching = is_one_to_one = True
    setting_names = ("seed",)

    def signature(self) -> list[Any]:
        return ["random map", self.seed]

    @property
    def draws(self) -> tuple[int, int]:
        return self.seed, sum(isinstance(stage, RandomMap) for stage in self.upstream.lineage())

    def chunks(self, context: Context, start: Position) -> Chunks:
        # Two such maps with one seed must not draw the same numbers, in a row or side by side.
        earlier = (*context.earlier_draws, *(stage.draws for stage in self.upstream.all_stages()))
        twins = 0 if context.shares_seeds else earlier.count(self.draws)
        seed = context.seed(self.seed, "map", self.draws[1], *([f"twin {twins}"] if twins else []))
        function: Callable[..., Any] = self.call.function
        finish = self.call.finish
        call = replace(
            self.call,
            function=lambda pair: function(pair[1], np.random.default_rng([seed, pair[0]])),
            finish=finish and (lambda pair, result: finish(pair[1], result)),
        )
        return self.mapped(context, call, self._numbered(context, start))

    async def _numbered(self, context: Context, start: Position) -> Chunks:
        count, upstream = (start["count"], start["upstream"]) if start else (0, None)
        async with self.inputs(context, upstream) as inputs:
            async for chunk in inputs:
                pairs = list(enumerate(chunk.block.rows(), count))
                yield Chunk(ListBlock(pairs), chunk.trail.counted(count))
                count += len(pairs)


@dataclass(frozen=True)
class Filter(Calling):
    def signature(self) -> list[Any]:
        return ["filter"]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        call = replace(self.call, finish=lambda record, verdict: bool(verdict))
        async with (
            self.inputs(context, start) as inputs,
            self.results(context, call, inputs) as stretches,
        ):
            async for chunk, verdicts in stretches:
                kept = np.flatnonzero(verdicts)
                if len(kept):
                    yield Chunk(chunk.block.take(kept), chunk.trail.through(kept.item))
