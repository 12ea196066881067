"""Continuing on another layout, from the states of all ranks.

Each started job is cut to the pieces that it had opened, and keeps its position. The unopened
pieces are pooled. Both are dealt again, which every new consumer works out for itself.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from loader.errors import StateError
from loader.plan.dealing import Consumer, Job, Manifest, Piece, Rotation, in_reading_order
from loader.plan.stage import Stage, final_steps, selecting_steps, source_of, steps_of
from loader.records import Position
from loader.resume.jobs import SavedJob, entry_of, job_of, progress_of, seeds_of
from loader.resume.state import State

_AFTER_PARALLEL = "only map, filter, batch, take and prefetch may follow parallel"


def _refusal(reason: str) -> StateError:
    return StateError(f"this pipeline resumes only on the same ranks and workers: {reason}")


def check_portable(listed: Stage) -> None:
    early = list(listed.lineage())[len(final_steps(listed)) :]
    for stage in reversed(early):
        if stage.traits.cannot_move:
            raise _refusal(stage.traits.cannot_move)
    if sum(stage.traits.repeats for stage in early) > 1:
        raise _refusal("it repeats more than once")
    if any(stage.traits.workers for stage in early):
        raise _refusal(_AFTER_PARALLEL)
    if selecting_steps(listed) or any(stage.traits.selects for stage in early):
        raise _refusal("it has a skip, or a take that does more than count the final steps")


def carried_over(plan: Stage, states: Sequence[State], consumer: Consumer) -> Position:
    """Return a bound plan's start, from the states of all ranks, or of this one if they stay."""
    takes = [step.traits.takes for step in final_steps(plan) if step.traits.takes is not None]
    taken = {state.layout.consumer.rank: [0] * len(takes) for state in states}
    entries: list[SavedJob] = []
    for state in states:
        old = state.layout.consumer
        entries += _entries(state.position, old, state.layout.workers, taken[old.rank])
    if any(entry["upstream"] and not entry["reach"] for entry in entries):
        raise StateError(
            "a state of format 1 does not tell which shards were opened; resume it on one "
            "rank with no workers, take a step, and save again"
        )
    manifest = source_of(plan).manifest
    assert manifest
    stays = states[0].layout.consumer.ranks == consumer.ranks
    jobs = _Inheritance(manifest, entries, states[0].epoch, seeds_of(plan), stays)
    left = [take - max(counts) for take, *counts in zip(takes, *taken.values(), strict=True)]
    return steps_of(plan)[-1].start_of(consumer, left, jobs.of)


def _entries(
    position: Position, consumer: Consumer, workers: int, taken: list[int], depth: int = 0
) -> Iterator[SavedJob]:
    """Yield the jobs in a position, which may be that of several workers, and add up its takes."""
    if position is None:
        for worker in range(workers):
            each = consumer._replace(worker=worker, workers=workers) if workers > 1 else consumer
            yield entry_of(Job(each), [])
    elif "jobs" in position:
        yield from position["jobs"]
    elif "inputs" in position:
        for worker, inner in enumerate(position["inputs"]):
            each = consumer._replace(worker=worker, workers=workers)
            yield from _entries(inner, each, 1, taken, depth)
    elif position.keys() == {"count", "upstream"} and depth < len(taken):
        taken[depth] += position["count"]
        yield from _entries(position["upstream"], consumer, workers, taken, depth + 1)
    else:
        raise _refusal(_AFTER_PARALLEL)


class _Inheritance:
    """What the old consumers left. With the same ranks, each rank keeps its own."""

    def __init__(
        self,
        manifest: Manifest,
        entries: list[SavedJob],
        epoch: int,
        seeds: list[int],
        ranks_stay: bool,
    ) -> None:
        self._manifest, self._seeds, self._ranks_stay = manifest, seeds, ranks_stay
        jobs = [(job_of(entry), progress_of(entry)) for entry in entries]
        passes = [found.pass_number if found else job.first_pass for job, found in jobs]
        self._is_untouched = not any(progress or job.generation for job, progress in jobs)
        self._generation = 1 + max(job.generation for job, _ in jobs)
        self._last_pass = max(passes)
        self._rotation = Rotation.of(epoch, (self._last_pass,))
        self._cut: list[tuple[int, SavedJob]] = []  # each with a guess of the bytes left in it
        self._pool: list[Piece] = []
        if self._is_untouched:
            return
        for number in range(min(passes), self._last_pass + 1):  # outermost, as deals are cached
            for entry, (job, progress), current in zip(entries, jobs, passes, strict=True):
                if progress and number == current:
                    pieces = in_reading_order(job.share(manifest, epoch, (number,)), progress.order)
                    open_now = pieces[max(0, progress.opened - progress.active) : progress.opened]
                    weight = 1 + sum(map(manifest.weight, open_now)) // 2
                    self._cut.append((weight, {**entry, "cut": True}))
                    self._pool += () if job.until else pieces[progress.opened :]
                elif not job.until and number >= current:
                    self._pool += job.share(manifest, epoch, (number,))
        self._pool.sort(key=attrgetter("shard", "cuts"))

    def _part(
        self, cut: list[tuple[int, SavedJob]], pool: list[Piece], taker: int, takers: int
    ) -> tuple[list[tuple[int, SavedJob]], list[Piece]]:
        shares = [sorted(cut, key=lambda job: -job[0])[each::takers] for each in range(takers)]
        loads = [sum(weight for weight, _ in share) for share in shares]
        return shares[taker], self._manifest.deal(pool, loads, self._rotation)[taker]

    def of(self, consumer: Consumer) -> Position:
        if self._is_untouched:
            return None
        cut, pool = self._cut, self._pool
        if not self._ranks_stay:
            cut, pool = self._part(cut, pool, consumer.rank, consumer.ranks)
        cut, pool = self._part(cut, pool, consumer.worker, consumer.workers)
        own = Job(consumer, self._generation, self._last_pass, pool)
        return {"jobs": [*(entry for _, entry in cut), entry_of(own, self._seeds)]}
