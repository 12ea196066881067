"""What a running stage is told by the iteration and by the stages below it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from loader.plan.dealing import Job
from loader.plan.resources import Resources
from loader.stats.tally import Place, Tally
from loader.util import seeds

# Given a key and a way to find its value, it has one rank of the job do that for all.
OnceForAll: TypeAlias = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]


@dataclass(frozen=True)
class ShardShuffle:
    """What a `shuffle` asks of the source above it."""

    seed: int
    cycle_length: int


@dataclass(frozen=True)
class Context:
    epoch: int
    passes: tuple[int, ...] = ()  # of each `repeat` below, outermost first
    shard_shuffle: ShardShuffle | None = None
    job: Job = Job()  # noqa: RUF009 (frozen)
    tally: Tally = field(default_factory=Tally)
    resources: Resources = field(default_factory=Resources)
    siblings: int = 1  # how many sources are read at once, this one included
    partitions: int = 1  # how many this process runs
    budget_share: float = 1  # its part of the iteration's byte budget
    branch: Place = ()  # of a stream within a mix or an interleave, and what its stages are called
    prefix: str = ""
    salt: tuple[object, ...] = ()  # sets the seeds of an inner stream apart
    path: tuple[int | str, ...] = ()  # which source this is, of each mix below
    earlier_draws: tuple[object, ...] = ()  # of the sources before this one in a mix
    shares_seeds: bool = False  # as runs did that began in state format 1 or 2
    is_endless: bool = False  # a stage below repeats for ever
    feeds_streams: bool = False  # a stage below may make streams from these records
    is_inner: bool = False  # this stream was made from a record of another
    once_for_all: OnceForAll | None = None

    def seed(self, seed: int, *purpose: object) -> int:
        passes = seeds.later_passes(self.passes)
        return seeds.derive(seed + self.epoch, passes, *purpose, *self._whose(), *self.salt)

    def _whose(self) -> tuple[object, ...]:
        return () if self.job.is_everything else (self.job.consumer, self.job.generation)

    def one_of(self, count: int, share: float) -> Context:
        """Return the context of one of `count` open streams, with this share of the budget."""
        return replace(self, siblings=self.siblings * count, budget_share=self.budget_share * share)

    def for_inner_stream(self, stage: int, number: int) -> Context:
        """The records were dealt, so the stream that is made from one is read whole."""
        salt = () if self.shares_seeds else (*self.salt, [self.path, stage, number, self._whose()])
        return replace(self, job=Job(), shard_shuffle=None, salt=salt, is_inner=True)
