"""`map`, which passes its input's positions through, and counts them if it draws numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.plan import Context, Traits, source_of
from loader.records import Chunk, Chunks, Counted, ListBlock, Position
from loader.stages.parts.calling import Calling


def merge_result(record: Any, result: Any) -> Any:
    if result is None:
        return record
    if not isinstance(record, Mapping) or not isinstance(result, Mapping):
        kinds = f"{type(result).__name__} into {type(record).__name__}"
        raise TypeError(f"merge=True needs dicts, and cannot merge {kinds}")
    return {**record, **result}


@dataclass(frozen=True)
class Map(Calling):
    traits = Traits(holds_records=False, is_one_to_one=True, allows_rebatching=True)
    signed = ("map",)

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, self.upstream.run(context, start))


@dataclass(frozen=True)
class RandomMap(Calling):
    """A map whose function also gets a generator, seeded by the record's place in the input."""

    seed: int

    traits = Traits(is_one_to_one=True, allows_rebatching=True, has_seed=True)
    signed = ("random map", "seed")

    @property
    def draws(self) -> tuple[int, int]:
        return self.seed, sum(isinstance(stage, RandomMap) for stage in self.upstream.lineage())

    def seed_in(self, context: Context) -> int:
        # Two such maps with one seed must not draw the same numbers, in a row or side by side.
        # Named sources may come and go, so their names set them apart, and not a count.
        above = self.upstream.lineage if source_of(self).named_plans else self.upstream.all_stages
        earlier = (*context.earlier_draws, *(stage.draws for stage in above()))
        twins = 0 if context.shares_seeds else earlier.count(self.draws)
        apart = [f"twin {twins}"] if twins else []
        apart += [f"source {name}" for name in context.path if isinstance(name, str)]
        return context.seed(self.seed, "map", self.draws[1], *apart)

    def chunks(self, context: Context, start: Position) -> Chunks:
        seed = self.seed_in(context)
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
                pairs = list(enumerate(chunk.rows(), count))
                yield Chunk(ListBlock(pairs), Counted(chunk.trail, count))
                count += len(pairs)
