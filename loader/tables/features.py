"""The features of each row, in a table whose shards disagree on class names or media folders.

A column's features are in its field if all rows share them. If not, the schema lists each
shard's, and each batch tells which of those its rows have. Both are metadata, not columns.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from loader.formats.arrow_block import ArrowBlock
from loader.formats.arrow_schemas import FEATURE, notes_of
from loader.records import Block, Indices, MixedBlock

_NOTES, _NUMBERS = b"shardloader.row_features", b"shardloader.row_features.numbers"
_NUMBER = np.dtype("<i4")


def with_notes(schema: pa.Schema, notes: Mapping[str, str]) -> pa.Schema:
    if not notes:
        return schema
    return pa.schema(
        field.with_metadata({FEATURE: notes[field.name]}) if field.name in notes else field
        for field in schema
    )


class RowFeatures(NamedTuple):
    notes: list[dict[str, str]]
    numbers: Indices  # Each row has an index into the notes.

    @classmethod
    def stored_in(cls, reader: pa.ipc.RecordBatchFileReader) -> Self | None:
        if not (notes := (reader.schema.metadata or {}).get(_NOTES)):
            return None
        batches = map(reader.get_batch_with_custom_metadata, range(reader.num_record_batches))
        numbers = b"".join(batch.custom_metadata[_NUMBERS] for batch in batches)
        return cls(json.loads(notes), np.frombuffer(numbers, _NUMBER))


class FeatureLog:
    """A log of the features of each row, for a table that is being written."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[tuple[str, str], ...], int] = {}
        self._first: dict[str, str | None] = {}
        self._disputed: set[str] = set()
        self._waiting: list[Indices] = []
        self._batches: list[Indices] = []

    def _number(self, notes: dict[str, str], names: list[str]) -> int:
        for name in names:
            if self._first.setdefault(name, notes.get(name)) != notes.get(name):
                self._disputed.add(name)
        return self._numbers.setdefault(tuple(notes.items()), len(self._numbers))

    def add(self, block: Block, schema: pa.Schema) -> None:
        """Log a block's rows. `schema` is that of the batch that the block became."""
        if not isinstance(block, MixedBlock):
            self._waiting.append(np.full(len(block), self._number(notes_of(schema), schema.names)))
            return
        own = [
            p.batch().schema if isinstance(p, ArrowBlock) else pa.schema([]) for p in block.parts
        ]
        numbers = [self._number(notes_of(each), schema.names) for each in own]
        self._waiting.append(np.repeat(numbers, list(map(len, block.parts)))[block.order])

    def end_batch(self) -> None:
        numbers = np.concatenate(self._waiting)
        if len(np.unique(numbers)) == 1:  # The usual case then takes no memory.
            numbers = np.broadcast_to(numbers.item(0), len(numbers))
        self._batches.append(numbers)
        self._waiting = []

    def settled(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema to write."""
        if not self._disputed:
            return schema
        notes = [{k: note for k, note in each if k in self._disputed} for each in self._numbers]
        fields = (
            f.remove_metadata() if f.name in self._disputed and FEATURE in (f.metadata or ()) else f
            for f in schema
        )
        return pa.schema(fields, {_NOTES: json.dumps(notes)})

    def of_batch(self, number: int) -> dict[bytes, bytes] | None:
        """Return the metadata to write with a batch."""
        if not self._disputed:
            return None
        return {_NUMBERS: self._batches[number].astype(_NUMBER).tobytes()}
