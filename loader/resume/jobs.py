"""A consumer's work as JSON, with all that another consumer would need to take it over."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from loader.plan import Stage, chained, source_of, steps_of
from loader.plan.dealing import Consumer, Job, Piece
from loader.records import SourceProgress

SavedJob: TypeAlias = dict[
    str, Any
]  # a job as JSON, with its seeds, its source's progress and its position


def seeds_of(plan: Stage) -> list[int]:
    return [vars(step)["seed"] for step in steps_of(plan) if step.traits.has_seed]


def with_seeds(plan: Stage, seeds: Sequence[int]) -> Stage:
    """Users may give each rank its own seeds, and a job keeps those that it began with."""
    remaining = iter(seeds)
    steps = [
        replace(step, seed=next(remaining)) if step.traits.has_seed else step  # type: ignore[call-arg]
        for step in steps_of(plan)
    ]
    return chained(source_of(plan), steps)


def entry_of(job: Job, seeds: list[int]) -> SavedJob:
    entry = {"consumer": job.consumer, "seeds": seeds, "reach": None, "upstream": None}
    if job.leftovers is None:
        return entry
    # Sorted by shard, so the gaps are small and compress to a few bits each.
    shards = pairwise([0, *(piece.shard for piece in job.leftovers)])
    listed = [[b - a for a, b in shards], [piece.cuts for piece in job.leftovers]]
    packed = base64.b64encode(zlib.compress(json.dumps(listed, separators=",:").encode()))  # type: ignore[arg-type]
    made = {"generation": job.generation, "first_pass": job.first_pass}
    return {**entry, **made, "leftovers": packed.decode()}


def job_of(entry: SavedJob) -> Job:
    job = Job(Consumer(*entry["consumer"]), until=progress_of(entry) if "cut" in entry else None)
    if "leftovers" not in entry:
        return job
    gaps, cuts = json.loads(zlib.decompress(base64.b64decode(entry["leftovers"])))
    pairs = zip(accumulate(gaps), cuts, strict=True)
    pieces = [Piece(shard, tuple(map(tuple, cut))) for shard, cut in pairs]
    return replace(
        job, generation=entry["generation"], first_pass=entry["first_pass"], leftovers=pieces
    )


def progress_of(entry: SavedJob) -> SourceProgress | None:
    return SourceProgress(*entry["reach"]) if entry["reach"] else None
