"""All that a data set is, apart from its epoch and its state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from loader.api.stream import Stream
from loader.hf import schemas
from loader.hf.casting import cast_between, with_decoding
from loader.hf.features import Features
from loader.hf.formats import Format
from loader.hf.info import SplitInfo
from loader.hf.recipes import NOTHING, Recipe, Share, Step
from loader.hf.stages import EveryNth, Formatted
from loader.runtime.ranks import Placement
from loader.stages.parts.calls import Call
from loader.util.arguments import AUTOTUNE

_ROWS_FOR_FEATURES = 5


class Node(NamedTuple):
    rank: int
    world_size: int
    strategy: str

    def gets_shards(self, shards: int) -> bool:
        if self.strategy == "shards" and shards < self.world_size:
            raise ValueError(
                f'with strategy="shards", {self.world_size} nodes cannot share {shards} shard(s)'
            )
        return self.strategy == "shards" or (self.strategy, shards % self.world_size) == ("auto", 0)

    def share_of(self, recipe: Recipe) -> Recipe:
        if self.gets_shards(recipe.num_shards):
            return recipe.shard(Share(self.world_size, self.rank))
        return Step(recipe, lambda s: s._with(EveryNth(s._plan, self.rank, self.world_size)))


@dataclass(frozen=True)
class Pipeline:
    """Rows stay as `stored` describes them until somebody looks, and are then cast to `features`.

    So a file is decoded once, after the shuffle, and never if its column is removed.
    """

    recipe: Recipe
    stored: Mapping[str, Any] | None = None
    features: Features | None = None
    in_arrow: bool = False  # `datasets` would hold the rows in Arrow, and use its types and casts.
    format: type[Format] = Format
    node: Node | None = None
    split: str | None = None
    splits: Mapping[str, SplitInfo] | None = None
    threads: int | None = None  # These decode files, and None leaves their count to us.

    @classmethod
    def of(cls, recipe: Recipe, features: Mapping[str, Any] | None, in_arrow: bool) -> Pipeline:
        """Begin with rows that have these features, but whose files are still encoded."""
        known = None if features is None else Features(features)
        return cls(recipe, with_decoding(features, False), known, in_arrow)

    @property
    def has_decoded(self) -> bool:
        return bool(self.stored != with_decoding(self.stored, False))

    def named(self, split: object) -> Pipeline:
        return replace(self, split=None if split is None else str(split))

    def then(self, apply: Callable[[Stream], Stream], *, is_per_record: bool) -> Pipeline:
        return replace(self, recipe=Step(self.recipe, apply, is_per_record))

    def describing(self, features: Mapping[str, Any] | None) -> Pipeline:
        """Declare what the rows are now. Nothing is cast."""
        known = None if features is None else Features(features).copy()
        return replace(self, stored=known and known.copy(), features=known)

    def cast(self, *, decodes: bool = True) -> Pipeline:
        """Bring the rows into line with the features."""
        if self.features is None:
            return self
        encoded = with_decoding(self.features, False)
        wanted = self.features.copy() if decodes and not self.format.is_table else encoded
        if not (cast := cast_between(self.stored, wanted, self.in_arrow)):
            return self
        calls = None if wanted == encoded or self.threads == 0 else self.threads or AUTOTUNE

        def to_features(row: Any) -> Any:
            return cast(row)

        step = self.then(lambda s: s.map(to_features, num_parallel_calls=calls), is_per_record=True)
        return replace(step, stored=wanted)

    def arranged(
        self, apply: Callable[[Stream], Stream], arrange: Callable[[Any], Any]
    ) -> Pipeline:
        """Rearrange the columns of the rows with `apply`, and of their features with `arrange`."""
        if self.features is None:
            return self.then(apply, is_per_record=True)
        has_them = list(self.stored or ()) == list(self.features)
        before = self if has_them else self.cast(decodes=False)
        after = before.then(apply, is_per_record=True)
        return replace(
            after, features=Features(arrange(self.features)), stored=arrange(after.stored)
        )

    def in_python(self) -> Pipeline:
        """Note a step after which `datasets` has Arrow's types only if a format has taken them."""
        return replace(self, in_arrow=self.in_arrow and self.format is not Format)

    def formatter(self) -> Format:
        return self.format(self.features, self.in_arrow)

    def with_known_features(self) -> Pipeline:
        if self.features is not None:
            return self
        rows = list(self.recipe.stream().take(_ROWS_FOR_FEATURES).distribute(0, 1))
        return replace(self, features=Features(schemas.of_rows(rows)))

    def on_this_node(self, epoch: int = 0) -> Recipe:
        recipe = self.recipe
        if epoch and not recipe.has_fixed_order:
            recipe = recipe.permuted(epoch)
        return self.node.share_of(recipe) if self.node else recipe

    def stream(self, epoch: int, worker: Share, *, formatted: bool = False) -> Stream:
        recipe = self.cast().on_this_node(epoch)
        if worker.parts > 1:
            recipe = recipe.shard(worker) if worker.number < recipe.num_shards else NOTHING
        plan = recipe.stream()._plan
        if formatted:
            plan = Formatted(plan, Call("with_format", self.formatter().row))
        # A node's share must not be divided again by `to_dataloader`.
        stream = Stream(plan, epoch, Placement.of(0, 1) if self.node else None)
        stream._runs._has_warned = True  # Its advice for a rank is about the methods of `Stream`.
        return stream
