"""From the plan that a user wrote to the one that each consumer runs."""

from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

from loader.plan.stage import Context, Stage, Transform, chained, source_of, steps_of
from loader.stages.batch import Batch
from loader.stages.columns import Fields
from loader.stages.map import Filter, Map
from loader.stages.mix import Mix
from loader.stages.parallel import Parallel
from loader.stages.parts.jobs import Jobs
from loader.stages.parts.sharded import Sharded
from loader.stages.parts.skip_damaged import SkipDamaged
from loader.stages.parts.stride import Stride
from loader.stages.prefetch import Prefetch
from loader.stages.repeat import Repeat
from loader.stages.shuffle import Shuffle
from loader.stages.take import Skip, Take

# Their position is that of their input, and a `take` adds only a count.
_ONE_RECORD_AT_A_TIME = (Map, Fields, Filter, SkipDamaged, Prefetch)
PASSING = (*_ONE_RECORD_AT_A_TIME, Batch)
_COSTLY_SKIP = (
    "a skip that follows flat_map, interleave, pack or a batched map cannot be dealt by shard, so "
    "every rank and worker fetches and processes the whole stream; skip earlier in the pipeline"
)


async def bound(listed: Stage, epoch: int, is_shared: bool) -> Stage:
    """`is_shared` tells whether there are several consumers."""
    plan = await _shareable(listed, epoch) if is_shared else listed
    steps = _with_final_batch(steps_of(plan))
    # Stages that hold no records see all jobs as one stream, so that batches stay whole.
    at = next((i for i, step in enumerate(steps) if isinstance(step, Parallel)), len(steps))
    while at and isinstance(steps[at - 1], (*PASSING, Take)):
        at -= 1
    return chained(source_of(plan), [*steps[:at], Jobs(plan), *steps[at:]])


def _with_final_batch(steps: list[Transform]) -> list[Transform]:
    last = next((s for s in reversed(steps) if not isinstance(s, _ONE_RECORD_AT_A_TIME)), None)
    return [replace(s, is_final=True) if s is last and isinstance(s, Batch) else s for s in steps]


def selecting_steps(plan: Stage) -> list[Transform]:
    """The steps up to the last `take` or `skip` that picks records from an unshuffled source."""
    if isinstance(source_of(plan), Mix):
        return []
    steps = list(takewhile(_keeps_the_listed_order, steps_of(plan)))
    while steps and not isinstance(steps[-1], Take | Skip):
        steps.pop()
    return steps


def _keeps_the_listed_order(step: Transform) -> bool:
    return step.is_undone if isinstance(step, Batch) else not isinstance(step, Shuffle | Repeat)


async def _shareable(plan: Stage, epoch: int) -> Stage:
    source, steps, selecting = source_of(plan), steps_of(plan), selecting_steps(plan)
    counting = _with_whole_batches(steps[len(selecting) :])
    if isinstance(source, Mix):
        plans = tuple([await _shareable(inner, epoch) for inner in source.plans])
        return chained(replace(source, plans=plans), counting)
    if not selecting:
        return chained(source, counting)
    if not selecting[-1].is_deterministic():
        raise ValueError("with deterministic=False, consumers cannot agree on a take or a skip")
    # Every consumer runs the selection, so what does not bear on it is moved after it.
    deciding = [step for step in selecting if not isinstance(step, Parallel)]
    while deciding and (deciding[-1].is_one_to_one or isinstance(deciding[-1], Take | Skip)):
        deciding.pop()
    cutting = [step for step in selecting if isinstance(step, Take | Skip)]
    kept = set(map(id, deciding + cutting))
    selection = [step for step in selecting if id(step) in kept]
    moved = [step for step in selecting if id(step) not in kept]
    assert isinstance(source, Sharded)
    return chained(await _selected(source, selection, epoch), moved + counting)


async def _selected(source: Sharded, steps: list[Transform], epoch: int) -> Stage:
    """A plan that gives each consumer its share of what these steps give a sole one."""
    if any(isinstance(step, Take) for step in steps):
        return Stride(chained(source, steps))
    if not all(isinstance(step, (*_ONE_RECORD_AT_A_TIME, Skip)) for step in steps):
        return Stride(chained(source, steps), _COSTLY_SKIP)
    # Find where in each shard the skipping ends, and deal the rest.
    skips = [(i, step) for i, step in enumerate(steps) if isinstance(step, Skip) and step.count]
    if skips:
        at, skip = skips[-1]
        skipped, position = Take(chained(source, steps[:at]), skip.count), {"count": 0}
        async with aclosing(skipped.chunks(Context(epoch), None)) as chunks:
            async for chunk in chunks:
                position = chunk.trail.after(len(chunk) - 1)
        is_all = position["count"] < skip.count
        source = replace(source, unskipped=[]) if is_all else source.after(position["upstream"])
    return chained(source, [step for step in steps if not isinstance(step, Skip)])


def _with_whole_batches(steps: list[Transform]) -> list[Transform]:
    """Have workers divide a `take` so that at most one of them ends with a short batch."""
    sized, unit = [], 1
    for step in reversed(steps):
        if isinstance(step, Take):
            step = replace(step, unit=unit)
        elif isinstance(step, Batch):
            unit = step.size
        elif isinstance(step, Parallel) or not step.is_one_to_one:
            unit = 1
        sized.append(step)
    return sized[::-1]
