"""The contract of a stage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, ClassVar, Self, cast

from loader.plan.context import Context, OnceForAll
from loader.plan.dealing import Consumer, Manifest
from loader.plan.traits import Traits
from loader.records import Chunk, Chunks, Position
from loader.stats.tally import Kind, Meter, Place
from loader.util import pipe_guard

DEFAULT_BUDGET = 256 << 20
_DEFAULT_TRAITS = Traits()


class Stage(ABC):
    """An immutable step of a plan. All that changes while it runs lives in `chunks`."""

    # Its name, and the fields that decide the order. It is empty if the stage has no part in that.
    signed: ClassVar[tuple[str, ...]]

    @property
    def traits(self) -> Traits:
        return _DEFAULT_TRAITS

    @property
    def label(self) -> str | None:
        """This is its name in `stats()`. One that the user has not asked for has none."""
        return type(self).__name__.lower()

    @property
    def kind(self) -> Kind:
        return "stage"

    @abstractmethod
    def chunks(self, context: Context, start: Position) -> Chunks:
        """Yield the records after `start`. An error comes after the records before it."""

    def _place(self, context: Context) -> Place:
        return *context.branch, sum(bool(stage.label) for stage in self.lineage())

    def meter(self, context: Context) -> Meter:
        place, name = (*self._place(context), math.inf), f"{context.prefix}{self.label}"
        return context.tally.meter(place, name, self.kind)

    def within(self, context: Context, number: int, prefix: str) -> Context:
        """Make the context for one of the streams that this stage draws on."""
        branch = (*self._place(context), number)
        return replace(context, branch=branch, prefix=context.prefix + prefix)

    def run(self, context: Context, start: Position) -> Chunks:
        """Run `chunks`, counted and timed."""
        if not self.label:
            return self.chunks(context, start)
        meter, counts = self.meter(context), context.tally.counts
        gives_data = self.traits.gives_data

        def note(chunk: Chunk) -> None:
            meter.count(chunk.block)
            if gives_data:
                counts.has_read_data = True
                if context.feeds_streams:
                    counts.commands |= pipe_guard.commands_in(chunk.block.rows())

        return context.tally.charged(meter, self.chunks(context, start), note)

    def signature(self) -> list[Any]:
        """Return what a state's fingerprint covers."""
        return [*self.signed[:1], *self.settings().values()]

    def settings(self) -> dict[str, Any]:
        """Return the arguments in its signature, as a message should show them."""
        return {name.rpartition(".")[2]: attrgetter(name)(self) for name in self.signed[1:]}

    @property
    def draws(self) -> object:
        """This tells the random numbers that it gives a function from those of other stages."""
        return None

    @property
    def is_endless(self) -> bool:
        """Tell whether the plan is known never to end."""
        return False

    async def known_count(self, context: Context) -> float | None:
        """Count a listed plan's elements, if that takes no reading. Endless ones are `math.inf`."""
        return None

    @property
    def deterministic(self) -> bool:
        """Tell whether this stage alone keeps to one order."""
        return True

    def is_deterministic(self) -> bool:
        return all(stage.deterministic for stage in self.lineage())

    def by_default(self, deterministic: bool) -> Self:
        """Return this stage under `with_options`."""
        return self

    def lineage(self) -> Iterator[Stage]:
        """Yield this stage, then each one above it."""
        yield self

    def all_stages(self) -> Iterator[Stage]:
        """Yield the stages of the plan and of every plan that it draws on, sources first."""
        yield self

    async def listed(self) -> Self:
        """Return this plan with its shards looked up and fixed."""
        async with (context := Context(0)).resources:
            return await self.listed_in(context)

    async def list_ahead(self, once_for_all: OnceForAll | None = None) -> None:
        """Have the sources that keep their listings make them now."""
        async with (context := Context(0, once_for_all=once_for_all)).resources:
            for stage in self.all_stages():
                if stage.keeps_its_listing:
                    await stage.listed_in(context)

    @property
    def keeps_its_listing(self) -> bool:
        return False

    async def listed_in(self, context: Context) -> Self:
        return self


