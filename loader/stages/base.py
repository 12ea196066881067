"""The contract of a stage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from loader import seeds
from loader.chunk import Chunks, Position
from loader.errors import StateError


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
    replayed: bool = False  # on resume, a stage below asks again for records it has had

    def seed(self, seed: int, *purpose: object) -> int:
        # A first pass has the order that the pipeline has without `repeat`.
        later_passes = [(depth, number) for depth, number in enumerate(self.passes) if number]
        return seeds.derive(seed + self.epoch, later_passes, *purpose)


class Stage(ABC):
    """An immutable step of a plan. All that changes while it runs lives in `chunks`."""

    @abstractmethod
    def chunks(self, context: Context, start: Position) -> Chunks:
        """Yield the records after `start`. An error comes after the records before it."""

    @abstractmethod
    def signature(self) -> list[Any]:
        """The kind and the arguments that decide the order; empty if it has no part in it."""

    def lineage(self) -> Iterator[Stage]:
        """This stage, then each one above it."""
        yield self

    async def listed(self) -> Stage:
        """This plan with its shards looked up and fixed."""
        return self


class Source(Stage):
    @property
    def deterministic(self) -> bool:
        return True

    @abstractmethod
    def shard_names(self) -> list[str]:
        """One name for each shard of a listed plan, the same wherever it is served from."""


@dataclass(frozen=True)
class Transform(Stage):
    upstream: Stage

    # Whether a batch above may change its size between saving and resuming.
    allows_rebatching: ClassVar[bool] = False

    def lineage(self) -> Iterator[Stage]:
        yield self
        yield from self.upstream.lineage()

    async def listed(self) -> Stage:
        return replace(self, upstream=await self.upstream.listed())

    def inputs(self, context: Context, start: Position) -> aclosing[Chunks]:
        return aclosing(self.upstream.chunks(context, start))


def source_of(plan: Stage) -> Source:
    *_, source = plan.lineage()
    assert isinstance(source, Source)
    return source


def replay_error() -> StateError:
    return StateError(
        "the records just before the saved position are not the ones that were read then: "
        "a shard has changed, or a function in the pipeline is not deterministic"
    )
