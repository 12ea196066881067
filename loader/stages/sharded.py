"""Sources whose shards can be dealt among consumers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from loader.chunk import Chunks, Position, Reach
from loader.dealing import Piece, Stock, Turn, in_reading_order
from loader.stages import uneven
from loader.stages.base import Context, Source
from loader.stages.interleave import Interleaving, interleave


class Hand(NamedTuple):
    """What a job reads in one pass."""

    pieces: Sequence[Piece]
    limit: int  # how many of them it opens
    reach: Reach  # before the first


@dataclass(frozen=True)
class Sharded(Source):
    unskipped: Sequence[Piece] | None = field(default=None, repr=False, kw_only=True)

    @abstractmethod
    def whole_stock(self) -> Stock: ...

    @cached_property
    def stock(self) -> Stock:
        whole = self.whole_stock()
        return whole if self.unskipped is None else replace(whole, pieces=self.unskipped)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "stock"}

    def after(self, position: Position) -> Self:
        """What a sole consumer has still to read at this position of an unshuffled pass."""
        pieces = self.stock.pieces
        begun = sorted(filter(None, position["ring"]), key=lambda seat: seat[0])
        rest = [Piece(pieces[index].shard, pieces[index].cuts, floor) for index, floor in begun]
        return replace(self, unskipped=[*rest, *pieces[position["next"] :]])

    def hand(self, context: Context) -> Hand:
        job, shuffle, lap = context.job, context.shard_shuffle, sum(context.passes)
        order = f"{context.seed(shuffle.seed, 'shards'):x}" if shuffle else ""
        pieces = in_reading_order(job.share(self.stock, context.epoch, context.passes), order)
        limit = job.until.opened if job.until and job.until.lap == lap else len(pieces)
        if context.is_endless and not (lap or job.is_everything or job.generation):
            for loads in self.stock.loads(job.consumer, Turn.of(context.epoch, context.passes)):
                # An idle worker leaves its turns to the others.
                uneven.check_sizes([*filter(None, loads)] or [0], job.consumer, context.tally)
        return Hand(pieces, limit, Reach(lap=lap, order=order))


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

        pieces, limit, reach = self.hand(context)
        cycle = max(1, min(self.cycle_length(context), len(pieces)))
        options = Interleaving(
            cycle_length=cycle,
            block_length=1,
            deterministic=True,
            parallel_calls=cycle,
            inputs_ahead=0,
            records_ahead=0,
        )
        return interleave(limit, open_piece, options, start, reach)
