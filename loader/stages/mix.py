"""`mix`: a source whose records are drawn at random from other plans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from loader.plan import Context, Source, Stage, Traits, source_of
from loader.plan.stage import description, with_default_order, with_source
from loader.records import Chunks, Indices, Position
from loader.stages.parts.merge import merge
from loader.util import seeds

WEIGHT_UNITS = 1 << 40  # weights are integers, so that no rounding differs between machines


@dataclass(frozen=True)
class Mix(Source):
    plans: tuple[Stage, ...]
    weights: tuple[int, ...]
    seed: int
    stop: str

    kind = "queue"
    traits = Traits(
        keeps_order=False,
        keeps_columns=True,
        cannot_move="the draws of a mix cannot be dealt again",
    )

    @property
    def input_plans(self) -> tuple[Stage, ...]:
        return self.plans

    def with_input_plans(self, plans: Sequence[Stage]) -> Source:
        return replace(self, plans=tuple(plans))

    @property
    def deterministic(self) -> bool:
        return all(plan.is_deterministic() for plan in self.plans)

    @property
    def skips_damage(self) -> bool:
        return all(source_of(plan).skips_damage for plan in self.plans)

    def by_default(self, deterministic: bool) -> Self:
        return replace(self, plans=tuple(with_default_order(p, deterministic) for p in self.plans))

    async def listed_in(self, context: Context) -> Self:
        return replace(self, plans=tuple([await plan.listed_in(context) for plan in self.plans]))

    def resharded(self, pieces: int | None) -> Source:
        plans = (with_source(plan, lambda source: source.resharded(pieces)) for plan in self.plans)
        return replace(self, plans=tuple(plans))

    def shard_names(self) -> list[str]:
        return [name for plan in self.plans for name in source_of(plan).shard_names()]

    def shard_sizes(self) -> list[int | None]:
        return [size for plan in self.plans for size in source_of(plan).shard_sizes()]

    def signature(self) -> list[Any]:
        plans = ([len(source_of(plan).shard_names()), *description(plan)] for plan in self.plans)
        return ["mix", self.weights, self.seed, self.stop, *plans]

    def settings(self) -> dict[str, Any]:
        return {
            "weights": [float(f"{weight / sum(self.weights):.9g}") for weight in self.weights],
            "seed": self.seed,
            "stop": self.stop,
            "shards in each source": [len(source_of(plan).shard_names()) for plan in self.plans],
        }

    def all_stages(self) -> Iterator[Stage]:
        for plan in self.plans:
            yield from plan.all_stages()
        yield self

    @property
    def is_endless(self) -> bool:
        return (all if self.stop == "first" else any)(plan.is_endless for plan in self.plans)

    def _depth(self) -> int:
        inner = (source_of(plan) for plan in self.plans)
        return max((source._depth() + 1 for source in inner if isinstance(source, Mix)), default=0)

    def chunks(self, context: Context, start: Position) -> Chunks:
        # A mix within a mix, with one seed, must not draw the same numbers.
        seed = context.seed(self.seed, "mix", self._depth())
        weights = np.array(self.weights, dtype=np.uint64)

        def draw(steps: np.ndarray, alive: list[int]) -> Indices:
            bounds = weights[alive].cumsum()
            lots = seeds.random_bits(seed, steps) % bounds[-1]
            picks: Indices = np.take(alive, np.searchsorted(bounds, lots, side="right"))
            return picks

        openers, total = [], sum(self.weights)
        for number, plan in enumerate(self.plans):
            # Half of the budget goes by weight, so that the busiest sources read furthest ahead.
            share = (1 / len(self.plans) + self.weights[number] / total) / 2
            inner = self.within(
                context.one_of(len(self.plans), share), number, f"source {number}: "
            )
            openers.append(partial(plan.run, replace(inner, path=(*context.path, number))))
            draws = filter(None, (stage.draws for stage in plan.all_stages()))
            context = replace(context, earlier_draws=(*context.earlier_draws, *draws))
        return merge(openers, draw, start, stop_at_first=self.stop == "first")
