"""Batches held on disk until all have been seen, since only then is their common schema known."""

from collections.abc import Iterator
from itertools import pairwise
from typing import IO

import pyarrow as pa

from loader.tables.schemas import fitted, plain, united


class Spool:
    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file, self.schema = file, schema
        self._offsets = [0]

    def add(self, batch: pa.RecordBatch) -> None:
        batch = plain(batch)
        self.schema = united(self.schema, batch.schema)
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write(batch)
        self._offsets.append(self._file.tell())

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        for start, stop in pairwise(self._offsets):
            batch = pa.ipc.open_stream(self._file.read(stop - start)).read_next_batch()
            yield fitted(batch, self.schema)
