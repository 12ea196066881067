"""`mix`: a source whose records are drawn at random from other plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader.plan import Context, Traits, source_of
from loader.records import Chunks, Indices, Position
from loader.stages.parts.joined import NEEDS_PARTITIONS, Joined
from loader.stages.parts.merge import Rule, merge
from loader.util import seeds

_WEIGHT_UNITS = 1 << 40


def in_units(weights: Sequence[float]) -> tuple[int, ...]:
    """Make integers of the weights, so that no rounding differs between machines."""
    return tuple(max(int(w > 0), round(w / max(weights) * _WEIGHT_UNITS)) for w in weights)


def budget_shares(context: Context, weights: Sequence[float]) -> list[Context]:
    """Half of the budget goes by weight, so that the busiest sources read furthest ahead."""
    count, total = sum(map(bool, weights)), sum(weights)
    return [context.one_of(count, (1 / count + weight / total) / 2) for weight in weights]


@dataclass
class AtRandom(Rule):
    seed: int
    weights: Sequence[int]
    stops_at_first: bool

    def picks(self, drawn: list[int], ended: int, candidates: list[int], most: int) -> Indices:
        bounds = np.array(self.weights, dtype=np.uint64)[candidates].cumsum()
        steps = np.arange(most, dtype=np.int64) + sum(drawn) + ended
        lots = seeds.random_bits(self.seed, steps) % bounds[-1]
        picks: Indices = np.take(candidates, np.searchsorted(bounds, lots, side="right"))
        return picks


@dataclass(frozen=True)
class Mix(Joined):
    weights: tuple[int, ...]
    seed: int
    stop: str

    label = "mix"
    traits = Traits(
        keeps_order=False, keeps_columns=True, cannot_move=NEEDS_PARTITIONS.format("mix")
    )

    def signature(self) -> list[Any]:
        return ["mix", self.weights, self.seed, self.stop, *self.descriptions()]

    def settings(self) -> dict[str, Any]:
        weights = [float(f"{weight / sum(self.weights):.9g}") for weight in self.weights]
        return {"weights": weights, "seed": self.seed, "stop": self.stop, **super().settings()}

    @property
    def is_endless(self) -> bool:
        drawn = (plan for plan, weight in zip(self.plans, self.weights, strict=True) if weight)
        return (all if self.stop == "first" else any)(plan.is_endless for plan in drawn)

    def _depth(self) -> int:
        inner = (source_of(plan) for plan in self.plans)
        return max((source._depth() + 1 for source in inner if isinstance(source, Mix)), default=0)

    def chunks(self, context: Context, start: Position) -> Chunks:
        # A mix within a mix, with one seed, must not draw the same numbers.
        seed = context.seed(self.seed, "mix", self._depth())
        rule = AtRandom(seed, self.weights, self.stop == "first")
        return merge(self.openers(budget_shares(context, self.weights)), rule, start)
