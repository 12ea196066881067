"""Recipes, from which a `Stream` is built once its shards are known.

In `datasets`, `shard`, a node, a worker and an epoch all reach back through the whole pipeline to
its list of shards, and each step has its own rule for that. A recipe is the tree of those steps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loader.api.sources import from_items
from loader.api.stream import Stream
from loader.hf.merging import ALL, EACH_ONCE, Chain, Interleaved
from loader.hf.stages import Enumerate, SameEpoch, SameIndex, SamePass
from loader.plan import source_of
from loader.stages.parts.stride import Stride
from loader.util import seeds

T = TypeVar("T")


class Share(NamedTuple):
    """Part `number` of `parts`: a run of the shards, or else every so many."""

    parts: int
    number: int
    contiguous: bool = False

    def of(self, shards: Sequence[T]) -> Sequence[T]:
        if not self.contiguous:
            return shards[self.number :: self.parts]
        size, extra = divmod(len(shards), self.parts)
        start, stop = (size * n + min(n, extra) for n in (self.number, self.number + 1))
        return shards[start:stop]

    def within(self, shards: int) -> Share:
        """Return this share as it is when only so many parts can get a shard."""
        return self._replace(parts=max(1, min(self.parts, shards)))

    def seed(self, seed: int) -> int:
        return seeds.derive(seed, *self) if self.parts > 1 else seed


def _in_random_order(shards: Sequence[T], seed: int) -> list[T]:
    """Permute as `datasets` does today, so that a node gets the shards that it gives it.

    NumPy fixes the raw bits of PCG64 for good, but not what a `Generator` makes of them.
    """
    words = iter(np.random.PCG64(seed).random_raw, None)
    halves = (half for word in words for half in (word, word >> 32))
    order = list(shards)
    for last in range(len(order) - 1, 0, -1):
        mask = (1 << last.bit_length()) - 1
        other = next(half & mask for half in halves if half & mask <= last)
        order[last], order[other] = order[other], order[last]
    return order


class Recipe(ABC):
    @property
    @abstractmethod
    def num_shards(self) -> int: ...

    @property
    def is_plain(self) -> bool:
        """Tell whether its records are the same however its shards are grouped and ordered."""
        return False

    @property
    def has_fixed_order(self) -> bool:
        """Tell whether a `take` or a `skip` depends on the order of the shards."""
        return False

    @abstractmethod
    def shard(self, share: Share) -> Recipe: ...

    @abstractmethod
    def permuted(self, seed: int) -> Recipe: ...

    def rebuilt(self, change: Callable[[Recipe], Recipe]) -> Recipe:
        """Apply `change` to each recipe in the tree, from the shards on."""
        return change(self)

    @abstractmethod
    def stream(self) -> Stream: ...


@dataclass(frozen=True)
class Shards(Recipe):
    shards: Sequence[Any]
    read: Callable[[Sequence[Any]], Stream]
    split: Callable[[Sequence[Any]], Sequence[Any]] = list

    is_plain = True

    @property
    def num_shards(self) -> int:
        return len(self.shards)

    def shard(self, share: Share) -> Recipe:
        return replace(self, shards=share.of(self.shards))

    def permuted(self, seed: int) -> Recipe:
        return replace(self, shards=_in_random_order(self.shards, seed))

    def stream(self) -> Stream:
        return self.read(self.shards) if self.shards else from_items([])


NOTHING = Shards((), from_items)


def resharded(recipe: Recipe) -> Recipe:
    if not isinstance(recipe, Shards):
        return recipe
    return replace(recipe, shards=recipe.split(recipe.shards))


@dataclass(frozen=True)
class _After(Recipe):
    before: Recipe

    @property
    def num_shards(self) -> int:
        return self.before.num_shards

    @property
    def has_fixed_order(self) -> bool:
        return self.before.has_fixed_order

    def shard(self, share: Share) -> Recipe:
        return replace(self, before=self.before.shard(share))

    def permuted(self, seed: int) -> Recipe:
        return replace(self, before=self.before.permuted(seed))

    def rebuilt(self, change: Callable[[Recipe], Recipe]) -> Recipe:
        return change(replace(self, before=self.before.rebuilt(change)))


@dataclass(frozen=True)
class Step(_After):
    apply: Callable[[Stream], Stream]
    is_per_record: bool = False

    @property
    def is_plain(self) -> bool:
        return self.is_per_record and self.before.is_plain

    def stream(self) -> Stream:
        return self.apply(self.before.stream())


@dataclass(frozen=True)
class Cut(_After):
    """A `take` or a `skip`. Shares divide its count, unless it follows a split by node."""

    method: Callable[[Stream, int], Stream]
    count: int
    is_divided: bool

    has_fixed_order = True

    def shard(self, share: Share) -> Recipe:
        if share.number >= self.num_shards:
            return NOTHING
        own = len(share.within(self.num_shards).of(range(self.count)))
        count = own if self.is_divided else self.count
        return replace(self, before=self.before.shard(share), count=count)

    def stream(self) -> Stream:
        return self.method(self.before.rebuilt(_pinned).stream(), self.count)


@dataclass(frozen=True)
class Shuffled(_After):
    buffer_size: int
    seed: int
    open_shards: int
    is_pinned: bool = False  # Its shards come in the same order in each epoch.

    def shard(self, share: Share) -> Recipe:
        return replace(self, before=self.before.shard(share), seed=share.seed(self.seed))

    def stream(self) -> Stream:
        before, count = self.before, max(1, min(self.open_shards, self.num_shards))
        if not before.is_plain:
            # Each open run of shards goes through the steps before by itself, as in `datasets`.
            runs = [before.shard(Share(count, number, True)) for number in range(count)]
            before, count = Interleaving(runs if count > 1 else [before], EACH_ONCE), 1
        stream = before.stream()
        if self.is_pinned and before.is_plain:
            stream = stream._with(SameEpoch(stream._plan))
        return stream.shuffle(
            buffer_size=self.buffer_size, seed=self.seed, max_buffer_input_shards=count
        )


def _pinned(recipe: Recipe) -> Recipe:
    """Or the rows that a `skip` holds out in one epoch would all be trained on in the next."""
    return replace(recipe, is_pinned=True) if isinstance(recipe, Shuffled) else recipe


def repeated(stream: Stream, times: int | None) -> Stream:
    """Repeat the same records in the same order, where `Stream.repeat` would shuffle anew."""
    stages = stream._plan.all_stages()
    if any(stage.traits.has_seed or source_of(stage).input_plans for stage in stages):
        stream = stream._with(SamePass(stream._plan))
    return stream.repeat(times)


@dataclass(frozen=True)
class _Several(Recipe):
    parts: Sequence[Recipe]

    def rebuilt(self, change: Callable[[Recipe], Recipe]) -> Recipe:
        return change(replace(self, parts=[part.rebuilt(change) for part in self.parts]))


@dataclass(frozen=True)
class Concatenation(_Several):
    @cached_property
    def _singles(self) -> list[Recipe]:
        counts = [(part, part.num_shards) for part in self.parts]
        return [part.shard(Share(count, n, True)) for part, count in counts for n in range(count)]

    @property
    def num_shards(self) -> int:
        return sum(part.num_shards for part in self.parts)

    def shard(self, share: Share) -> Recipe:
        return Concatenation(share.of(self._singles))

    def permuted(self, seed: int) -> Recipe:
        return Concatenation(_in_random_order(self._singles, seed))

    def stream(self) -> Stream:
        return Stream(Chain(tuple(part.stream()._plan for part in self.parts or [NOTHING])))


@dataclass(frozen=True)
class Interleaving(_Several):
    stop: str
    weights: tuple[int, ...] | None = None
    seed: int = 0

    @property
    def num_shards(self) -> int:
        return min(part.num_shards for part in self.parts)

    @property
    def has_fixed_order(self) -> bool:
        return any(part.has_fixed_order for part in self.parts)

    def shard(self, share: Share) -> Recipe:
        if share.number >= self.num_shards:
            return NOTHING
        parts = [part.shard(share.within(self.num_shards)) for part in self.parts]
        return replace(self, parts=parts, seed=share.seed(self.seed))

    def permuted(self, seed: int) -> Recipe:
        return replace(self, parts=[part.permuted(seed) for part in self.parts])

    def stream(self) -> Stream:
        streams = [part.stream() for part in self.parts]
        if self.stop == ALL:
            streams = [repeated(stream, None) for stream in streams]
        plans = tuple(stream._plan for stream in streams)
        return Stream(Interleaved(plans, self.stop, self.weights, self.seed))


@dataclass(frozen=True)
class Abreast(_Several):
    num_shards = 1

    def shard(self, share: Share) -> Recipe:
        return NOTHING if share.number else self

    def permuted(self, seed: int) -> Recipe:
        return self

    def stream(self) -> Stream:
        """Take numbered rows from the parts in turn, and join those that have the same number."""
        numbered = tuple(Enumerate(part.stream()._plan) for part in self.parts)
        # Consumers share whole rows, as the parts' shards need not line up.
        runs = Stride(SameIndex(Interleaved(numbered, EACH_ONCE), (0,)))
        return Stream(runs).map(_side_by_side)


def _side_by_side(numbered: list[tuple[int, dict[str, Any]]]) -> dict[str, Any]:
    return {name: value for _, row in numbered for name, value in row.items()}
