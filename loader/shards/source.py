"""The source behind `read`: an interleave over the readers of its shards."""

import asyncio
import math
import os
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from loader import seeds
from loader.chunk import Chunks, Position
from loader.formats.parser import FormatOptions
from loader.shards.listing import Shard, list_shards
from loader.shards.reading import Reading
from loader.shards.stream_reader import read_stream
from loader.stages.base import Context, Source, Stage
from loader.stages.interleave import Interleaving, interleave
from loader.stores import Stores
from loader.stores.base import StoreOptions
from loader.tasks import Threads

_DISK_THREADS = 8
# Each one grows a heap of its own, so there are no more of them than can be busy.
_CPU_THREADS = min(8, os.cpu_count() or 1)
_SHARDS_AHEAD = 2
_UNORDERED_CYCLE_LENGTH = 4
_SMALLEST_PIECE, _LARGEST_PIECE = 16 << 10, 1 << 20
_ALL_PIECES = 4 << 20  # more is no faster: it only falls out of the processor's cache
# An open shard holds about this many pieces: in the socket's buffer, the decompressor, the
# parser and the queue.
_PIECES_PER_SHARD = 8
_PIECES_QUEUED = 2


@dataclass(frozen=True)
class Files(Source):
    patterns: tuple[str, ...] = field(repr=False)
    format: str | None
    compression: str | None
    format_options: FormatOptions
    cycle_length: int | None
    block_length: int
    num_parallel_calls: int | None
    buffer_output_elements: int | None
    prefetch_input_elements: int | None
    in_order: bool
    read_timeout: float
    retries: int
    max_buffer_bytes: int
    shards: tuple[Shard, ...] = field(default=(), repr=False)

    @property
    def deterministic(self) -> bool:
        return self.in_order

    def listed(self) -> Stage:
        shards = [shard for pattern in self.patterns for shard in list_shards(pattern, self.format)]
        return replace(self, shards=tuple(shards))

    def shard_names(self) -> list[str]:
        return [shard.address.path for shard in self.shards]

    def signature(self) -> list[Any]:
        formats = sorted({shard.format for shard in self.shards})
        return ["read", formats, self.cycle_length, self.block_length]

    def _cycle_length(self, context: Context) -> int:
        if self.cycle_length:
            return self.cycle_length
        if context.shard_shuffle:
            return context.shard_shuffle.cycle_length
        return 1 if self.in_order else _UNORDERED_CYCLE_LENGTH

    async def chunks(self, context: Context, start: Position) -> Chunks:
        shards = self.shards
        if context.shard_shuffle:
            order = seeds.permutation(
                context.seed(context.shard_shuffle.seed, "shards"), len(shards)
            )
            shards = tuple(shards[index] for index in order.tolist())
        cycle = min(self._cycle_length(context), len(shards))
        ahead = self.prefetch_input_elements
        ahead = _SHARDS_AHEAD if ahead is None else ahead
        open_shards = min(cycle + ahead, len(shards))
        share = self.max_buffer_bytes // open_shards
        piece = min(share // _PIECES_PER_SHARD, _ALL_PIECES // open_shards, _LARGEST_PIECE)
        piece = max(piece, _SMALLEST_PIECE)
        options = Interleaving(
            cycle_length=cycle,
            block_length=self.block_length,
            deterministic=self.in_order,
            parallel_calls=self.num_parallel_calls or cycle,
            inputs_ahead=ahead,
            records_ahead=self.buffer_output_elements or math.inf,
            bytes_ahead=share // 2 if self.buffer_output_elements else _PIECES_QUEUED * piece,
        )

        def open_shard(index: int, position: Position, seated: asyncio.Event) -> Chunks:
            shard = shards[index]
            reading = Reading(
                file=stores.file(shard.address, position and position[0]),
                format=shard.format,
                compression=self.compression,
                options=self.format_options,
                threads=threads,
                piece_bytes=piece,
                whole_file_bytes=self.max_buffer_bytes // cycle,
                seated=seated,
            )
            if shard.format != "parquet":
                return read_stream(reading, position)
            from loader.shards.parquet_reader import read_parquet  # pyarrow is slow to import

            return read_parquet(reading, position)

        with Threads(_CPU_THREADS) as threads, Threads(_DISK_THREADS) as disk_threads:
            stores = Stores(StoreOptions(self.read_timeout, self.retries, piece), disk_threads)
            async with stores, aclosing(interleave(len(shards), open_shard, options, start)) as out:
                async for chunk in out:
                    yield chunk
