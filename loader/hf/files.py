"""Files as the shards of a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

from loader.api.stream import Stream
from loader.hf.recipes import Concatenation, Recipe, Shards
from loader.plan import Stage, source_of, steps_of
from loader.plan.dealing import Cuts, Manifest, Piece
from loader.plan.stage import with_source
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.listing import Shard
from loader.shards.source import Files


class _Part(NamedTuple):
    """What `datasets` calls a shard: a file, a row group of one, or a whole folder of media."""

    files: tuple[Shard, ...]
    cuts: Cuts = ()


@dataclass(frozen=True)
class _RowGroups(Files):
    cuts: tuple[Cuts, ...] = ()  # Each of the shards has its own.

    def signature(self) -> list[Any]:
        return [*super().signature(), self.cuts]

    def whole_manifest(self) -> Manifest:
        pieces = [Piece(number, cuts) for number, cuts in enumerate(self.cuts)]
        return replace(super().whole_manifest(), pieces=pieces)

    async def known_count(self, context: object) -> None:
        return None


def recipe_of(listed: Stage) -> Recipe:
    """`load_dataset` gives files, slices of them, and concatenations of those."""
    source, steps = cast(Files, source_of(listed)), steps_of(listed)
    if source.input_plans and not steps:
        return Concatenation(list(map(recipe_of, source.input_plans)))
    if source.input_plans or not all(step.traits.is_per_record for step in steps):
        return Shards([listed], lambda plans: Stream(plans[0]))  # A slice cannot be divided.
    is_folder = source.shards[0].is_whole_file
    parts = [_Part(source.shards)] if is_folder else [_Part((each,)) for each in source.shards]
    return Shards(parts, partial(_read, listed, source), partial(_split, source))


def _read(plan: Stage, source: Files, parts: Sequence[_Part]) -> Stream:
    chosen = replace(source, shards=tuple(file for part in parts for file in part.files))
    if any(part.cuts for part in parts):
        chosen = _RowGroups.like(chosen, cuts=tuple(part.cuts for part in parts))
    return Stream(with_source(plan, lambda _: chosen))


def _split(source: Files, parts: Sequence[_Part]) -> Sequence[_Part]:
    """Make a shard of each row group of Parquet, and of each file in a folder of media."""
    if source.formats != ["parquet"] or any(part.cuts for part in parts):
        return [_Part((file,), part.cuts) for part in parts for file in part.files]
    every = cast(Files, wait_for(replace(source, shards=()).resharded(None).listed))
    groups = {shard.address.path: shard.pieces for shard in every.shards}
    return [
        _Part(part.files, piece.cuts)
        for part in parts
        for piece in Piece(0).cut(groups[part.files[0].address.path])
    ]
