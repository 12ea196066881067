"""A selection of a table's rows and columns, which is also a source for a stream."""

import asyncio
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from loader.plan import Context, Traits
from loader.plan.dealing import ANY_SIZE, Manifest, Piece, range_of
from loader.records import CHUNK_RECORDS, Block, Chunk, Chunks, Indices, Numbered, Position, concat
from loader.stages.parts.sharded import Unfetched
from loader.tables.cells import unpacked
from loader.tables.features import with_notes
from loader.tables.table import Table

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Rows(Unfetched):
    table: Table
    indices: Indices | None  # None selects all rows, in order.
    names: dict[str, str]  # This maps our column names to the table's.
    shards: int = 1

    signed = ("dataset",)

    def __len__(self) -> int:
        return len(self.table if self.indices is None else self.indices)

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(keeps_columns=True, gives_data=self.table.is_of_files)

    def stored(self, rows: Indices) -> Indices:
        return rows if self.indices is None else self.indices[rows]

    def block(self, rows: Indices) -> Block:
        stored, features = self.stored(rows), self.table.row_features
        if not features or not len(rows):
            return self._alike(stored, {})
        numbers = features.numbers[stored]
        parts = [self._alike(stored[numbers == n], features.notes[n]) for n in np.unique(numbers)]
        return concat(parts).permuted(np.argsort(np.argsort(numbers, kind="stable")))

    def _alike(self, stored: Indices, notes: dict[str, str]) -> Block:
        batch = self.table.take(stored, list(self.names.values()))
        pairs = zip(with_notes(batch.schema, notes), self.names, strict=True)
        schema = pa.schema(field.with_name(name) for field, name in pairs)
        return unpacked(pa.RecordBatch.from_arrays(batch.columns, schema=schema))

    @property
    def rows_at_once(self) -> int:
        return max(1, min(CHUNK_RECORDS, _CHUNK_BYTES // self.table.row_bytes))

    def signature(self) -> list[Any]:
        order = self.indices is not None and hashlib.blake2b(self.indices.tobytes()).hexdigest()
        return ["dataset", len(self), list(self.names), order]

    def shard_names(self) -> list[str]:
        return ["rows"] * self.shards

    async def known_count(self, context: Context) -> int:
        return len(self)

    def whole_manifest(self) -> Manifest:
        return Manifest(
            [*map(Piece, range(self.shards))], [ANY_SIZE] * self.shards, lambda shard: True
        )

    async def read(self, piece: Piece, start: Position) -> Chunks:
        low, high = range_of(((piece.shard, self.shards), *piece.cuts), len(self))
        step = self.rows_at_once
        for first in range(max(low, start or 0), high, step):
            stop = min(first + step, high)
            yield Chunk(self.block(np.arange(first, stop)), Numbered("row", range(first, stop)))
            await asyncio.sleep(0)
