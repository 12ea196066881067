"""`decode`: a map whose function also gets what the shard says about its columns."""

from dataclasses import dataclass, replace

import numpy as np

from loader.plan import Context, Traits, Transform, source_of
from loader.records import Chunk, Chunks, Counted, ListBlock, Position
from loader.stages.map import Map, RandomMap
from loader.stages.parts.calling import may_get_data
from loader.util import seeds


@dataclass(frozen=True)
class Decode(Map):
    label = "decode"

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        """Inflated or unescaped, a command in the data may show only now."""
        return replace(Map.traits, gives_data=may_get_data(self))

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, _with_features(self, context, start))


@dataclass(frozen=True)
class RandomDecode(RandomMap):
    """Its function also gets random bits, seeded by the record's place in the input."""

    label = "decode"
    signed = ("random decode", "seed")

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return replace(RandomMap.traits, gives_data=may_get_data(self))

    def chunks(self, context: Context, start: Position) -> Chunks:
        count, upstream = (start["count"], start["upstream"]) if start else (0, None)
        inputs = _with_features(self, context, upstream, self.seed_in(context), count)
        return self.mapped(context, self.call, inputs)


async def _with_features(
    step: Transform, context: Context, start: Position, seed: int | None = None, count: int = 0
) -> Chunks:
    # In a mix, a source that never had features does not stand in the way of the others'.
    stages = step.upstream.all_stages()
    is_whole_mix = source_of(step).input_plans and all(s.traits.keeps_columns for s in stages)
    async with step.inputs(context, start) as inputs:
        async for chunk in inputs:
            features, trail, bits = chunk.block.features(), chunk.trail, [0] * len(chunk)
            if is_whole_mix:
                features = [known or {} for known in features]
            if seed is not None:
                bits = seeds.random_bits(seed, np.arange(count, count + len(chunk))).tolist()
                trail, count = Counted(trail, count), count + len(chunk)
            rows = zip(chunk.rows(), features, bits, strict=True)
            yield Chunk(ListBlock(list(rows)), trail)
