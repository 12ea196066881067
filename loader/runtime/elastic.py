"""Continuing on another layout, from the states of all ranks.

Each started job is cut to the pieces that it had opened, and keeps its position. The unopened
pieces are pooled. Both are dealt again, which every new consumer works out for itself.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from loader.chunk import Position
from loader.dealing import Consumer, Job, Piece, Stock, Turn, in_reading_order
from loader.errors import StateError
from loader.runtime.binding import PASSING, selecting_steps
from loader.runtime.jobs import Entry, Jobs, entry_of, job_of, reach_of, seeds_of
from loader.runtime.parallel import Parallel
from loader.runtime.state import State
from loader.stages.base import Stage, Transform, source_of, steps_of
from loader.stages.generator import Generated
from loader.stages.merge import merge_start
from loader.stages.repeat import Repeat
from loader.stages.sharded import Sharded
from loader.stages.slicing import Skip, Take

_AFTER_PARALLEL = "only map, filter, batch, take and prefetch may follow parallel"


def _refusal(reason: str) -> StateError:
    return StateError(f"this pipeline resumes only on the same ranks and workers: {reason}")


def check_portable(listed: Stage) -> None:
    steps = steps_of(listed)
    if not isinstance(source_of(listed), Sharded):
        raise _refusal("the draws of a mix cannot be dealt again")
    if isinstance(source_of(listed), Generated):
        raise _refusal("what a generator gives may depend on where it runs")
    if sum(isinstance(step, Repeat) for step in steps) > 1:
        raise _refusal("it repeats more than once")
    while steps and isinstance(steps[-1], (*PASSING, Take, Parallel)):
        steps.pop()
    if any(isinstance(step, Parallel) for step in steps):
        raise _refusal(_AFTER_PARALLEL)
    if selecting_steps(listed) or any(isinstance(step, Take | Skip) for step in steps):
        raise _refusal("it has a skip, or a take that does more than count the final steps")


def carried_over(plan: Stage, states: Sequence[State], consumer: Consumer) -> Position:
    """Where a bound plan starts. `states` are those of all ranks, or of this one if they stay."""
    takes = [step for step in reversed(steps_of(plan)) if isinstance(step, Take)]
    taken = {state.layout.consumer.rank: [0] * len(takes) for state in states}
    entries: list[Entry] = []
    for state in states:
        old = state.layout.consumer
        entries += _entries(state.position, old, state.layout.workers, taken[old.rank])
    if any(entry["upstream"] and not entry["reach"] for entry in entries):
        raise StateError(
            "a state of format 1 does not tell which shards were opened; resume it on one "
            "rank with no workers, take a step, and save again"
        )
    source = source_of(plan)
    assert isinstance(source, Sharded)
    stays = states[0].layout.consumer.ranks == consumer.ranks
    jobs = _Inheritance(source.stock, entries, states[0].epoch, seeds_of(plan), stays)
    left = [take.count - max(counts) for take, *counts in zip(takes, *taken.values(), strict=True)]
    return _start(plan, consumer, left, jobs.of)


def _entries(
    position: Position, consumer: Consumer, workers: int, taken: list[int], depth: int = 0
) -> Iterator[Entry]:
    """The jobs in a position, which may be that of several `workers`. Adds up its takes."""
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


def _start(
    plan: Stage, consumer: Consumer, left: list[int], jobs: Callable[[Consumer], Position]
) -> Position:
    assert isinstance(plan, Transform)
    if isinstance(plan, Jobs):
        return jobs(consumer)
    if isinstance(plan, Parallel):
        return merge_start(
            [_start(plan.upstream, each, left, jobs) for each in plan.team(consumer)]
        )
    if not isinstance(plan, Take):
        return _start(plan.upstream, consumer, left, jobs)
    count = consumer.portion(plan.count, plan.unit) - consumer.portion(max(0, left[0]), plan.unit)
    return {"count": count, "upstream": _start(plan.upstream, consumer, left[1:], jobs)}


class _Inheritance:
    """What the old consumers left. With the same ranks, each rank keeps its own."""

    def __init__(
        self, stock: Stock, entries: list[Entry], epoch: int, seeds: list[int], ranks_stay: bool
    ) -> None:
        self._stock, self._seeds, self._ranks_stay = stock, seeds, ranks_stay
        jobs = [(job_of(entry), reach_of(entry)) for entry in entries]
        self._is_untouched = not any(reach or job.generation for job, reach in jobs)
        self._generation = 1 + max(job.generation for job, _ in jobs)
        self._last_pass = max(reach.lap if reach else job.first_pass for job, reach in jobs)
        self._turn = Turn.of(epoch, (self._last_pass,))
        self._cut: list[tuple[int, Entry]] = []  # each with a guess of the bytes left in it
        self._pool: list[Piece] = []
        if self._is_untouched:
            return
        first_pass = min(reach.lap if reach else job.first_pass for job, reach in jobs)
        for lap in range(first_pass, self._last_pass + 1):  # outermost, as deals are cached
            for entry, (job, reach) in zip(entries, jobs, strict=True):
                if reach and reach.lap == lap:
                    pieces = in_reading_order(job.share(stock, epoch, (lap,)), reach.order)
                    open_now = pieces[max(0, reach.opened - reach.seated) : reach.opened]
                    weight = 1 + sum(map(stock.weight, open_now)) // 2
                    self._cut.append((weight, {**entry, "cut": True}))
                    self._pool += () if job.until else pieces[reach.opened :]
                elif not job.until and lap >= (reach.lap if reach else job.first_pass):
                    self._pool += job.share(stock, epoch, (lap,))
        self._pool.sort(key=attrgetter("shard", "cuts"))

    def _part(
        self, cut: list[tuple[int, Entry]], pool: list[Piece], taker: int, takers: int
    ) -> tuple[list[tuple[int, Entry]], list[Piece]]:
        hands = [sorted(cut, key=lambda job: -job[0])[each::takers] for each in range(takers)]
        loads = [sum(weight for weight, _ in hand) for hand in hands]
        return hands[taker], self._stock.deal(pool, loads, self._turn)[taker]

    def of(self, consumer: Consumer) -> Position:
        if self._is_untouched:
            return None
        cut, pool = self._cut, self._pool
        if not self._ranks_stay:
            cut, pool = self._part(cut, pool, consumer.rank, consumer.ranks)
        cut, pool = self._part(cut, pool, consumer.worker, consumer.workers)
        own = Job(consumer, self._generation, self._last_pass, pool)
        return {"jobs": [*(entry for _, entry in cut), entry_of(own, self._seeds)]}
