"""The rows behind a `Dataset`: Arrow batches in memory, or mapped from a file."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from loader.formats.arrow_block import ArrowBlock, size_of
from loader.records import CHUNK_RECORDS, Block, Indices, concat
from loader.tables.cells import batch_of
from loader.tables.features import FeatureLog, RowFeatures
from loader.tables.spool import Spool

_BATCH_BYTES = 8 << 20
# A pickle names a temporary file, which must then stay until this process ends.
_pickled: set["Table"] = set()


def store(
    blocks: Iterable[Block], output: AbstractContextManager[BinaryIO], folder: Path | None
) -> None:
    """Write an Arrow file, which is entered once all blocks are read. Memory holds one batch."""
    with tempfile.TemporaryFile(dir=folder) as scratch:
        spool, features = Spool(scratch, pa.schema([])), FeatureLog()
        waiting: list[pa.RecordBatch] = []

        def flush() -> None:
            if waiting:
                spool.add(pa.concat_batches(waiting))
                features.end_batch()
                waiting.clear()

        for block in blocks:
            batch = batch_of(block, packs=True)
            if waiting and not batch.schema.equals(waiting[0].schema, check_metadata=True):
                flush()
            waiting.append(batch)
            features.add(block, batch.schema)
            is_heavy = sum(map(size_of, waiting)) > _BATCH_BYTES
            if is_heavy or len(waiting) >= 64 or sum(map(len, waiting)) >= 16 * CHUNK_RECORDS:
                flush()
        flush()
        with output as file, pa.ipc.new_file(file, features.settled(spool.schema)) as writer:
            for number, batch in enumerate(spool.batches()):
                writer.write_batch(batch, custom_metadata=features.of_batch(number))


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.remove(path)


class Table:
    def __init__(
        self, schema: pa.Schema, batches: Sequence[pa.RecordBatch], path: str | None = None
    ) -> None:
        self.schema, self._batches, self.path = schema, batches, path
        self._starts = np.cumsum([0, *map(len, batches)])
        self._is_temporary = False
        self.row_features: RowFeatures | None = None  # It is set only if the shards disagree.

    @property
    def is_of_files(self) -> bool:
        """Tell whether `load_dataset` has built it. The others hold what the program has made."""
        return self.path is not None and not self._is_temporary

    @classmethod
    def mapped(cls, path: str) -> "Table":
        with pa.memory_map(path) as file:
            reader = pa.ipc.open_file(file)
            batches = [*map(reader.get_batch, range(reader.num_record_batches))]
            table = cls(reader.schema, batches, path)
            table.row_features = RowFeatures.stored_in(reader)
        return table

    @classmethod
    def temporary(cls, blocks: Iterable[Block], folder: Path | None = None) -> "Table":
        descriptor, path = tempfile.mkstemp(".arrow", ".shardloader-", folder)
        try:
            with open(descriptor, "wb") as file:
                store(blocks, nullcontext(file), folder)
            table = cls.mapped(path)
        except BaseException:
            os.remove(path)
            raise
        table._is_temporary = True
        weakref.finalize(table, _remove, path, os.getpid())
        return table

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def row_bytes(self) -> int:
        return 1 + sum(map(size_of, self._batches[:8])) // max(1, self._starts[:9][-1])

    def take(self, rows: Indices, names: Sequence[str]) -> pa.RecordBatch:
        """Return these rows, touching only the batches that hold them."""
        if not len(rows):
            first = self._batches[0] if self._batches else pa.record_batch([])
            return first.slice(0, 0).select(names)
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        holders = np.searchsorted(self._starts, ascending, side="right") - 1
        numbers, firsts = np.unique(holders, return_index=True)
        runs = np.split(ascending, firsts[1:])
        parts = [
            ArrowBlock(self._batches[number].select(names)).take(run - self._starts[number])
            for number, run in zip(numbers.tolist(), runs, strict=True)
        ]
        block = concat(parts)
        return batch_of(block.permuted(np.argsort(order)) if len(rows) > 1 else block, packs=False)

    def __reduce__(self) -> Any:
        if self._is_temporary:
            _pickled.add(self)
        if self.path:
            return Table.mapped, (self.path,)
        return Table, (self.schema, self._batches)
