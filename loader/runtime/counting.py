"""Counting a plan's elements, apart from any iteration of its stream."""

import math
from contextlib import aclosing

from loader.errors import LoaderError
from loader.plan import Context, Stage, source_of
from loader.plan.dealing import Consumer
from loader.resume.state import Layout
from loader.runtime.iteration import Iteration
from loader.runtime.loop_thread import wait_for

# Asking each of more shards than this would keep somebody waiting.
_MOST_SHARDS_ASKED = 64


async def _known(listed: Stage) -> int | None:
    async with (context := Context(0)).resources:
        count = await listed.known_count(context)
    return None if count is None or count == math.inf else int(count)


def exact(plan: Stage, epoch: int) -> int:
    """Count what one rank would give if it had the whole stream."""
    if plan.is_endless:
        raise ValueError("this stream is endless, so it has no count; count it before repeat()")

    async def count() -> int:
        listed = await plan.listed()
        if (known := await _known(listed)) is not None:
            return known
        iteration = Iteration(listed, epoch, Layout.of(listed, Consumer()), None)
        async with aclosing(iteration.chunks()) as chunks:
            return sum([len(chunk) async for chunk in chunks])

    return wait_for(count)


def if_cheap(listed: Stage) -> int | None:
    """Return the count if a few footers or sizes tell it."""
    if len(source_of(listed).shard_names()) > _MOST_SHARDS_ASKED:
        return None
    try:
        return wait_for(lambda: _known(listed))
    except LoaderError:  # It comes again, in its turn, when the shard is read.
        return None
