"""One of several inputs whose records take turns."""

from collections.abc import Sequence

from loader.errors import StateError
from loader.records import Block, Chunk, History, Position
from loader.util.read_ahead import ReadAhead

_RUNNING_LOW = 256  # records


class Input:
    """It takes a second chunk as the first runs low, so that a stretch need not end with it."""

    def __init__(self, queue: ReadAhead[Chunk], start: Position, drawn: int = 0) -> None:
        self.queue, self.drawn = queue, drawn
        self.history = History.starting(start, drawn)
        self._chunks: list[Chunk] = []
        self._used = self.available = 0

    def _hold(self, chunk: Chunk | None) -> None:
        if chunk:
            first = self.drawn + self.available
            self.history = self.history.since(self.drawn - 1).plus(first, chunk.trail)
            self._chunks.append(chunk)
            self.available += len(chunk)

    def poll(self) -> None:
        if not self._chunks:
            self._hold(self.queue.poll())
        if len(self._chunks) == 1 and self.available < _RUNNING_LOW and self.queue.is_ready:
            self._hold(self.queue.poll())

    async def has_more(self) -> bool:
        if not self._chunks:
            self._hold(await self.queue.get())
        return bool(self._chunks)

    def take(self, count: int, parts: list[Block]) -> int:
        """Add the next records to `parts`, and return their share of the bytes."""
        self.drawn, self.available, nbytes = self.drawn + count, self.available - count, 0
        while count:
            chunk, start = self._chunks[0], self._used
            length = len(chunk)
            taken = min(count, length - start)
            parts.append(chunk.block.slice(start, start + taken))
            nbytes, count = nbytes + chunk.nbytes * taken // length, count - taken
            self._used = (start + taken) % length
            if not self._used:
                del self._chunks[0]
        return nbytes


async def check_resumed(inputs: Sequence[Input]) -> None:
    """Refuse a changed input before any record of another. Other errors wait for their turn."""
    for each in inputs:
        each.poll()
    for each in inputs:
        try:
            await each.has_more()
        except Exception as error:
            if isinstance(error, StateError):
                raise
