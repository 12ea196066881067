"""`decode`: a map whose function also gets what the shard says about its columns."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

from loader.chunk import Chunk, Chunks, ColumnBlock, ListBlock, Position
from loader.stages.base import Context
from loader.stages.map import Map


@dataclass(frozen=True)
class Decode(Map):
    label = "decode"

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.mapped(context, self.call, self._with_features(context, start))

    async def _with_features(self, context: Context, start: Position) -> Chunks:
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                block = chunk.block
                features: Any = block.features if isinstance(block, ColumnBlock) else None
                yield Chunk(ListBlock(list(zip(block.rows(), repeat(features)))), chunk.trail)
