"""Running a consumer's jobs, one after another, through the stages that hold records.

There is one job, except after a change of layout. A position lists the jobs that remain, each
with all that another consumer would need to take it over.
"""

import base64
import json
import warnings
import zlib
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from loader.plan.dealing import Consumer, Job, Piece
from loader.plan.stage import Context, Stage, Transform, chained, source_of, steps_of
from loader.records.chunk import Chunk, Chunks, Position, SourceProgress, Trail
from loader.stages.map import RandomMap
from loader.stages.repeat import Repeat
from loader.stages.shuffle import Shuffle

Entry: TypeAlias = dict[str, Any]  # a job as JSON, with its seeds, reach and position


def seeds_of(plan: Stage) -> list[int]:
    return [step.seed for step in steps_of(plan) if isinstance(step, Shuffle | RandomMap)]


def with_seeds(plan: Stage, seeds: Sequence[int]) -> Stage:
    """Users may give each rank its own seeds, and a job keeps those that it began with."""
    remaining = iter(seeds)
    steps = [
        replace(step, seed=next(remaining)) if isinstance(step, Shuffle | RandomMap) else step
        for step in steps_of(plan)
    ]
    return chained(source_of(plan), steps)


def entry_of(job: Job, seeds: list[int]) -> Entry:
    entry = {"consumer": job.consumer, "seeds": seeds, "reach": None, "upstream": None}
    if job.leftovers is None:
        return entry
    # Sorted by shard, so the gaps are small and compress to a few bits each.
    shards = pairwise([0, *(piece.shard for piece in job.leftovers)])
    listed = [[b - a for a, b in shards], [piece.cuts for piece in job.leftovers]]
    packed = base64.b64encode(zlib.compress(json.dumps(listed, separators=",:").encode()))  # type: ignore[arg-type]
    made = {"generation": job.generation, "first_pass": job.first_pass}
    return {**entry, **made, "leftovers": packed.decode()}


def job_of(entry: Entry) -> Job:
    job = Job(Consumer(*entry["consumer"]), until=progress_of(entry) if "cut" in entry else None)
    if "leftovers" not in entry:
        return job
    gaps, cuts = json.loads(zlib.decompress(base64.b64decode(entry["leftovers"])))
    pairs = zip(accumulate(gaps), cuts, strict=True)
    pieces = [Piece(shard, tuple(map(tuple, cut))) for shard, cut in pairs]
    return replace(
        job, generation=entry["generation"], first_pass=entry["first_pass"], leftovers=pieces
    )


def progress_of(entry: Entry) -> SourceProgress | None:
    return SourceProgress(*entry["reach"]) if entry["reach"] else None


@dataclass(frozen=True)
class Jobs(Transform):
    label = None

    def signature(self) -> list[Any]:
        return []

    async def chunks(self, context: Context, start: Position) -> Chunks:
        entries = start["jobs"] if start else [entry_of(context.job, seeds_of(self.upstream))]
        for number, entry in enumerate(entries):
            plan, job = with_seeds(self.upstream, entry["seeds"]), job_of(entry)
            if len(entries) == 1 and job.leftovers == [] and not self._repeats():
                warnings.warn(
                    f"rank {job.consumer.rank}, worker {job.consumer.worker} has nothing left to "
                    "read in this epoch: all its shards were opened before the layout changed",
                    stacklevel=1,
                )
            chunks = plan.run(replace(context, job=job), entry["upstream"])
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield Chunk(chunk.block, _in_job(chunk.trail, entry, entries[number + 1 :]))

    def _repeats(self) -> bool:
        return any(isinstance(stage, Repeat) for stage in self.lineage())


def _in_job(trail: Trail, entry: Entry, later: list[Entry]) -> Trail:
    def after(i: int) -> Position:
        return {"jobs": [{**entry, "reach": trail.progress(i), "upstream": trail.after(i)}, *later]}

    return Trail(after, trail.origin, trail.progress)
