"""Sources whose shards can be dealt among consumers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from loader.plan import Context, Source, Traits
from loader.plan.dealing import Manifest, Piece, Rotation, in_reading_order
from loader.records import Chunks, Position, SourceProgress
from loader.stages.parts import uneven
from loader.stages.parts.ring import Ring, RingOptions


class Assignment(NamedTuple):
    """What a job reads in one pass."""

    pieces: Sequence[Piece]
    limit: int  # how many of them it opens
    progress: SourceProgress  # before the first


@dataclass(frozen=True)
class Sharded(Source):
    unskipped: Sequence[Piece] | None = field(default=None, repr=False, kw_only=True)

    traits = Traits(keeps_columns=True)

    @abstractmethod
    def whole_manifest(self) -> Manifest: ...

    @cached_property
    def manifest(self) -> Manifest:
        whole = self.whole_manifest()
        return whole if self.unskipped is None else replace(whole, pieces=self.unskipped)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "manifest"}

    def after(self, position: Position) -> Self:
        """Return what a sole consumer has still to read at this position of an unshuffled pass."""
        pieces = self.manifest.pieces
        begun = sorted(filter(None, position["ring"]), key=lambda slot: slot[0])
        rest = [Piece(pieces[index].shard, pieces[index].cuts, floor) for index, floor in begun]
        return replace(self, unskipped=[*rest, *pieces[position["next"] :]])

    def assignment(self, context: Context) -> Assignment:
        job, shuffle, pass_number = context.job, context.shard_shuffle, sum(context.passes)
        order = f"{context.seed(shuffle.seed, 'shards'):x}" if shuffle else ""
        pieces = in_reading_order(job.share(self.manifest, context.epoch, context.passes), order)
        limit = (
            job.until.opened if job.until and job.until.pass_number == pass_number else len(pieces)
        )
        if context.is_endless and not (pass_number or job.is_everything or job.generation):
            for loads in self.manifest.loads(
                job.consumer, Rotation.of(context.epoch, context.passes)
            ):
                # An idle worker leaves its turns to the others.
                uneven.check_sizes([*filter(None, loads)] or [0], job.consumer, context.tally)
        return Assignment(pieces, limit, SourceProgress(pass_number=pass_number, order=order))


@dataclass(frozen=True)
class Unfetched(Sharded):
    """Its shards need no fetching, so they are read only on demand."""

    @abstractmethod
    def read(self, piece: Piece, start: Position) -> Chunks: ...

    def cycle_length(self, context: Context) -> int:
        return context.shard_shuffle.cycle_length if context.shard_shuffle else 1

    def chunks(self, context: Context, start: Position) -> Chunks:
        def open_piece(index: int, position: Position, _: object) -> Chunks:
            return self.read(pieces[index], position or pieces[index].floor)

        pieces, limit, progress = self.assignment(context)
        cycle = max(1, min(self.cycle_length(context), len(pieces)))
        options = RingOptions(
            cycle_length=cycle,
            block_length=1,
            deterministic=True,
            parallel_calls=cycle,
            inputs_ahead=0,
            records_ahead=0,
        )
        return Ring(limit, open_piece, options, progress).chunks(start)
