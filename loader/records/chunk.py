"""What stages pass to each other: a block of records, and a trail back to their source."""

from collections.abc import AsyncGenerator
from typing import Any, TypeAlias

from msgspec import Struct

from loader.errors import FormatError
from loader.records.block import Block, Indices
from loader.records.trail import Picked, Trail

# This bounds the work that one chunk causes, where we choose its length.
CHUNK_RECORDS = 1024


class Chunk(Struct, frozen=True):
    """One or more records. `nbytes` is what a shard's reader charges to the byte budget."""

    block: Block
    trail: Trail
    nbytes: int = 0

    def __len__(self) -> int:
        return len(self.block)

    def rows(self) -> list[Any]:
        """Return the block's rows. An error says where the record is from, which it cannot."""
        try:
            return self.block.rows()
        except FormatError:
            done = 0  # This goes on only to find the record that raises.
            while done < len(self):
                done += len(self.next_rows(done))
            raise

    def next_rows(self, start: int) -> list[Any]:
        """Return some rows from `start` on. One that cannot be made raises when it is the first."""
        block, length = self.block, len(self.block)
        count = min(length - start, block.rows_at_once)
        while True:
            try:
                return (block if count == length else block.slice(start, start + count)).rows()
            except FormatError as error:
                if not (count := count // 2):
                    raise FormatError(error.cause, position=self.trail.origin(start)) from None

    def slice(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop >= len(self):
            return self
        return Chunk(self.block.slice(start, stop), Picked(self.trail, range(start, stop)))

    def take(self, indices: Indices) -> "Chunk":
        return Chunk(self.block.take(indices), Picked(self.trail, indices), self.nbytes)


Chunks: TypeAlias = AsyncGenerator[Chunk, None]
