"""Where a shuffle keeps its records, each under its number in the input."""

from typing import Any

import numpy as np

from loader.records import CHUNK_RECORDS, Block, FieldBlock, Indices, ListBlock, MixedBlock, concat
from loader.stats import sizes

_ROUND_BYTES, _ROUNDS_A_BUDGET = 32 << 20, 32


class ShufflePool:
    """It keeps records in the cheapest way that suits all the blocks that it has had."""

    def __init__(self, buffer_size: int, partitions: int, budget: int) -> None:
        self._buffer_size, self._round_bytes = buffer_size, _ROUND_BYTES // partitions
        self._spare_bytes = budget // _ROUNDS_A_BUDGET
        self._pool: RowPool | ColumnPool = RowPool(in_fields=True)

    @property
    def round(self) -> int:
        """This is the fewest records worth removing at once."""
        return self._pool.round

    def add(self, numbers: Indices, block: Block) -> None:
        """Numbers ascend, within a call and from one call to the next."""
        if isinstance(self._pool, RowPool) and not self._pool.suits(block):
            held, rows = self._pool.contents()
            if block.is_plain:
                self._pool = RowPool(in_fields=False)
            else:
                self._pool = self._for_columns(
                    [rows, *(block.parts if isinstance(block, MixedBlock) else [block])]
                )
            if rows:
                self._pool.add(held, rows)
        self._pool.add(numbers, block)

    def _for_columns(self, samples: list[Block]) -> "ColumnPool":
        row_bytes = max(max(1, sizes.of_block(block)) / len(block) for block in samples if block)
        enough = max(self._buffer_size // 4, 2 * CHUNK_RECORDS)
        first = max(1, min(enough, int(self._round_bytes / row_bytes)))
        return ColumnPool(first, min(4 * CHUNK_RECORDS, int(self._spare_bytes / row_bytes)))

    def remove(self, numbers: Indices) -> Block:
        return self._pool.remove(numbers)

    def oldest(self) -> int:
        """Return the lowest number held, just after a removal that has left some."""
        return self._pool.oldest()


class RowPool:
    """Numbers that are held lie within a few buffers of each other, so they index an array."""

    round = 1

    def __init__(self, *, in_fields: bool) -> None:
        """With `in_fields`, it keeps cells and not rows, if the first block has those."""
        self._in_fields = in_fields
        self._like: FieldBlock | None = None
        self._rows, self._held = np.empty(0, object), np.zeros(0, bool)
        self._first = self._oldest = 0  # the number at index 0; no lower index is held

    def suits(self, block: Block) -> bool:
        return self._like.is_like(block) if self._like is not None else block.is_plain

    def add(self, numbers: Indices, block: Any) -> None:
        if not len(self._rows):
            self._first = numbers.item(0)
            if self._in_fields and isinstance(block, FieldBlock):
                self._rows = block.cells[:0].copy()
                self._like = FieldBlock(block.names, self._rows)
        if numbers[-1] - self._first >= len(self._rows):
            rows, held = self._rows[self._oldest :], self._held[self._oldest :]
            self._first, self._oldest = self._first + self._oldest, 0
            room = 2 * (numbers.item(-1) + 1 - self._first)
            self._rows, self._held = np.empty((room, *rows.shape[1:]), object), np.zeros(room, bool)
            self._rows[: len(rows)], self._held[: len(held)] = rows, held
        indices, in_rows = numbers - self._first, self._like is None
        self._rows[indices] = (
            np.fromiter(block.rows(), object, len(block)) if in_rows else block.cells
        )
        self._held[indices] = True

    def _block(self, indices: Indices) -> Block:
        rows = self._rows.take(indices, axis=0)
        return (
            ListBlock(rows.tolist()) if self._like is None else FieldBlock(self._like.names, rows)
        )

    def remove(self, numbers: Indices) -> Block:
        block = self._block(indices := numbers - self._first)
        self._rows[indices], self._held[indices] = None, False
        self._oldest += int(self._held[self._oldest :].argmax())
        return block

    def oldest(self) -> int:
        return self._first + self._oldest

    def contents(self) -> tuple[Indices, Block]:
        indices = np.flatnonzero(self._held)
        return indices + self._first, self._block(indices)


class _Segment:
    def __init__(self, numbers: Indices, block: Block) -> None:
        self.numbers, self.block = numbers, block
        self.count = len(numbers)
        self._held = np.ones(self.count, dtype=bool)

    def remove(self, numbers: Indices) -> Block:
        indices = np.searchsorted(self.numbers, numbers)
        removed = self.block.picked(indices)
        self._held[indices] = False
        self.count -= len(indices)
        if 2 * self.count < len(self.numbers):
            self.compact()
        return removed

    def oldest(self) -> int:
        return int(self.numbers[self._held.argmax()])

    def compact(self) -> None:
        """Let go of the rows that have left."""
        if self.count < len(self.numbers):
            held = np.flatnonzero(self._held)
            self.numbers, self.block = self.numbers[held], self.block.take(held)
            self._held = self._held[held]


class ColumnPool:
    """Each `take` from columns has a fixed cost, so blocks are few and removals come in rounds."""

    def __init__(self, round: int, later_round: int) -> None:
        """Longer rounds are cheaper, but the first record waits for one, so they grow slowly."""
        self.round, self._longest_round = round, max(round, later_round)
        self._segments: list[_Segment] = []
        self._loose: list[tuple[Indices, Block]] = []
        self._loose_count = 0

    def add(self, numbers: Indices, block: Block) -> None:
        self._loose.append((numbers, block))
        self._loose_count += len(block)
        if self._loose_count >= self.round:
            self._seal()

    def _seal(self) -> None:
        if self._loose:
            # A small buffer joins the new rows: gathering from one block is one copy, not three.
            if sum(segment.count for segment in self._segments) <= self._loose_count:
                for segment in self._segments:
                    segment.compact()
                self._loose[:0] = [(segment.numbers, segment.block) for segment in self._segments]
                self._segments = []
            numbers, blocks = zip(*self._loose, strict=True)
            self._segments.append(_Segment(np.concatenate(numbers), concat(blocks)))
            self._loose, self._loose_count = [], 0

    def remove(self, numbers: Indices) -> Block:
        self._seal()
        is_single = len(self._segments) == 1
        removed = self._segments[0].remove(numbers) if is_single else self._gather(numbers)
        self._segments = [segment for segment in self._segments if segment.count]
        self.round = min(self.round + CHUNK_RECORDS // 2, self._longest_round)
        return removed

    def oldest(self) -> int:
        return self._segments[0].oldest()

    def _gather(self, wanted: Indices) -> Block:
        ascending = np.sort(wanted)
        parts = []
        for segment in self._segments:
            low, high = np.searchsorted(ascending, (segment.numbers[0], segment.numbers[-1] + 1))
            if low < high:
                parts.append(segment.remove(ascending[low:high]))
        return concat(parts).permuted(np.searchsorted(ascending, wanted))
