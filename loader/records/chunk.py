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
            for index in range(len(self)):
                try:
                    self.block.slice(index, index + 1).rows()
                except FormatError as error:
                    raise FormatError(error.cause, position=self.trail.origin(index)) from None
            raise

    def slice(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop >= len(self):
            return self
        return Chunk(self.block.slice(start, stop), Picked(self.trail, range(start, stop)))

    def take(self, indices: Indices) -> "Chunk":
        return Chunk(self.block.take(indices), Picked(self.trail, indices), self.nbytes)


Chunks: TypeAlias = AsyncGenerator[Chunk, None]
