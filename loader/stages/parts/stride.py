"""Sharing by stride: the last resort, in which every sharer goes through all the records."""

import warnings
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from loader.plan import Context, Traits, Transform
from loader.plan.dealing import Cuts, Job, Rotation, stride_of
from loader.records import Chunk, Chunks, Counted, Position


async def strided(source: Callable[[Position], Chunks], cuts: Cuts, start: Position) -> Chunks:
    """`start` may also be a shard's own position, where a `skip` of the whole shard ended."""
    first, step = stride_of(cuts)
    count, upstream = (start["count"], start["upstream"]) if isinstance(start, dict) else (0, start)
    async with aclosing(source(upstream)) as chunks:
        async for chunk in chunks:
            ours = np.arange((first - count) % step, len(chunk), step)
            if len(ours):
                yield Chunk(chunk.block, Counted(chunk.trail, count), chunk.nbytes).take(ours)
            count += len(chunk)


@dataclass(frozen=True)
class Stride(Transform):
    """Runs the stages above as if there were one consumer, and shares what they give."""

    warning: str | None = None

    signed = ()
    label = None
    traits = Traits(keeps_columns=True)

    def chunks(self, context: Context, start: Position) -> Chunks:
        if self.warning and not any(context.passes):
            warnings.warn(self.warning, stacklevel=1)
        rank, ranks, worker, workers = context.job.consumer
        rotation = Rotation.of(context.epoch, context.passes)
        cuts = ((rank + rotation.number) % ranks, ranks), (worker, workers)
        above = replace(context, job=Job(), shard_shuffle=None)
        return strided(lambda position: self.upstream.run(above, position), cuts, start)
