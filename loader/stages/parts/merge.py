"""Taking each record from one of a few inputs, as a rule picks them: for `mix` and `parallel`."""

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

# Given step numbers and the inputs that have not ended, a rule gives an input for each step.
Rule: TypeAlias = Callable[[np.ndarray, list[int]], Indices]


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


async def merge(
    openers: Sequence[Callable[[Position], Chunks]],
    rule: Rule,
    start: Position,
    *,
    stop_at_first: bool = False,
) -> Chunks:
    """Merge the inputs. One is known to have ended only when picked, so timing decides nothing."""
    saved = start or merge_start([None] * len(openers))
    ended: list[int] = saved["ended"]
    inputs = [
        Input(ReadAhead(opener(position), max_records=0), position, drawn)
        for opener, position, drawn in zip(openers, saved["inputs"], saved["drawn"], strict=True)
    ]
    try:
        if start:
            await check_resumed([each for n, each in enumerate(inputs) if n not in ended])
        while alive := [index for index in range(len(inputs)) if index not in ended]:
            for index in alive:
                inputs[index].poll()
            step = sum(each.drawn for each in inputs) + len(ended)
            most = min(sum(each.available for each in inputs) or 1, 2 * CHUNK_RECORDS)
            picks = rule(np.arange(step, step + most, dtype=np.int64), alive)
            if inputs[picks[0]].available:
                yield _stretch(inputs, picks, ended)
            elif not await inputs[picks[0]].has_more():
                if stop_at_first:
                    return
                ended = [*ended, int(picks[0])]
    finally:
        await tasks.cancel([each.queue.task for each in inputs])


def _stretch(inputs: list[Input], picks: Indices, ended: list[int]) -> Chunk:
    """Take the picked records, up to the first that is not in hand."""
    grouped = np.argsort(picks, kind="stable")
    counts = np.bincount(picks, minlength=len(inputs))
    nth = np.empty_like(grouped)  # how many times the same input was picked before
    nth[grouped] = np.arange(len(picks)) - np.repeat(counts.cumsum() - counts, counts)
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