class Source(Stage):
    @abstractmethod
    def shard_names(self) -> list[str]:
        """Return one name for each shard of a listed plan, the same wherever it is served from."""

    @property
    def skips_damage(self) -> bool:
        return False

    def byte_budget(self, context: Context) -> int:
        return int(DEFAULT_BUDGET * context.budget_share)

    def shard_sizes(self) -> list[int | None]:
        """Return the sizes that the listing has told. The deal depends on them."""
        return []

    def resharded(self, pieces: int | None) -> Source:
        return self

    @property
    def manifest(self) -> Manifest | None:
        """These are the pieces that it deals among consumers, if it has any of its own."""
        return None

    @property
    def input_plans(self) -> tuple[Stage, ...]:
        """These are the plans that it draws on, if it joins others."""
        return ()

    def with_input_plans(self, plans: Sequence[Stage]) -> Source:
        return self

    @property
    def named_plans(self) -> dict[str, Stage]:
        """These are its input plans by name, if a resume may add to them and weigh them anew."""
        return {}

    @property
    def named_weights(self) -> dict[str, int]:
        return {}

    def without_named_plans(self) -> Source:
        return self


@dataclass(frozen=True)
class Transform(Stage):
    upstream: Stage

    def lineage(self) -> Iterator[Stage]:
        yield self
        yield from self.upstream.lineage()

    def all_stages(self) -> Iterator[Stage]:
        yield from self.upstream.all_stages()
        yield self

    @property
    def is_endless(self) -> bool:
        return self.upstream.is_endless

    def count_for(self, inputs: float) -> float | None:
        """Count the outputs for so many inputs, unless that depends on what they hold."""
        return inputs if self.traits.is_one_to_one else None

    async def known_count(self, context: Context) -> float | None:
        if self.count_for(0) is None:  # Then no footer need be fetched.
            return None
        inputs = await self.upstream.known_count(context)
        return None if inputs is None else self.count_for(inputs)

    async def listed_in(self, context: Context) -> Self:
        return replace(self, upstream=await self.upstream.listed_in(context))

    def feeding_streams(self, context: Context) -> Context:
        """Tell the stages above that a function may make streams from their records."""
        pipe_guard.suspect(context.tally.commands)
        return replace(context, feeds_streams=True)

    def inner_contexts(self, context: Context, prefix: str) -> Callable[[int], Context]:
        """Give each stream that it makes from a record, by number, seeds of its own."""
        stage = len(description(self))
        return partial(self.within(context, 0, prefix).for_inner_stream, stage)

    def inputs(self, context: Context, start: Position) -> aclosing[Chunks]:
        if not self.traits.lets_shards_shuffle:
            context = replace(context, shard_shuffle=None)
        return aclosing(self.upstream.run(context, start))

    def start_of(
        self, consumer: Consumer, left: Sequence[int], jobs: Callable[[Consumer], Position]
    ) -> Position:
        """Find where one of the final steps starts on a new layout.

        `jobs` gives each consumer's work, and `left` what each final `take` has still to give.
        """
        return cast(Transform, self.upstream).start_of(consumer, left, jobs)


def source_of(plan: Stage) -> Source:
    *_, source = plan.lineage()
    return cast(Source, source)


def steps_of(plan: Stage) -> list[Transform]:
    """List the stages below the source, in the order in which records go through them."""
    return cast(list[Transform], list(plan.lineage())[-2::-1])


def chained(source: Stage, steps: Sequence[Transform]) -> Stage:
    for step in steps:
        source = replace(step, upstream=source)
    return source


def with_source(plan: Stage, change: Callable[[Source], Source]) -> Stage:
    return chained(change(source_of(plan)), steps_of(plan))


def with_default_order(plan: Stage, deterministic: bool) -> Stage:
    steps = [step.by_default(deterministic) for step in steps_of(plan)]
    return chained(source_of(plan).by_default(deterministic), steps)


def description(plan: Stage) -> list[list[Any]]:
    return [signature for stage in plan.lineage() if (signature := stage.signature())]


def has_workers(plan: Stage) -> bool:
    return any(stage.traits.workers for stage in plan.lineage())


def steps_after_workers(plan: Stage) -> list[Transform]:
    after = takewhile(lambda step: not step.traits.workers, steps_of(plan)[::-1])
    return list(after)[::-1] if has_workers(plan) else []


def final_steps(plan: Stage) -> list[Transform]:
    """List the steps after the last that holds records, from the end upwards."""
    return list(takewhile(lambda step: not step.traits.holds_records, steps_of(plan)[::-1]))


def selecting_steps(plan: Stage) -> list[Transform]:
    """List the steps up to the last `take` or `skip` that picks from an unshuffled source."""
    steps = list(takewhile(lambda step: step.traits.keeps_order, steps_of(plan)))
    while steps and not steps[-1].traits.selects:
        steps.pop()
    return steps if source_of(plan).traits.keeps_order else []
