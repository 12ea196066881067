"""Taking each record from one of several inputs, as a rule picks them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from loader.records import (
    CHUNK_RECORDS,
    Block,
    Chunk,
    Chunks,
    History,
    Indices,
    Position,
    SourceProgress,
    Trail,
    concat,
)
from loader.stages.parts.inputs import Input, check_resumed
from loader.util import tasks
from loader.util.read_ahead import ReadAhead

Opener: TypeAlias = Callable[[Position], Chunks]


class Rule(ABC):
    """`drawn` has the count of records taken from each input."""

    stops_at_first = False

    async def candidates(self, inputs: Sequence[Input], alive: list[int]) -> list[int]:
        """Return those of the inputs not ended that it may pick now. No other is read."""
        return alive

    def read_ahead(self, inputs: Sequence[Input], candidates: list[int]) -> list[int]:
        """Return those that work before they are picked."""
        return candidates

    @abstractmethod
    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        """Return the input for each of the next records: at least one, and about `most`."""


def merge_start(inputs: Sequence[Position]) -> Position:
    return {"inputs": list(inputs), "drawn": [0] * len(inputs), "ended": []}


class _Merged(Trail, frozen=True):
    histories: list[History]
    before: list[int]  # the count drawn from each input
    picks: Indices
    ended: list[int]

    def _drawn(self, i: int) -> list[int]:
        counts = np.bincount(self.picks[: i + 1], minlength=len(self.before))
        return list((counts + self.before).tolist())

    def after(self, i: int) -> Position:
        drawn = self._drawn(i)
        inputs = [each.after(count - 1) for each, count in zip(self.histories, drawn, strict=True)]
        return {"inputs": inputs, "drawn": drawn, "ended": self.ended}

    def find(self, i: int) -> tuple[Trail, int]:
        return self.histories[self.picks[i]], self._drawn(i)[self.picks[i]] - 1

    def progress(self, i: int) -> SourceProgress:
        return SourceProgress(drawn=tuple(self._drawn(i)))


async def merge(openers: Sequence[Opener], rule: Rule, start: Position) -> Chunks:
    """Merge the inputs. One is known to have ended only when picked, so timing decides nothing."""
    saved = start or merge_start([None] * len(openers))
    ended: list[int] = saved["ended"]
    inputs = [
        Input(ReadAhead(opener(position), max_records=0), position, drawn)
        for opener, position, drawn in zip(openers, saved["inputs"], saved["drawn"], strict=True)
    ]
    alive, is_unchecked = [n for n in range(len(inputs)) if n not in ended], bool(start)
    try:
        while candidates := await rule.candidates(inputs, alive):
            if is_unchecked:
                await check_resumed([inputs[index] for index in candidates])
                is_unchecked = False
            for index in rule.read_ahead(inputs, candidates):
                inputs[index].poll()
            most = min(sum(each.available for each in inputs) or 1, 2 * CHUNK_RECORDS)
            picks = rule.picks([each.drawn for each in inputs], len(ended), candidates, most)
            if inputs[picks[0]].available:
                yield _stretch(inputs, picks, ended)
            elif not await inputs[picks[0]].has_more():
                if rule.stops_at_first:
                    return
                ended = [*ended, int(picks[0])]
                alive.remove(picks[0])
    finally:
        await tasks.cancel([each.queue.task for each in inputs])


def stretch_turns(trail: Trail) -> tuple[Indices, Indices]:
    """Return the input of each record in a chunk of `merge`, and its number within that input."""
    assert isinstance(trail, _Merged)
    picks = trail.picks
    return picks, np.take(trail.before, picks) + _times_picked_before(picks, len(trail.before))


def _times_picked_before(picks: Indices, inputs: int) -> Indices:
    grouped, counts = np.argsort(picks, kind="stable"), np.bincount(picks, minlength=inputs)
    nth = np.empty_like(grouped)
    nth[grouped] = np.arange(len(picks)) - np.repeat(counts.cumsum() - counts, counts)
    return nth


def _stretch(inputs: list[Input], picks: Indices, ended: list[int]) -> Chunk:
    """Take the picked records, up to the first that is not in hand."""
    nth = _times_picked_before(picks, len(inputs))
    in_hand = nth < np.array([each.available for each in inputs])[picks]
    if not in_hand.all():
        picks = picks[: in_hand.argmin()].copy()
    counts = np.bincount(picks, minlength=len(inputs))
    before = [each.drawn for each in inputs]
    trail = _Merged([each.history for each in inputs], before, picks, ended)
    parts: list[Block] = []
    for each, count in zip(inputs, counts.tolist(), strict=True):
        each.take(count, parts)
    block = concat(parts)
    if len(parts) > 1:
        block = block.permuted((counts.cumsum() - counts)[picks] + nth[: len(picks)])
    return Chunk(block, trail)
