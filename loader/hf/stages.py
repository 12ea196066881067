"""The small stages that `datasets` has and `Stream` has no method for."""

from dataclasses import dataclass, replace
from typing import Any

from loader.plan import Context, Traits, Transform
from loader.records import Chunk, Chunks, Counted, ListBlock, Picked, Position
from loader.stages.map import Map
from loader.stages.parts.stride import strided


@dataclass(frozen=True)
class Enumerate(Transform):
    """Pair each record with its index."""

    signed = ("enumerate",)
    label = None
    traits = Traits(cannot_move="with_indices counts the records of each rank and worker apart")

    async def chunks(self, context: Context, start: Position) -> Chunks:
        count, upstream = (start["count"], start["upstream"]) if start else (0, None)
        async with self.inputs(context, upstream) as inputs:
            async for chunk in inputs:
                pairs = list(enumerate(chunk.block.rows(), count))
                yield Chunk(ListBlock(pairs), Counted(chunk.trail, count))
                count += len(pairs)


class Formatted(Map):
    """A `map` that no state mentions, so that one state fits the rows in any format."""

    signed = ()  # type: ignore[assignment]


@dataclass(frozen=True)
class EveryNth(Transform):
    first: int
    step: int

    signed = ("every nth", "first", "step")
    label = "split_dataset_by_node"
    traits = Traits(keeps_columns=True, cannot_move="split_dataset_by_node has fixed the share")

    def chunks(self, context: Context, start: Position) -> Chunks:
        cuts = ((self.first, self.step),)
        return strided(lambda position: self.upstream.run(context, position), cuts, start)


@dataclass(frozen=True)
class SamePass(Transform):
    """Hide the pass of the `repeat` below, so that the stages above shuffle alike in each."""

    signed = ("same pass",)
    label = None
    traits = Traits(keeps_columns=True, cannot_move="its passes cannot be told apart")

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.upstream.run(replace(context, passes=context.passes[:-1]), start)


@dataclass(frozen=True)
class SameEpoch(Transform):
    """Hide the epoch, so that the shuffle below permutes the shards alike in each."""

    signed = ("same epoch",)
    label = None
    traits = Traits(keeps_columns=True, cannot_move="its shards keep the order of epoch 0")

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.upstream.run(replace(context, epoch=0), start)


@dataclass(frozen=True)
class Neighbours(Transform):
    """Make a list of each run of records that agree in some columns."""

    columns: tuple[str | int, ...]

    signed = ("batch by column", "columns")
    label = "batch"
    traits = Traits(keeps_order=False, lets_shards_shuffle=False, gives_batches=True)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        run: list[Any] = []
        key: list[Any] = []
        held = None  # Only the next chunk tells whether the last run has ended.
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                runs, ends = [], []
                for index, row in enumerate(chunk.block.rows()):
                    before, key = key, [row[name] for name in self.columns]
                    if run and key != before:
                        if held and not index:
                            yield held
                        else:
                            runs.append(run)
                            ends.append(index - 1)
                        run = []
                    run.append(row)
                if runs:
                    yield Chunk(ListBlock(runs), Picked(chunk.trail, ends))
                held = Chunk(ListBlock([run]), Picked(chunk.trail, [len(chunk) - 1]))
        if held:
            yield held


class SameIndex(Neighbours):
    """Its lists are about to become single rows, so they do not count as batches."""

    label = "concatenate_datasets"
    traits = Traits(keeps_order=False, lets_shards_shuffle=False)
