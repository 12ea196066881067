"""From the plan that a user wrote to the one that each consumer runs."""

from contextlib import aclosing
from dataclasses import replace

from loader.plan import Context, Source, Stage, Transform, chained, source_of, steps_of
from loader.plan.stage import selecting_steps
from loader.stages.batch import Batch
from loader.stages.parts import partitions
from loader.stages.parts.jobs import Jobs
from loader.stages.parts.sharded import Sharded
from loader.stages.parts.stride import Stride
from loader.stages.take import Take

_COSTLY_SKIP = (
    "a skip that follows concat, flat_map, interleave, pack or a batched map cannot be dealt by "
    "shard, so every rank and worker fetches and processes the whole stream; skip earlier in the "
    "pipeline"
)


async def bound(listed: Stage, epoch: int, is_shared: bool, count: int | None = None) -> Stage:
    """`is_shared` tells whether there are several consumers. `count` is that of the partitions."""
    if count:
        each, last = partitions.divided(listed)
        return partitions.joined(await bound(each, epoch, is_shared), count, last)
    plan = await _shareable(listed, epoch) if is_shared else listed
    steps = _with_final_batch(steps_of(plan))
    # Stages that hold no records see all jobs as one stream, so that batches stay whole.
    at = next((i for i, step in enumerate(steps) if step.traits.workers), len(steps))
    while at and not steps[at - 1].traits.holds_records:
        at -= 1
    return chained(source_of(plan), [*steps[:at], Jobs(plan), *steps[at:]])


def for_the_caller(plan: Stage) -> Stage:
    """Adapt a plan whose output goes to the caller with no queue between."""
    if isinstance(plan, Batch):
        return replace(plan, collation=replace(plan.collation, may_defer=True))
    return plan


def _with_final_batch(steps: list[Transform]) -> list[Transform]:
    last = next((s for s in reversed(steps) if not s.traits.is_per_record), None)
    return [replace(s, is_final=True) if s is last and isinstance(s, Batch) else s for s in steps]


async def _shareable(plan: Stage, epoch: int) -> Stage:
    source, steps, selecting = source_of(plan), steps_of(plan), selecting_steps(plan)
    counting = _with_whole_batches(steps[len(selecting) :])
    if not selecting:
        plans = [await _shareable(inner, epoch) for inner in source.input_plans]
        return chained(source.with_input_plans(plans), counting)
    if not selecting[-1].is_deterministic():
        raise ValueError(
            "with deterministic=False, ranks and workers cannot agree on a take or a skip"
        )
    # Every consumer runs the selection, so what does not bear on it is moved after it.
    deciding = [step for step in selecting if not step.traits.workers]
    while deciding and (deciding[-1].traits.is_one_to_one or deciding[-1].traits.selects):
        deciding.pop()
    cutting = [step for step in selecting if step.traits.selects]
    kept = set(map(id, deciding + cutting))
    selection = [step for step in selecting if id(step) in kept]
    moved = [step for step in selecting if id(step) not in kept]
    return chained(await _selected(source, selection, epoch), moved + counting)


async def _selected(source: Source, steps: list[Transform], epoch: int) -> Stage:
    """Return a plan that gives each consumer its share of what these steps give a sole one."""
    if any(step.traits.takes is not None for step in steps):
        return Stride(chained(source, steps))
    is_dealable = all(step.traits.is_per_record or step.traits.selects for step in steps)
    if not (is_dealable and isinstance(source, Sharded)):
        return Stride(chained(source, steps), _COSTLY_SKIP)
    # Find where in each shard the skipping ends, and deal the rest.
    skips = [(i, count) for i, step in enumerate(steps) if (count := step.traits.skips)]
    if skips:
        at, count = skips[-1]
        skipped, position = Take(chained(source, steps[:at]), count), {"count": 0}
        async with aclosing(skipped.chunks(Context(epoch), None)) as chunks:
            async for chunk in chunks:
                position = chunk.trail.after(len(chunk) - 1)
        is_all = position["count"] < count
        source = replace(source, unskipped=[]) if is_all else source.after(position["upstream"])
    return chained(source, [step for step in steps if not step.traits.selects])


def _with_whole_batches(steps: list[Transform]) -> list[Transform]:
    """Have workers divide a `take` so that at most one of them ends with a short batch."""
    sized, unit = [], 1
    for step in reversed(steps):
        if isinstance(step, Take):
            step = replace(step, unit=unit)
        elif not step.traits.is_one_to_one:
            unit = step.traits.batch_size or 1
        sized.append(step)
    return sized[::-1]
