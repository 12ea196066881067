"""A source whose shards can be dealt among consumers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from loader.chunk import Position, Reach
from loader.dealing import Piece, Stock, in_reading_order
from loader.stages.base import Context, Source


class Hand(NamedTuple):
    """What a job reads in one pass."""

    pieces: Sequence[Piece]
    limit: int  # how many of them it opens
    reach: Reach  # before the first


class Sharded(Source):
    @property
    @abstractmethod
    def stock(self) -> Stock: ...

    @abstractmethod
    def only(self, pieces: Sequence[Piece]) -> Self: ...

    def after(self, position: Position) -> Self:
        """What a sole consumer has still to read at this position of an unshuffled pass."""
        pieces = self.stock.pieces
        begun = sorted(filter(None, position["ring"]), key=lambda seat: seat[0])
        rest = [Piece(pieces[index].shard, pieces[index].cuts, floor) for index, floor in begun]
        return self.only([*rest, *pieces[position["next"] :]])

    def hand(self, context: Context) -> Hand:
        job, shuffle, lap = context.job, context.shard_shuffle, sum(context.passes)
        order = f"{context.seed(shuffle.seed, 'shards'):x}" if shuffle else ""
        pieces = in_reading_order(job.share(self.stock, context.epoch, context.passes), order)
        limit = job.until.opened if job.until and job.until.lap == lap else len(pieces)
        return Hand(pieces, limit, Reach(lap=lap, order=order))
