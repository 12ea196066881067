"""`parallel`: the stages above it run in workers, whose records take turns."""

import logging
import pickle
import time
import warnings
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from loader.errors import LoaderError
from loader.plan.dealing import Consumer, Job
from loader.plan.stage import Context, Stage, Transform
from loader.records.chunk import Chunks, Indices, Position
from loader.stages.parts.merge import merge
from loader.stats.tally import Counts, Tally
from loader.workers.parcels import Order, Parcel, WorkerLost

# Starts a worker and yields what it sends, until closed or `WorkerLost`.
Engine: TypeAlias = Callable[[Order], AsyncGenerator[Parcel, None]]

MOST_RESTARTS = 3
_HEALTHY_SECONDS = 600  # a worker that has lived so long has its restarts back


def _in_turn(steps: np.ndarray, alive: list[int]) -> Indices:
    turns: Indices = np.take(alive, steps % len(alive))
    return turns


@dataclass(frozen=True)
class Parallel(Transform):
    workers: int
    engine: Engine

    allows_rebatching = True

    kind = "queue"

    def signature(self) -> list[Any]:
        return []  # it is part of the layout

    def team(self, rank: Consumer) -> list[Consumer]:
        return [rank._replace(worker=n, workers=self.workers) for n in range(self.workers)]

    def chunks(self, context: Context, start: Position) -> Chunks:
        try:
            plan = cloudpickle.dumps(self.upstream)
        except Exception as error:
            error.add_note("parallel sends the pipeline to its workers, so all of it must pickle")
            raise
        warned: set[str] = set()
        openers = [
            partial(self._supervised, plan, replace(context, job=Job(consumer)), warned)
            for consumer in self.team(context.job.consumer)
        ]
        return merge(openers, _in_turn, start)

    async def _supervised(
        self, plan: bytes, context: Context, warned: set[str], start: Position
    ) -> Chunks:
        position: Callable[[], Position] = lambda: start  # noqa: E731
        worker, restarts = context.job.consumer.worker, 0
        sent, workers = replace(context, tally=Tally()), context.tally.workers
        while True:
            order, began = Order(plan, pickle.dumps((sent, position()))), time.monotonic()
            slot = len(workers)
            workers.append(Counts())
            try:
                async with aclosing(self.engine(order)) as parcels:
                    async for parcel in parcels:
                        message = parcel.open()
                        workers[slot] = message.counts or workers[slot]
                        for warning in message.warned:
                            if warning[0] not in warned:
                                warned.add(warning[0])
                                warnings.warn_explicit(*warning)
                        if message.error is not None:
                            raise message.error
                        if message.block is None:
                            return
                        chunk = message.chunk()
                        position = partial(chunk.trail.after, len(chunk) - 1)
                        origin = partial(chunk.trail.origin, len(chunk) - 1)
                        yield chunk
            except WorkerLost as loss:
                restarts = 1 if time.monotonic() - began > _HEALTHY_SECONDS else restarts + 1
                cause = f"worker {worker} was lost: {loss}"
                if not self.is_deterministic():
                    raise LoaderError(
                        f"{cause}; with deterministic=False it cannot restart"
                    ) from None
                if restarts > MOST_RESTARTS:
                    place = None if position() is start else f"after {origin()}"
                    cause += f", and has been restarted {MOST_RESTARTS} times"
                    raise LoaderError(cause, position=place) from None
                logging.getLogger("loader").warning("%s; restarting it where it was", cause)


def has_workers(plan: Stage) -> bool:
    return any(isinstance(stage, Parallel) for stage in plan.lineage())
