"""`batch`. A batch's position is that of its last record, so the size may change on resume."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loader.errors import FormatError
from loader.plan import Context, Stage, Traits, Transform
from loader.records import Block, Chunk, Chunks, ListBlock, Picked, Position, SourceProgress, concat
from loader.stages.parts.collation import Collation
from loader.util import arguments


@dataclass(frozen=True)
class Batch(Transform):
    size: int
    drop_last: bool = False
    collation: Collation = Collation()  # noqa: RUF009 (frozen)
    is_undone: bool = False  # by the batched map that it feeds
    is_final: bool = False  # no later stage depends on where its batches end

    signed = ("batch", "size", "drop_last")

    @classmethod
    def of(
        cls,
        upstream: Stage,
        size: int,
        drop_last: bool,
        collate: Callable[[list[Any]], Any] | None,
        pad: Any,
    ) -> "Batch":
        collation = Collation.of(collate, pad)
        return cls(upstream, arguments.integer("size", size), bool(drop_last), collation)

    @property
    def traits(self) -> Traits:
        return Traits(
            holds_records=False,
            keeps_order=self.is_undone,
            lets_shards_shuffle=False,
            gives_batches=not self.is_undone,
            batch_size=self.size,
        )

    def count_for(self, inputs: float) -> float:
        spare = 0 if self.drop_last else self.size - 1
        return inputs if inputs == math.inf else (inputs + spare) // self.size

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.collation.batches(self, context, self._groups(context, start))

    async def _groups(self, context: Context, start: Position) -> Chunks:
        """Yield chunks whose records are blocks, one for each batch."""
        partial: list[Block] = []
        missing = self.size
        failure = None
        try:
            async with self.inputs(context, start) as inputs:
                async for chunk in inputs:
                    lasts = range(missing - 1, len(chunk), self.size)
                    groups, used = [], 0
                    for last in lasts:
                        groups.append(concat([*partial, chunk.block.slice(used, last + 1)]))
                        partial, missing, used = [], self.size, last + 1
                    if used < len(chunk):
                        partial.append(chunk.block.slice(used, len(chunk)))
                        missing -= len(chunk) - used
                    if groups:
                        yield Chunk(ListBlock(groups), _Batched(chunk.trail, lasts))
        except FormatError as error:
            # Only damage is sure to recur. A short batch before any other error would be missing
            # from the undisturbed run, which a resume must give.
            if not self.is_final:
                raise
            failure = error
        if partial and not self.drop_last:
            yield Chunk(ListBlock([concat(partial)]), _Short(chunk.trail, [len(chunk) - 1]))
        if failure is not None:
            raise failure


class _Batched(Picked, frozen=True):
    def origin(self, i: int) -> str:
        return f"the batch that ends at {super().origin(i)}"


class _Short(_Batched, frozen=True):
    def progress(self, i: int) -> SourceProgress:
        return super().progress(i).at_the_end()
