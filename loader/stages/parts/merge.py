"""Taking each record from one of a few inputs, as a rule picks them: for `mix` and `parallel`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from loader.errors import StateError
from loader.records.chunk import (
    CHUNK_RECORDS,
    Chunk,
    Chunks,
    Indices,
    Position,
    SourceProgress,
    Trail,
    concat,
)
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

# Given step numbers and the inputs that have not ended, it gives an input for each step.
Rule: TypeAlias = Callable[[np.ndarray, list[int]], Indices]


def merge_start(inputs: Sequence[Position]) -> Position:
    return {"inputs": list(inputs), "drawn": [0] * len(inputs), "ended": []}


class _Place(NamedTuple):
    """An input at one moment. Its position is worked out only if someone asks."""

    before: Position  # or a function that gives it
    trail: Trail | None = None
    used: int = 0
    drawn: int = 0

    def after(self, count: int) -> Position:
        if self.trail and self.used + count:
            return self.trail.after(self.used + count - 1)
        return self.before() if callable(self.before) else self.before


class _Input:
    def __init__(self, chunks: Chunks, start: Position, drawn: int) -> None:
        self.queue = ReadAhead(chunks, max_records=0)
        self.place = _Place(start, drawn=drawn)
        self.chunk: Chunk | None = None

    @property
    def available(self) -> int:
        return len(self.chunk) - self.place.used if self.chunk else 0

    def hold(self, chunk: Chunk | None) -> None:
        if chunk:
            before, trail, used, drawn = self.place
            if trail:
                before = lambda: trail.after(used - 1)  # noqa: E731
            self.chunk, self.place = chunk, _Place(before, chunk.trail, 0, drawn)

    def take(self, count: int) -> Chunk:
        assert self.chunk
        before, trail, used, drawn = self.place
        part = self.chunk.slice(used, used + count)
        self.place = _Place(before, trail, used + count, drawn + count)
        if not self.available:
            self.chunk = None
        return part


async def merge(
    openers: Sequence[Callable[[Position], Chunks]],
    rule: Rule,
    start: Position,
    *,
    stop_at_first: bool = False,
) -> Chunks:
    """An input is known to have ended only when it is picked, so timing decides nothing."""
    resumed, start = start is not None, start or merge_start([None] * len(openers))
    ended: list[int] = start["ended"]
    inputs = [
        _Input(opener(position), position, drawn)
        for opener, position, drawn in zip(openers, start["inputs"], start["drawn"], strict=True)
    ]
    try:
        while alive := [index for index in range(len(inputs)) if index not in ended]:
            for index in alive:
                if not inputs[index].chunk:
                    inputs[index].hold(inputs[index].queue.poll())
            if resumed:
                await _check_resumed([inputs[index] for index in alive])
                resumed = False
            step = sum(each.place.drawn for each in inputs) + len(ended)
            most = min(sum(each.available for each in inputs) or 1, 2 * CHUNK_RECORDS)
            picks = rule(np.arange(step, step + most, dtype=np.int64), alive)
            head = inputs[picks[0]]
            if head.chunk:
                yield _stretch(inputs, picks, ended)
                continue
            head.hold(await head.queue.get())
            if not head.chunk:
                if stop_at_first:
                    return
                ended = [*ended, int(picks[0])]
    finally:
        await tasks.cancel([each.queue.task for each in inputs])


async def _check_resumed(inputs: list[_Input]) -> None:
    """Refuse a changed input before any record of another. Other errors wait for their turn."""
    for each in inputs:
        try:
            each.hold(None if each.chunk else await each.queue.get())
        except Exception as error:
            if isinstance(error, StateError):
                raise


def _stretch(inputs: list[_Input], picks: Indices, ended: list[int]) -> Chunk:
    """The picked records, up to the first that is not in hand."""
    grouped = np.argsort(picks, kind="stable")
    counts = np.bincount(picks, minlength=len(inputs))
    nth = np.empty_like(grouped)  # how many times the same input was picked before
    nth[grouped] = np.arange(len(picks)) - np.repeat(counts.cumsum() - counts, counts)
    in_hand = nth < np.array([each.available for each in inputs])[picks]
    if not in_hand.all():
        picks = picks[: in_hand.argmin()]
        counts = np.bincount(picks, minlength=len(inputs))
    places = [each.place for each in inputs]
    parts = [each.take(n).block for each, n in zip(inputs, counts.tolist(), strict=True) if n]
    block = concat(parts)
    if len(parts) > 1:
        block = block.permuted((counts.cumsum() - counts)[picks] + nth[: len(picks)])
    return Chunk(block, _trail(places, picks, nth, ended))


def _trail(places: list[_Place], picks: Indices, nth: Indices, ended: list[int]) -> Trail:
    def taken(i: int) -> list[tuple[_Place, int]]:
        counts = np.bincount(picks[: i + 1], minlength=len(places))
        return list(zip(places, counts.tolist(), strict=True))

    def progress(i: int) -> SourceProgress:
        return SourceProgress(drawn=tuple(place.drawn + count for place, count in taken(i)))

    def after(i: int) -> Position:
        inputs = [place.after(count) for place, count in taken(i)]
        return {"inputs": inputs, "drawn": list(progress(i).drawn), "ended": ended}

    def origin(i: int) -> str:
        place = places[int(picks[i])]
        assert place.trail
        return place.trail.origin(place.used + int(nth[i]))

    return Trail(after, origin, progress)
