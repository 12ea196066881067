"""A timeout for a source, which does not blame it for the time in which the loop was blocked."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# More than the turns of the loop that it takes to connect, agree on TLS and get an answer.
_STEPS = 40


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """Time out like `asyncio.timeout`, but in steps, of which a late one counts only once."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    timer: asyncio.TimerHandle

    def step(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / _STEPS, step, left - 1)
        else:
            limit.reschedule(deadline)  # the loop may have rounded the steps down

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds / _STEPS, step, _STEPS - 1)
        try:
            yield
        finally:
            timer.cancel()
