"""`concat`: a source that gives other plans' records, one plan after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader.plan import Context, Traits
from loader.records import Chunks, Indices, Position
from loader.stages.parts.inputs import Input
from loader.stages.parts.joined import NEEDS_PARTITIONS, Joined
from loader.stages.parts.merge import Rule, merge


class _OneAtATime(Rule):
    async def candidates(self, inputs: Sequence[Input], alive: list[int]) -> list[int]:
        return alive[:1]

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        return np.repeat(candidates, most)


@dataclass(frozen=True)
class Concat(Joined):
    @property
    def traits(self) -> Traits:
        return Traits(
            keeps_order=all(s.traits.keeps_order for plan in self.plans for s in plan.lineage()),
            keeps_columns=True,
            cannot_move=NEEDS_PARTITIONS.format("concat"),
        )

    def signature(self) -> list[Any]:
        return ["concat", *self.descriptions()]

    @property
    def is_endless(self) -> bool:
        return self.plans[-1].is_endless

    async def known_count(self, context: Context) -> float | None:
        total: float = 0
        for plan in self.plans:
            if (count := await plan.known_count(context)) is None:
                return None
            total += count
        return total

    def chunks(self, context: Context, start: Position) -> Chunks:
        return merge(self.openers([context] * len(self.plans)), _OneAtATime(), start)
