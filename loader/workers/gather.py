"""Joining small chunks before they leave a worker, since each parcel costs both sides alike."""

import asyncio
from contextlib import aclosing, suppress

from loader.records import CHUNK_RECORDS, Chunk, Chunks, History, concat
from loader.stats import sizes
from loader.util.read_ahead import ReadAhead

_LONGEST_WAIT = 0.025
_ENOUGH_BYTES = 256 << 10


async def gathered(chunks: Chunks) -> Chunks:
    """The first chunk goes at once, and an error comes after the records before it."""
    wait = 0.0
    async with aclosing(ReadAhead(chunks, max_records=0)) as queue:
        while chunk := await queue.get():
            yield _joined(await _with_more(chunk, queue, wait))
            wait = _LONGEST_WAIT


async def _with_more(chunk: Chunk, queue: ReadAhead[Chunk], wait: float) -> list[Chunk]:
    held, count = [chunk], len(chunk)
    enough = min(CHUNK_RECORDS, count * _ENOUGH_BYTES / max(1, sizes.of_block(chunk.block)))
    # Either the time is up, or the queue has an error, which it will raise again.
    with suppress(Exception):
        async with asyncio.timeout(wait):
            # A lone record goes before the next is made, which may overwrite the same buffer.
            while wait and count < enough and len(held[-1]) > 1 and (more := await queue.get()):
                held.append(more)
                count += len(more)
    return held


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    history, count = History(chunks[0].trail, 0), len(chunks[0])
    for chunk in chunks[1:]:
        history, count = history.plus(count, chunk.trail), count + len(chunk)
    return Chunk(concat([chunk.block for chunk in chunks]), history)
