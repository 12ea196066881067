"""The contract of a stage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Self

from loader.errors import StateError
from loader.plan.dealing import Job
from loader.records.chunk import Chunks, Position
from loader.stats.tally import Kind, Meter, Place, Tally
from loader.util import pipe_guard, seeds

DEFAULT_BUDGET = 256 << 20


@dataclass(frozen=True)
class ShardShuffle:
    """What a `shuffle` asks of the source above it."""

    seed: int
    cycle_length: int


@dataclass(frozen=True)
class Context:
    """What a stage needs to know about the iteration and the stages below it."""

    epoch: int
    passes: tuple[int, ...] = ()  # of each `repeat` below, outermost first
    shard_shuffle: ShardShuffle | None = None
    job: Job = Job()  # noqa: RUF009 (frozen)
    tally: Tally = field(default_factory=Tally)
    branch: Place = ()  # of a stream within a mix or an interleave, and what its stages are called
    prefix: str = ""
    salt: tuple[object, ...] = ()  # sets the seeds of an inner stream apart
    path: tuple[int, ...] = ()  # which source this is, of each mix below
    earlier_draws: tuple[object, ...] = ()  # of the sources before this one in a mix
    shares_seeds: bool = False  # as runs did that began in state format 1 or 2
    is_endless: bool = False  # a stage below repeats for ever
    feeds_streams: bool = False  # a stage below may make streams from these records

    def seed(self, seed: int, *purpose: object) -> int:
        passes = seeds.later_passes(self.passes)
        return seeds.derive(seed + self.epoch, passes, *purpose, *self._whose(), *self.salt)

    def _whose(self) -> tuple[object, ...]:
        return () if self.job.is_everything else (self.job.consumer, self.job.generation)

    def for_inner_stream(self, stage: int, number: int) -> Context:
        """The records were dealt, so the stream that is made from one is read whole."""
        salt = () if self.shares_seeds else (*self.salt, [self.path, stage, number, self._whose()])
        return replace(self, job=Job(), shard_shuffle=None, salt=salt)


class Stage(ABC):
    """An immutable step of a plan. All that changes while it runs lives in `chunks`."""

    setting_names: ClassVar[tuple[str, ...]] = ()  # of the arguments in its signature

    @property
    def label(self) -> str | None:
        """Its name in `stats()`. One that the user has not asked for has none."""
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
        """For one of the streams that this stage draws on."""
        branch = (*self._place(context), number)
        return replace(context, branch=branch, prefix=context.prefix + prefix)

    def run(self, context: Context, start: Position) -> Chunks:
        """`chunks`, counted and timed."""
        return self._metered(context, start) if self.label else self.chunks(context, start)

    async def _metered(self, context: Context, start: Position) -> Chunks:
        meter, timed = self.meter(context), context.tally.timed
        gives_data, counts = self.gives_data, context.tally.counts
        async with aclosing(self.chunks(context, start)) as chunks:
            while True:
                began = perf_counter()
                try:
                    chunk = await timed(meter, anext(chunks))
                except StopAsyncIteration:
                    return
                finally:
                    meter.asked += perf_counter() - began
                meter.count(chunk.block)
                if gives_data:
                    counts.has_read_data = True
                    if context.feeds_streams:
                        counts.programs |= pipe_guard.programs_in(chunk.block.rows())
                yield chunk

    @abstractmethod
    def signature(self) -> list[Any]:
        """The kind and the arguments that decide the order; empty if it has no part in it."""

    def settings(self) -> dict[str, Any]:
        """The arguments in its signature, as a message should show them."""
        return dict(zip(self.setting_names, self.signature()[1:], strict=False))

    @property
    def draws(self) -> object:
        """If it gives a function random numbers: what tells them from those of other stages."""
        return None

    @property
    def makes_streams(self) -> bool:
        """Whether it may run streams whose stages are not known before."""
        return False

    @property
    def gives_data(self) -> bool:
        """Whether its records hold text from files, which the program has not written."""
        return False

    @property
    def is_endless(self) -> bool:
        """Whether the plan is known never to end."""
        return False

    @property
    def deterministic(self) -> bool:
        """Of this stage alone."""
        return True

    def is_deterministic(self) -> bool:
        return all(stage.deterministic for stage in self.lineage())

    def by_default(self, deterministic: bool) -> Self:
        """This stage under `with_options`."""
        return self

    def lineage(self) -> Iterator[Stage]:
        """This stage, then each one above it."""
        yield self

    def all_stages(self) -> Iterator[Stage]:
        """Those of the plan and of every plan that it draws on, from the sources down."""
        yield self

    async def listed(self) -> Stage:
        """This plan with its shards looked up and fixed."""
        return self


class Source(Stage):
    @abstractmethod
    def shard_names(self) -> list[str]:
        """One name for each shard of a listed plan, the same wherever it is served from."""

    @property
    def skips_damage(self) -> bool:
        return False

    @property
    def byte_budget(self) -> int:
        return DEFAULT_BUDGET

    def shard_sizes(self) -> list[int | None]:
        """What the listing has told. The deal depends on it."""
        return []

    def resharded(self, pieces: int | None) -> Source:
        return self


@dataclass(frozen=True)
class Transform(Stage):
    upstream: Stage

    # Whether a batch above may change its size between saving and resuming.
    allows_rebatching: ClassVar[bool] = False
    # Whether it gives one record for each that it gets, in the same order.
    is_one_to_one: ClassVar[bool] = False

    def lineage(self) -> Iterator[Stage]:
        yield self
        yield from self.upstream.lineage()

    def all_stages(self) -> Iterator[Stage]:
        yield from self.upstream.all_stages()
        yield self

    @property
    def is_endless(self) -> bool:
        return self.upstream.is_endless

    async def listed(self) -> Stage:
        return replace(self, upstream=await self.upstream.listed())

    def feeding_streams(self, context: Context) -> Context:
        """For the stages above one whose function may make streams from their records."""
        pipe_guard.suspect(context.tally.programs)
        return replace(context, feeds_streams=True)

    def inner_contexts(self, context: Context, prefix: str) -> Callable[[int], Context]:
        """For the streams that it makes from records, by number. Each has seeds of its own."""
        stage = len(description(self))
        return partial(self.within(context, 0, prefix).for_inner_stream, stage)

    def inputs(self, context: Context, start: Position) -> aclosing[Chunks]:
        return aclosing(self.upstream.run(context, start))


def source_of(plan: Stage) -> Source:
    *_, source = plan.lineage()
    assert isinstance(source, Source)
    return source


def steps_of(plan: Stage) -> list[Transform]:
    """The stages below the source, in the order in which records go through them."""
    return [stage for stage in plan.lineage() if isinstance(stage, Transform)][::-1]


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


def replay_error() -> StateError:
    return StateError(
        "the records just before the saved position are not the ones that were read then: "
        "a shard has changed, or a function in the pipeline is not deterministic"
    )
