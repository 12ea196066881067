"""Who reads what. Every consumer works out the same deal on its own, with no communication.

Pieces are dealt among the ranks, then each rank's among its workers. So a rank's share does not
depend on how many workers any rank has. Saved states depend on these exact results.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from loader import seeds
from loader.chunk import Position, Reach

# Several pieces for each taker even the shares out, where a cut costs nothing.
_CHEAP_PIECES_EACH = 4

Cuts: TypeAlias = tuple[tuple[int, int], ...]  # part k of n, of which part j of m, and so on


class Consumer(NamedTuple):
    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def is_alone(self) -> bool:
        return self.ranks == self.workers == 1

    def portion(self, total: int, unit: int = 1) -> int:
        """This worker's part of a count that is meant for its whole rank."""
        units, rest = divmod(total, unit)
        rounds, extra = divmod(units, self.workers)
        return (rounds + (self.worker < extra)) * unit + rest * (self.worker == extra)


class Piece(NamedTuple):
    shard: int
    cuts: Cuts = ()
    floor: Position = None  # what comes before it was skipped

    def cut(self, parts: int) -> list["Piece"]:
        if parts == 1:
            return [self]
        return [self._replace(cuts=(*self.cuts, (part, parts))) for part in range(parts)]


def stride_of(cuts: Cuts) -> tuple[int, int]:
    """Cuts as the first record's index and the step to the next."""
    first, step = 0, 1
    for part, parts in cuts:
        first, step = first + part * step, step * parts
    return first, step


class Turn(NamedTuple):
    """Which deal this is. The very first goes round in the listed order."""

    number: int
    seed: int

    @classmethod
    def of(cls, epoch: int, passes: tuple[int, ...]) -> "Turn":
        return cls(epoch + sum(passes), seeds.derive("deal", epoch, seeds.later_passes(passes)))

    def within(self, rank: int) -> "Turn":
        seed = seeds.derive(self.seed, rank)
        return Turn(self.number and seed, seed)


@dataclass(frozen=True)
class Stock:
    """What a source has to deal."""

    pieces: Sequence[Piece]
    sizes: Sequence[int]  # by shard
    is_cheap_to_cut: Callable[[int], bool]
    _by_rank: dict[tuple[int, Turn], list[list[Piece]]] = field(default_factory=dict)

    def weight(self, piece: Piece) -> int:
        size = self.sizes[piece.shard]
        return 1 + (size // prod(parts for _, parts in piece.cuts) if piece.cuts else size)

    def share(self, consumer: Consumer, turn: Turn) -> Sequence[Piece]:
        rank, ranks, worker, workers = consumer
        # A rank with one large shard leaves a worker idle, and does not fetch it twice.
        scarce = len(self.pieces) < ranks * workers
        if (ranks, turn) not in self._by_rank:
            self._by_rank.clear()
            self._by_rank[ranks, turn] = self.deal(self.pieces, [0] * ranks, turn, scarce)
        ours = self._by_rank[ranks, turn][rank]
        return self.deal(ours, [0] * workers, turn.within(rank), scarce)[worker]

    def deal(
        self, pieces: Sequence[Piece], loads: Sequence[int], turn: Turn, at_any_cost: bool = False
    ) -> list[list[Piece]]:
        """One hand for each load: the heaviest piece first, to whoever has the least."""
        takers = len(loads)
        if takers == 1:
            return [list(pieces)]
        if len(pieces) < takers:
            pieces = self._cut(pieces, takers, at_any_cost)
        shards = [list(group) for _, group in groupby(pieces, attrgetter("shard"))]
        weights = np.array([self.weight(siblings[0]) for siblings in shards], dtype=np.int64)
        if turn.number:  # a fifth of noise regroups shards of like size, and keeps the balance
            bits = seeds.random_bits(turn.seed, np.arange(len(shards), dtype=np.int64))
            weights = weights * (4096 + (bits >> np.uint64(54)).astype(np.int64))
        heap = [(load, (taker - turn.number) % takers, taker) for taker, load in enumerate(loads)]
        heapq.heapify(heap)
        hands: list[list[Piece]] = [[] for _ in loads]
        for index in np.argsort(-weights, kind="stable").tolist():
            served = []  # they wait until everyone has a piece of this shard
            for piece in shards[index]:
                load, seat, taker = heapq.heappop(heap)
                hands[taker].append(piece)
                served.append((load + self.weight(piece), seat, taker))
                if not heap:
                    heap, served = sorted(served), []
            for entry in served:
                heapq.heappush(heap, entry)
        return [sorted(hand, key=attrgetter("shard", "cuts")) for hand in hands]

    def _cut(self, pieces: Sequence[Piece], takers: int, at_any_cost: bool) -> list[Piece]:
        cheap = [self.is_cheap_to_cut(piece.shard) for piece in pieces]
        parts = [1] * len(pieces)
        wanted = takers * (_CHEAP_PIECES_EACH if all(cheap) else 1)
        heap = [(-self.weight(p), i) for i, p in enumerate(pieces) if cheap[i] or at_any_cost]
        heapq.heapify(heap)
        for _ in range(min(wanted - len(pieces), len(heap) * (takers - 1))):
            _, index = heapq.heappop(heap)
            parts[index] += 1
            if parts[index] < takers:
                heapq.heappush(heap, (-(self.weight(pieces[index]) // parts[index]), index))
        return [part for piece, n in zip(pieces, parts, strict=True) for part in piece.cut(n)]


@dataclass(frozen=True)
class Job:
    """A consumer's reading. After a change of layout, another consumer may be doing it."""

    consumer: Consumer = Consumer()  # noqa: RUF009 (a tuple)
    generation: int = 0  # changes of layout before it was made
    first_pass: int = 0
    leftovers: Sequence[Piece] | None = None  # stand in for the share of the first pass
    until: Reach | None = None

    @property
    def is_everything(self) -> bool:
        return self.consumer.is_alone and not self.generation

    def share(self, stock: Stock, epoch: int, passes: tuple[int, ...]) -> Sequence[Piece]:
        if self.leftovers is not None and sum(passes) == self.first_pass:
            return self.leftovers
        return stock.share(self.consumer, Turn.of(epoch, passes))


def in_reading_order(pieces: Sequence[Piece], order: str) -> Sequence[Piece]:
    """`order` is a shuffle's seed in hexadecimal, or empty."""
    if not order:
        return pieces
    return [pieces[index] for index in seeds.permutation(int(order, 16), len(pieces)).tolist()]
