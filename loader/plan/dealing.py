"""Who reads what. Every consumer works out the same deal on its own, with no communication.

Pieces are dealt among the ranks, then each rank's among its workers. So a rank's share does not
depend on how many workers any rank has. Saved states depend on these exact results.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from loader.records import Indices, Position, SourceProgress
from loader.util import seeds

# Several pieces for each taker even the shares out, where a cut costs nothing.
_CHEAP_PIECES_EACH = 4

Cuts: TypeAlias = tuple[tuple[int, int], ...]  # part k of n, of which part j of m, and so on

# The weights of a named mix, each after the last draw that was made with them.
Weights: TypeAlias = Sequence[tuple[Sequence[int], dict[str, int]]]

ANY_SIZE = 1 << 30  # stands in where no shard's size is known


class Consumer(NamedTuple):
    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def is_alone(self) -> bool:
        return self.ranks == self.workers == 1

    def portion(self, total: int, unit: int = 1) -> int:
        """Return this worker's part of a count that is meant for its whole rank."""
        units, rest = divmod(total, unit)
        rounds, extra = divmod(units, self.workers)
        return (rounds + (self.worker < extra)) * unit + rest * (self.worker == extra)


class Piece(Struct, frozen=True, gc=False):
    shard: int
    cuts: Cuts = ()
    floor: Position = None  # what comes before it was skipped

    def cut(self, parts: int) -> list["Piece"]:
        if parts == 1:
            return [self]
        return [Piece(self.shard, (*self.cuts, (part, parts)), self.floor) for part in range(parts)]


def range_of(cuts: Cuts, size: int) -> tuple[int, int]:
    low, high = 0, size
    for part, parts in cuts:
        low, high = (low + (high - low) * edge // parts for edge in (part, part + 1))
    return low, high


def stride_of(cuts: Cuts) -> tuple[int, int]:
    """Express cuts as the first record's index and the step to the next."""
    first, step = 0, 1
    for part, parts in cuts:
        first, step = first + part * step, step * parts
    return first, step


class Rotation(NamedTuple):
    """Which deal this is. The very first goes round in the listed order."""

    number: int
    seed: int

    @classmethod
    def of(cls, epoch: int, passes: tuple[int, ...]) -> "Rotation":
        return cls(epoch + sum(passes), seeds.derive("deal", epoch, seeds.later_passes(passes)))

    def within(self, rank: int) -> "Rotation":
        seed = seeds.derive(self.seed, rank)
        return Rotation(self.number and seed, seed)


@dataclass(frozen=True)
class Manifest:
    """What a source has to deal."""

    pieces: Sequence[Piece]
    sizes: Sequence[int]  # by shard
    is_cheap_to_cut: Callable[[int], bool]
    _by_rank: dict[tuple[int, Rotation], list[list[Piece]]] = field(default_factory=dict)

    def weight(self, piece: Piece) -> int:
        size = self.sizes[piece.shard]
        return 1 + (size // prod(parts for _, parts in piece.cuts) if piece.cuts else size)

    def share(self, consumer: Consumer, rotation: Rotation) -> Sequence[Piece]:
        return self._shares(consumer, rotation)[1][consumer.worker]

    def loads(self, consumer: Consumer, rotation: Rotation) -> list[list[int]]:
        """Return the weight of each rank's share, and of each share among this rank's workers."""
        deals = self._shares(consumer, rotation)
        return [[sum(map(self.weight, share)) for share in shares] for shares in deals]

    def _shares(self, consumer: Consumer, rotation: Rotation) -> list[list[list[Piece]]]:
        rank, ranks, _, workers = consumer
        # A rank with one large shard leaves a worker idle, and does not fetch it twice.
        scarce = len(self.pieces) < ranks * workers
        if (ranks, rotation) not in self._by_rank:
            self._by_rank.clear()
            self._by_rank[ranks, rotation] = self.deal(self.pieces, [0] * ranks, rotation, scarce)
        by_rank = self._by_rank[ranks, rotation]
        return [by_rank, self.deal(by_rank[rank], [0] * workers, rotation.within(rank), scarce)]

    def deal(
        self,
        pieces: Sequence[Piece],
        loads: Sequence[int],
        rotation: Rotation,
        at_any_cost: bool = False,
    ) -> list[list[Piece]]:
        """Return a share for each load. The heaviest piece goes first, to whoever has the least.

        The pieces are sorted by shard, and so is each share.
        """
        takers = len(loads)
        if takers == 1:
            return [list(pieces)]
        if len(pieces) < takers:
            pieces = self._cut(pieces, takers, at_any_cost)
        weights = list(map(self.weight, pieces))
        shards = np.array([piece.shard for piece in pieces], dtype=np.int64)
        firsts = np.searchsorted(shards, shards)  # a shard's pieces stay next to each other
        priorities = np.array(weights, dtype=np.int64)[firsts]
        if rotation.number:  # a fifth of noise regroups shards of like size, and keeps the balance
            noise = seeds.random_bits(rotation.seed, shards) >> np.uint64(54)
            priorities *= 4096 + noise.astype(np.int64)
        order = np.argsort(-priorities, kind="stable")
        is_last = np.diff(shards[order], append=-1) != 0
        # One integer holds the load and the slot. The slots move on by one with each rotation.
        heap = sorted(
            load * takers + (n - rotation.number) % takers for n, load in enumerate(loads)
        )
        slots, served = [0] * len(pieces), []  # those served wait until all have had this shard
        for index, ends_its_shard in zip(order.tolist(), is_last.tolist(), strict=True):
            least = heapq.heappop(heap)
            slots[index] = least % takers
            served.append(least + weights[index] * takers)
            if ends_its_shard or not heap:
                while served:
                    heapq.heappush(heap, served.pop())
        shares: list[list[Piece]] = [[] for _ in loads]
        for piece, slot in zip(pieces, slots, strict=True):
            shares[slot].append(piece)
        return [shares[(taker - rotation.number) % takers] for taker in range(takers)]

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
    until: SourceProgress | None = None
    earlier_weights: Weights = ()

    @property
    def is_everything(self) -> bool:
        return self.consumer.is_alone and not self.generation

    def share(self, manifest: Manifest, epoch: int, passes: tuple[int, ...]) -> Sequence[Piece]:
        if self.leftovers is not None and sum(passes) == self.first_pass:
            return self.leftovers
        return manifest.share(self.consumer, Rotation.of(epoch, passes))


def in_reading_order(pieces: Sequence[Piece], order: str) -> Sequence[Piece]:
    """`order` is a shuffle's seed in hexadecimal, or empty."""
    return _Permuted(pieces, seeds.permutation(int(order, 16), len(pieces))) if order else pieces


@dataclass(frozen=True)
class _Permuted(Sequence[Piece]):
    """A list of very many pieces would take long to make, and few of them are wanted at once."""

    pieces: Sequence[Piece]
    order: Indices

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: Any) -> Any:
        found = self.order[index].tolist()
        return [self.pieces[n] for n in found] if isinstance(index, slice) else self.pieces[found]
