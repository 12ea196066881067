"""A timeout for a source, which does not blame it for the time in which the loop was blocked."""

import asyncio
from typing import Any

# More than the turns of the loop that it takes to connect, agree on TLS and get an answer.
_STEPS = 40


class Timeout:
    """It is like `asyncio.timeout`, but passes in steps, of which a late one counts only once."""

    def __init__(self, seconds: float) -> None:
        self._loop, self._limit = asyncio.get_running_loop(), asyncio.timeout(None)
        self._deadline, self._step_seconds = self._loop.time() + seconds, seconds / _STEPS
        self.is_paused = False

    def _step(self, left: int) -> None:
        if left or self.is_paused:
            passed = 0 if self.is_paused else 1
            self._timer = self._loop.call_later(self._step_seconds, self._step, left - passed)
        else:
            self._limit.reschedule(self._deadline)  # The loop may have rounded the steps down.

    async def __aenter__(self) -> None:
        await self._limit.__aenter__()
        self._step(_STEPS)

    async def __aexit__(self, *failure: Any) -> None:
        self._timer.cancel()
        await self._limit.__aexit__(*failure)
