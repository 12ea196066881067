"""The sources behind `interleave_datasets`, and `concatenate_datasets`.

`datasets` looks one record ahead, so a source counts as exhausted as soon as it has given its last
record. Whether it has follows from the position, so a state needs nothing more than that of a mix.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.plan import Context
from loader.records import (
    Chunk,
    Chunks,
    Indices,
    Position,
    SourceProgress,
    Wrapped,
)
from loader.stages.concat import Concat
from loader.stages.mix import AtRandom, Mix, budget_shares
from loader.stages.parts.inputs import Input
from loader.stages.parts.joined import Joined
from loader.stages.parts.merge import Rule, merge

FIRST, ALL, EACH_ONCE = "first_exhausted", "all_exhausted", "all_exhausted_without_replacement"


class _InTurn(Rule):
    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        first = int(np.take(drawn, candidates).argmin())
        picks: Indices = np.take(candidates, np.arange(first, first + most), mode="wrap")
        return picks


class _UntilExhausted(Rule):
    """Follow another rule, and pause it after each record that may exhaust its source."""

    def __init__(self, rule: Rule, stop: str) -> None:
        self._rule, self.stops_at_first = rule, stop == FIRST
        self._sure: dict[int, int] = {}  # The records in hand of each source not yet exhausted.

    async def candidates(self, inputs: Sequence[Input], alive: list[int]) -> list[int]:
        self._sure = {}
        for number in alive:
            each = inputs[number]
            if not each.drawn:
                self._sure[number] = 1
            elif await each.has_more():
                each.poll()
                if count := each.available if self.stops_at_first else _in_first_pass(each):
                    self._sure[number] = count
        is_over = len(self._sure) < len(alive) if self.stops_at_first else not self._sure
        return [] if is_over else alive

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        picks = self._rule.picks(drawn, ended, candidates, most)
        for number, count in self._sure.items():
            if len(turns := np.flatnonzero(picks == number)) >= count:
                picks = picks[: turns[count - 1] + 1]
        return picks


def _in_first_pass(repeated: Input) -> int:
    def is_later(number: int) -> bool:
        return bool(repeated.history.after(number)["pass"])

    in_hand = range(repeated.drawn, repeated.drawn + repeated.available)
    if is_later(in_hand[0]):
        return 0
    return bisect_left(in_hand, True, key=is_later) if is_later(in_hand[-1]) else len(in_hand)


@dataclass(frozen=True)
class Interleaved(Joined):
    """Its plans take turns, unless they have weights. For `ALL`, each ends in an endless repeat."""

    stop: str
    weights: tuple[int, ...] | None = None
    seed: int = 0

    label = "interleave_datasets"
    traits = Mix.traits

    def signature(self) -> list[Any]:
        return [self.label, self.stop, self.weights, self.seed, *self.descriptions()]

    def chunks(self, context: Context, start: Position) -> Chunks:
        seed = context.seed(self.seed, "interleave", len(context.path))
        rule: Rule = AtRandom(seed, self.weights, False) if self.weights else _InTurn()
        rule = rule if self.stop == EACH_ONCE else _UntilExhausted(rule, self.stop)
        # The order of the shards decides where it stops, and the recipe has settled that order.
        context = replace(context, shard_shuffle=None)
        shares = budget_shares(context, self.weights or [1] * len(self.plans))
        return merge(self.openers(shares), rule, start)


class _InPlan(Wrapped, frozen=True):
    earlier: tuple[int, ...]  # The count of records in each plan before this one.
    before: int
    plans: int

    def after(self, i: int) -> Position:
        drawn = [*self.earlier, self.before + i + 1]
        return {"drawn": drawn, "upstream": self.inner.after(i)}

    def progress(self, i: int) -> SourceProgress:
        later = (0,) * (self.plans - len(self.earlier) - 1)
        return SourceProgress(drawn=(*self.earlier, self.before + i + 1, *later))


@dataclass(frozen=True)
class Chain(Concat):
    """A `concat` for thousands of plans, one for each shard. It keeps one position, not all."""

    def signature(self) -> list[Any]:
        return ["chain", *self.descriptions()]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        drawn, position = (start["drawn"], start["upstream"]) if start else ([0], None)
        earlier, count = tuple(drawn[:-1]), drawn[-1]
        for number in range(len(earlier), len(self.plans)):
            own = replace(context, path=(*context.path, number))
            async with aclosing(self.plans[number].run(own, position)) as chunks:
                async for chunk in chunks:
                    yield Chunk(chunk.block, _InPlan(chunk.trail, earlier, count, len(self.plans)))
                    count += len(chunk)
            earlier, count, position = (*earlier, count), 0, None
