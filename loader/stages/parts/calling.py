"""What the stages share that call a function on each record."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from loader.plan import Context, Transform, source_of
from loader.records import Block, Chunk, Chunks, ListBlock
from loader.stages.parts.calls import Call, Results, in_turn
from loader.stages.parts.parallel_calls import as_they_finish, in_parallel
from loader.stats.tally import Kind

# With less, even small records would be handed to the threads one by one.
_LEAST_BUDGET = 256 << 10


def may_get_data(step: Transform) -> bool:
    return any(s.traits.gives_data or s.traits.makes_streams for s in step.upstream.all_stages())


def gets_data(step: Transform, context: Context) -> Callable[[], bool]:
    """What inner streams read shows only as they run."""
    return context.tally.has_read_data if may_get_data(step) else bool


@dataclass(frozen=True)
class Calling(Transform):
    """A stage that calls a function on each record."""

    call: Call

    @property
    def label(self) -> str:
        return self.call.label

    @property
    def kind(self) -> Kind:
        return "queue" if self.call.parallelism else self.call.kind

    @property
    def deterministic(self) -> bool:
        return self.call.in_order

    def budget(self, context: Context) -> int:
        """The source has the other half."""
        return max(source_of(self).byte_budget(context) // 2, _LEAST_BUDGET)

    def results(self, context: Context, call: Call, inputs: Chunks) -> aclosing[Results]:
        call = replace(call, gets_data=gets_data(self, context))
        if not call.parallelism:
            return aclosing(in_turn(call, inputs))
        run = in_parallel if call.in_order else as_they_finish
        return aclosing(run(call, self.meter(context), context, self.budget(context), inputs))

    def mapped(self, context: Context, call: Call, inputs: Chunks) -> Chunks:
        return as_chunks(inputs, self.results(context, call, inputs))


async def as_chunks(
    inputs: Chunks, results: aclosing[Results], block_of: Callable[[list[Any]], Block] = ListBlock
) -> Chunks:
    async with aclosing(inputs), results as stretches:
        async for chunk, values in stretches:
            yield Chunk(block_of(values), chunk.trail)
