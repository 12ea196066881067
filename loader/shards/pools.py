"""The threads and the open files that all the readers of one iteration share."""

import asyncio

from loader.util.tasks import CORES, Threads

# Each one grows a heap of its own, so there are no more than can be busy beside the loop.
CPU_THREADS = max(1, min(8, CORES - 1))
_MOST_SHORT_READS = 64


class Pools:
    def __init__(self) -> None:
        self.cpu = Threads(CPU_THREADS)
        self.short_reads = asyncio.Semaphore(_MOST_SHORT_READS)

    async def aclose(self) -> None:
        self.cpu.shutdown()
