"""For a stage that takes a fixed count of inputs, and arranges them by their lengths.

A position is a replay of the window, and the count of its outputs given. It also has a hash of the
lengths: with other lengths, that count would leave out some records and repeat others.
"""

import zlib
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from loader.plan import Context, Transform
from loader.records import Block, Chunk, History, Indices, Picked, Position, Trail, concat
from loader.resume.replay import Replay, Replayed, Span, replay_error


class _Arranged(Replayed, frozen=True):
    numbers: range
    own: dict[str, int]
    origins: Indices  # for each output, one of its records in the window
    noun: str

    def span(self, i: int) -> Span:
        numbers, own = self.numbers, {**self.own, "given": i + 1}
        return Span(numbers.start, numbers.stop, numbers[self.origins[i]], own)

    def origin(self, i: int) -> str:
        return f"the {self.noun} that holds {super().origin(i)}"


class RecordWindow(NamedTuple):
    number: int
    block: Block
    inputs: History
    numbers: range  # of its records, among the inputs
    saved: Position  # if the run resumes within this window

    @property
    def records(self) -> Chunk:
        return Chunk(self.block, Picked(self.inputs, self.numbers))

    @property
    def given(self) -> int:
        """This many of its outputs came before the saved position."""
        return self.saved["given"] if self.saved else 0

    def trail(self, lengths: NDArray[Any], origins: Indices, noun: str) -> Trail:
        """Return the trail of all its outputs, given or not."""
        digest = zlib.crc32(lengths.astype("<f8").tobytes())
        own = {"window": self.number, "count": len(self.numbers), "lengths": digest}
        if self.saved and not own.items() <= self.saved.items():
            raise replay_error()
        return _Arranged(self.inputs, self.numbers, own, origins, noun)


async def windows(
    step: Transform, context: Context, start: Position, size: int
) -> AsyncGenerator[RecordWindow, None]:
    """An error holds an unfinished window back, so that a resume gives the undisturbed order."""
    replay = Replay(start, 0, start["count"] if start else 0)
    before, first = start["window"] if start else 0, 0
    blocks: list[Block] = []

    def taken(stop: int) -> RecordWindow:
        nonlocal blocks, first
        number, saved = before + first // size, None if first else start
        window = RecordWindow(number, concat(blocks), replay.history, range(first, stop), saved)
        blocks, first = [], stop
        replay.forget_before(stop)
        return window

    async with step.inputs(context, replay.anchor) as inputs:
        async for chunk in inputs:
            number, used = replay.add(chunk), 0
            for stop in range(first + size, replay.count + 1, size):
                blocks.append(chunk.block.slice(used, stop - number))
                used = stop - number
                yield taken(stop)
            if used < len(chunk):
                blocks.append(chunk.block.slice(used, len(chunk)))
    replay.end()
    if blocks:
        yield taken(replay.count)
