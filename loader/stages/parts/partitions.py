"""Running a whole pipeline once for each partition, and merging them in one global order.

Element `n` of partition `p` of `P` has the turn `n * P + p`, and every rank gives its elements in
the order of their turns. So does each worker, which lets a rank merge its workers by turn.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from loader.plan import Context, Stage, Traits, Transform, chained, source_of, steps_of
from loader.plan.dealing import Consumer, Job
from loader.plan.stage import steps_after_workers
from loader.records import Chunk, Chunks, Indices, Position, Trail, Wrapped
from loader.stages.parallel import Parallel
from loader.stages.parts.inputs import Input
from loader.stages.parts.merge import Opener, Rule, merge, merge_start, stretch_turns
from loader.stages.repeat import Repeat


def _numbers(consumer: Consumer, count: int) -> range:
    return range(consumer.rank, count, consumer.ranks)[consumer.worker :: consumer.workers]


def _saved(start: Position, numbers: range) -> tuple[Sequence[int], Sequence[Position]]:
    """Return the count of elements that each of these partitions has given, and its position."""
    begun = {number: rest for number, *rest in (start["partitions"] if start else ())}
    drawn, positions = zip(*(begun.get(number, (0, None)) for number in numbers), strict=True)
    return drawn, positions


class _LeastAdvanced(Rule):
    def read_ahead(self, inputs: Sequence[Input], candidates: list[int]) -> list[int]:
        """Partitions start a few at a time, so that the first need not wait for all to fill."""
        begun = sum(inputs[index].drawn > 0 for index in candidates)
        return candidates[: 2 * begun + 1]

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        firsts = np.take(drawn, candidates) * len(drawn) + candidates
        turns = firsts[:, None] + np.arange(most // len(candidates) + 1) * len(drawn)
        picks: Indices = np.sort(turns[turns < turns[:, -1].min() + len(drawn)]) % len(drawn)
        return picks


class _Partitioned(Wrapped, frozen=True):
    numbers: range
    turns: Indices

    def after(self, i: int) -> Position:
        merged = self.inner.after(i)
        entries = zip(self.numbers, merged["drawn"], merged["inputs"], strict=True)
        return {"partitions": [list(entry) for entry in entries if entry[1]]}


@dataclass(frozen=True)
class Partitions(Transform):
    count: int

    signed = ()
    kind = "queue"
    traits = Traits(keeps_columns=True)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        numbers = _numbers(context.job.consumer, self.count)
        share = replace(context.one_of(len(numbers), 1 / len(numbers)), partitions=len(numbers))
        jobs = (Job(Consumer(number, self.count)) for number in numbers)
        openers = [partial(self.upstream.run, replace(share, job=job)) for job in jobs]
        drawn, positions = _saved(start, numbers)
        begun = start and merge_start(positions) | {"drawn": drawn}
        async with aclosing(merge(openers, _LeastAdvanced(), begun)) as chunks:
            async for chunk in chunks:
                picks, nth = stretch_turns(chunk.trail)
                turns = nth * self.count + numbers.start + numbers.step * picks
                yield Chunk(chunk.block, _Partitioned(chunk.trail, numbers, turns))


def _turns_of(chunk: Chunk) -> Indices:
    """A worker may have joined several of its chunks."""
    parts, done = [], 0
    while done < len(chunk):
        trail: Trail = chunk.trail
        index = done
        while not isinstance(trail, _Partitioned):
            trail, index = trail.find(index)
        parts.append(trail.turns[index : index + len(chunk) - done])
        done += len(parts[-1])
    return np.concatenate(parts)


class _Arrivals:
    """The turns of the elements that one worker has sent, and the earliest that it yet can."""

    def __init__(self, opener: Opener, numbers: range, count: int, start: Position) -> None:
        self._opener, self._numbers, self._count = opener, numbers, count
        self._upcoming = np.array(_saved(start, numbers)[0]) * count + numbers
        self._turns, self._dropped = np.empty(0, np.int64), 0
        self.earliest = int(self._upcoming.min())

    async def chunks(self, start: Position) -> Chunks:
        async with aclosing(self._opener(start)) as chunks:
            async for chunk in chunks:
                turns = _turns_of(chunk)
                places = (turns % self._count - self._numbers.start) // self._numbers.step
                np.maximum.at(self._upcoming, places, turns + self._count)
                # A partition whose turn has been passed over has ended.
                self.earliest = int(self._upcoming[self._upcoming > turns[-1]].min())
                self._turns = np.concatenate([self._turns, turns])
                yield chunk

    def waiting(self, drawn: int) -> Indices:
        self._turns, self._dropped = self._turns[drawn - self._dropped :], drawn
        return self._turns


@dataclass
class _ByTurn(Rule):
    workers: list[_Arrivals]

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        """All that has come before the earliest turn still to come, and then that one's worker."""
        awaited = min(candidates, key=lambda worker: self.workers[worker].earliest)
        waiting = [self.workers[worker].waiting(drawn[worker]) for worker in candidates]
        turns, owners = np.concatenate(waiting), np.repeat(candidates, [*map(len, waiting)])
        is_due = turns < self.workers[awaited].earliest
        return np.append(owners[is_due][turns[is_due].argsort()], awaited)[:most]


