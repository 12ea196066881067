"""`decode`: a map whose function also gets what the shard says about its columns."""

from dataclasses import dataclass

from loader.plan.stage import Context, Stage, source_of
from loader.records.chunk import Chunk, Chunks, ListBlock, Position
from loader.stages.batch import Batch
from loader.stages.flat_map import FlatMap
from loader.stages.interleave import Interleave
from loader.stages.map import Map, RandomMap
from loader.stages.mix import Mix
from loader.stages.pack import Pack

_MAY_MAKE_ROWS = (Batch, FlatMap, Map, Interleave, Pack, RandomMap)


@dataclass(frozen=True)
class Decode(Map):
    label = "decode"

    @property
    def gives_data(self) -> bool:
        return self.may_get_data  # inflated or unescaped, a command may show only now

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, self._with_features(context, start))

    async def _with_features(self, context: Context, start: Position) -> Chunks:
        # In a mix, a source that never had features does not stand in the way of the others'.
        is_whole_mix = isinstance(source_of(self), Mix) and _keeps_features(self.upstream)
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                features = chunk.block.features()
                if is_whole_mix:
                    features = [known or {} for known in features]
                yield Chunk(
                    ListBlock(list(zip(chunk.block.rows(), features, strict=True))), chunk.trail
                )


def _keeps_features(plan: Stage) -> bool:
    if any(isinstance(stage, _MAY_MAKE_ROWS) for stage in plan.lineage()):
        return False
    source = source_of(plan)
    return not isinstance(source, Mix) or all(map(_keeps_features, source.plans))
