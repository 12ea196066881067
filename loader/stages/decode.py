"""`decode`: a map whose function also gets what the shard says about its columns."""

from dataclasses import dataclass, replace

from loader.plan import Context, Traits, source_of
from loader.records import Chunk, Chunks, ListBlock, Position
from loader.stages.map import Map
from loader.stages.parts.calling import may_get_data


@dataclass(frozen=True)
class Decode(Map):
    label = "decode"

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        """Inflated or unescaped, a command in the data may show only now."""
        return replace(Map.traits, gives_data=may_get_data(self))

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, self._with_features(context, start))

    async def _with_features(self, context: Context, start: Position) -> Chunks:
        # In a mix, a source that never had features does not stand in the way of the others'.
        stages = self.upstream.all_stages()
        is_whole_mix = source_of(self).input_plans and all(s.traits.keeps_columns for s in stages)
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                features = chunk.block.features()
                if is_whole_mix:
                    features = [known or {} for known in features]
                yield Chunk(
                    ListBlock(list(zip(chunk.block.rows(), features, strict=True))), chunk.trail
                )
