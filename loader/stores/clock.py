"""The clock behind pauses between requests. Tests speed it up, in their workers too."""

import asyncio
import os
import time

SPEED = "SHARDLOADER_TEST_CLOCK_SPEED"


def _speed() -> float:
    return float(os.environ.get(SPEED, 1))


def now() -> float:
    return time.monotonic() * _speed()


async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds / _speed())
