"""`parallel`: the stages above it run in workers, whose records take turns."""

import logging
import pickle
import time
import warnings
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from loader.errors import LoaderError
from loader.plan import Context, Traits, Transform
from loader.plan.dealing import Consumer, Job
from loader.records import Chunk, Chunks, Indices, Picked, Position, Start, Trail
from loader.stages.parts.merge import Opener, Rule, merge, merge_start
from loader.stats.tally import Tally
from loader.workers.parcels import Order, Parcel, WorkerLost
from loader.workers.pool import WorkerPool
from loader.workers.trails import Receiver

# It yields what a worker sends, until closed or `WorkerLost`. It may keep its workers in the pool.
Engine: TypeAlias = Callable[[Order, WorkerPool[Any]], AsyncGenerator[Parcel, None]]

MOST_RESTARTS = 3
_HEALTHY_SECONDS = 600  # a worker that has lived so long has its restarts back


class _InTurn(Rule):
    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        steps = np.arange(most) + sum(drawn) + ended
        turns: Indices = np.take(candidates, steps % len(candidates))
        return turns


@dataclass(frozen=True)
class Parallel(Transform):
    workers: int
    engine: Engine
    pool: WorkerPool[Any] = field(compare=False, repr=False)  # Plans made from this one share it.

    signed = ()  # it is part of the layout
    kind = "queue"

    @property
    def traits(self) -> Traits:
        return Traits(
            holds_records=False, allows_rebatching=True, keeps_columns=True, workers=self.workers
        )

    def count_for(self, inputs: float) -> float | None:
        """Each worker has a short batch of its own, and its part of a `take`."""
        above = [stage.traits for stage in self.upstream.all_stages()]
        return None if any(each.batch_size or each.selects for each in above) else inputs

    def team(self, rank: Consumer) -> list[Consumer]:
        return [rank._replace(worker=n, workers=self.workers) for n in range(self.workers)]

    def start_of(
        self, consumer: Consumer, left: Sequence[int], jobs: Callable[[Consumer], Position]
    ) -> Position:
        start = super().start_of
        return merge_start([start(worker, left, jobs) for worker in self.team(consumer)])

    def merged(self, rank: Consumer, openers: Sequence[Opener], start: Position) -> Chunks:
        return merge(openers, _InTurn(), start)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        try:
            plan = cloudpickle.dumps(self.upstream)
        except Exception as error:
            error.add_note("parallel sends the pipeline to its workers, so all of it must pickle")
            raise
        openers = [
            partial(self._supervised, plan, replace(context, job=Job(consumer)))
            for consumer in self.team(context.job.consumer)
        ]
        try:
            async with aclosing(self.merged(context.job.consumer, openers, start)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except Exception:
            await self.pool.clear()  # The error may have left a library in a bad state.
            raise

    async def _supervised(self, plan: bytes, context: Context, start: Position) -> Chunks:
        last: Trail = Start(start)  # of the last record that has come
        worker, restarts = context.job.consumer.worker, 0
        sent, tally = replace(context, tally=Tally()), context.tally
        while True:
            order, began = Order(plan, pickle.dumps((sent, last.after(0)))), time.monotonic()
            try:
                async with AsyncExitStack() as stack:
                    key, trails = stack.enter_context(tally.worker()), Receiver()
                    parcels = self.engine(order, self.pool)
                    await stack.enter_async_context(aclosing(parcels))
                    async for parcel in parcels:
                        message = parcel.open()
                        tally.workers[key] = message.counts
                        for warning in message.warned:
                            if tally.is_first(("worker's warning", warning[0])):
                                warnings.warn_explicit(*warning)
                        if message.error is not None:
                            raise message.error
                        if not (message.block and message.trail):
                            return
                        chunk = Chunk(message.block, trails.unpack(message.trail))
                        last = Picked(chunk.trail, [len(chunk) - 1])
                        yield chunk
            except WorkerLost as loss:
                restarts = 1 if time.monotonic() - began > _HEALTHY_SECONDS else restarts + 1
                cause = f"worker {worker} was lost: {loss}"
                if not self.is_deterministic():
                    raise LoaderError(
                        f"{cause}; with deterministic=False it cannot restart"
                    ) from None
                if restarts > MOST_RESTARTS:
                    place = None if isinstance(last, Start) else f"after {last.origin(0)}"
                    cause += f", and has been restarted {MOST_RESTARTS} times"
                    raise LoaderError(cause, position=place) from None
                logging.getLogger("loader").warning("%s; restarting it where it was", cause)
