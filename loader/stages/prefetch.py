"""`prefetch`: keep the stages above working while the consumer is busy."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from loader.plan.stage import Context, Transform
from loader.records.chunk import Chunks, Position
from loader.util.read_ahead import ReadAhead

DEFAULT_DEPTH = 4


@dataclass(frozen=True)
class Prefetch(Transform):
    depth: int

    allows_rebatching = is_one_to_one = True

    kind = "queue"

    def signature(self) -> list[Any]:
        return []

    async def chunks(self, context: Context, start: Position) -> Chunks:
        meter = self.meter(context)
        async with aclosing(ReadAhead(self.upstream.run(context, start), self.depth)) as queue:
            while chunk := await queue.get():
                yield chunk
                meter.saw_fill(queue.fill)
