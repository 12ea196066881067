"""What stages pass to each other: chunks, each of which is a block and its trail."""

from loader.records.block import Block, ColumnBlock, Indices, ListBlock, MixedBlock, concat
from loader.records.chunk import CHUNK_RECORDS, Chunk, Chunks
from loader.records.deferred import DeferredBlock
from loader.records.fields import FieldBlock
from loader.records.trail import (
    Counted,
    History,
    InFile,
    Numbered,
    Picked,
    Position,
    SourceProgress,
    Start,
    Trail,
    Wrapped,
)
