"""What the sources share that draw on other plans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from loader.plan import Context, Source, Stage, source_of
from loader.plan.stage import description, with_default_order, with_source
from loader.stages.parts.merge import Opener

NEEDS_PARTITIONS = "a {} moves only with distribute(partitions=), given from the start of the run"


@dataclass(frozen=True)
class Joined(Source):
    plans: tuple[Stage, ...]

    kind = "queue"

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

    def descriptions(self) -> list[list[Any]]:
        return [[len(source_of(plan).shard_names()), *description(plan)] for plan in self.plans]

    def settings(self) -> dict[str, Any]:
        return {"shards in each source": [count for count, *_ in self.descriptions()]}

    def all_stages(self) -> Iterator[Stage]:
        for plan in self.plans:
            yield from plan.all_stages()
        yield self

    def openers(self, contexts: Sequence[Context]) -> list[Opener]:
        """Set the plans apart by number, in `stats()` and in the seeds of what they make."""
        openers: list[Opener] = []
        earlier = contexts[0].earlier_draws
        for number, (plan, context) in enumerate(zip(self.plans, contexts, strict=True)):
            inner = self.within(context, number, f"source {number}: ")
            inner = replace(inner, path=(*context.path, number), earlier_draws=earlier)
            openers.append(partial(plan.run, inner))
            earlier = (*earlier, *filter(None, (stage.draws for stage in plan.all_stages())))
        return openers
