"""`prefetch`: keep the stages above working while the caller is busy."""

import math
from contextlib import aclosing
from dataclasses import dataclass

from loader.plan import Context, Traits, Transform
from loader.records import Chunks, Position
from loader.util.read_ahead import ReadAhead

DEFAULT_DEPTH = 4


@dataclass(frozen=True)
class Prefetch(Transform):
    depth: int

    signed = ()
    kind = "queue"

    @property
    def traits(self) -> Traits:
        return Traits(
            holds_records=False,
            is_one_to_one=True,
            allows_rebatching=True,
            keeps_columns=True,
            queue_depth=self.depth,
        )

    async def chunks(self, context: Context, start: Position) -> Chunks:
        meter, depth = self.meter(context), math.ceil(self.depth / context.partitions)
        async with aclosing(ReadAhead(self.upstream.run(context, start), depth)) as queue:
            while chunk := await queue.get():
                yield chunk
                meter.saw_fill(queue.fill)
