"""Counting a plan's elements, apart from any iteration of its stream."""

import math
from contextlib import aclosing
from itertools import dropwhile

from loader.errors import LoaderError
from loader.plan import Context, Stage, source_of, steps_of
from loader.plan.dealing import Consumer
from loader.plan.stage import selecting_steps
from loader.resume.state import Layout
from loader.runtime.iteration import Iteration
from loader.runtime.loop_thread import wait_for

# Asking each of more shards than this would keep somebody waiting.
_MOST_SHARDS_ASKED = 64


async def _known(listed: Stage) -> int | None:
    async with (context := Context(0)).resources:
        count = await listed.known_count(context)
    return None if count is None or count == math.inf else int(count)


def _is_the_same_on_any_layout(listed: Stage) -> bool:
    """Each rank has a short last batch of its own, its own `take` after a shuffle, and so on."""
    steps = steps_of(listed)[len(selecting_steps(listed)) :]
    # Each rank also has its own random numbers, which a later filter may go by.
    since_a_draw = dropwhile(lambda step: step.draws is None, steps_of(listed))
    if source_of(listed).input_plans or any(step.count_for(0) is None for step in since_a_draw):
        return False
    return all(
        step.traits.is_per_record
        or (step.count_for(0) is not None and not (step.traits.batch_size or step.traits.selects))
        for step in steps
    )


def exact(plan: Stage, epoch: int, ranks: int, partitions: int | None) -> int:
    if plan.is_endless:
        raise ValueError("this stream is endless, so it has no count; count it before repeat()")

    async def by_reading(listed: Stage, layout: Layout) -> int:
        async with aclosing(Iteration(listed, epoch, layout, None).chunks()) as chunks:
            return sum([len(chunk) async for chunk in chunks])

    async def count() -> int:
        listed = await plan.listed()
        if (ranks == 1 and not partitions) or _is_the_same_on_any_layout(listed):
            known, alone = await _known(listed), Layout.of(listed, Consumer())
            return await by_reading(listed, alone) if known is None else known
        layouts = (Layout.of(listed, Consumer(rank, ranks), partitions) for rank in range(ranks))
        return sum([await by_reading(listed, layout) for layout in layouts])

    return wait_for(count)


def if_cheap(listed: Stage) -> int | None:
    """Return the count if a few footers or sizes tell it."""
    if len(source_of(listed).shard_names()) > _MOST_SHARDS_ASKED:
        return None
    try:
        return wait_for(lambda: _known(listed))
    except LoaderError:  # It comes again, in its turn, when the shard is read.
        return None