class _OfAllWorkers(Wrapped, frozen=True):
    def after(self, i: int) -> Position:
        workers = filter(None, self.inner.after(i)["inputs"])
        return {"partitions": sorted(each for worker in workers for each in worker["partitions"])}


@dataclass(frozen=True)
class _ParallelPartitions(Parallel):
    count: int

    label = "parallel"

    def team(self, rank: Consumer) -> list[Consumer]:
        return [worker for worker in super().team(rank) if _numbers(worker, self.count)]

    async def merged(self, rank: Consumer, openers: Sequence[Opener], start: Position) -> Chunks:
        shares = [_numbers(worker, self.count) for worker in self.team(rank)]
        workers = [
            _Arrivals(opener, numbers, self.count, start)
            for opener, numbers in zip(openers, shares, strict=True)
        ]
        begun = start and merge_start(
            [{"partitions": [e for e in start["partitions"] if e[0] in own]} for own in shares]
        )
        async with aclosing(merge([w.chunks for w in workers], _ByTurn(workers), begun)) as chunks:
            async for chunk in chunks:
                yield Chunk(chunk.block, _OfAllWorkers(chunk.trail))


def check(plan: Stage) -> None:
    for step in steps_after_workers(plan):
        if step.traits.holds_records:
            raise ValueError(
                f"with partitions, {step.label} cannot follow parallel, since it holds records of "
                "several partitions; move it before parallel"
            )


def _only_changes_elements(step: Transform) -> bool:
    return step.traits.is_one_to_one and not step.traits.holds_records


def repeated(plan: Stage) -> Stage:
    """Make each partition endless, at a place that is the same with `parallel` and without."""
    check(plan)
    steps, last = steps_of(plan), list[Transform]()
    while steps and (steps[-1].traits.workers or _only_changes_elements(steps[-1])):
        last.insert(0, steps.pop())
    workers = [step for step in steps if step.traits.workers]
    each = [step for step in steps if not step.traits.workers]
    return chained(source_of(plan), [*each, Repeat(plan, None), *workers, *last])


def divided(plan: Stage) -> tuple[Stage, list[Transform]]:
    """Return what each partition runs, and the steps that follow their merge.

    Those are `parallel`, and any last steps that give one element for each. A `batch`, `filter` or
    `take` after `parallel` decides a partition's elements, so it moves into the workers.
    """
    steps, last = steps_of(plan), list[Transform]()
    while steps and _only_changes_elements(steps[-1]):
        last.insert(0, steps.pop())
    each = [step for step in steps if not step.traits.workers]
    return chained(source_of(plan), each), [step for step in steps if step.traits.workers] + last


def joined(each: Stage, count: int, last: Sequence[Transform]) -> Stage:
    steps = [
        _ParallelPartitions(each, s.workers, s.engine, s.pool, count)
        if isinstance(s, Parallel)
        else s
        for s in last
    ]
    return chained(Partitions(each, count), steps)
