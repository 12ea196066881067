"""The source behind `read`: an interleave over the readers of its shards."""

import asyncio
import math
import os
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from loader import seeds
from loader.chunk import Chunks, Position
from loader.formats.parser import FormatOptions
from loader.shards.listing import Shard, list_shards, numbered_if_a_pipe
from loader.shards.reading import Reading
from loader.shards.stream_reader import read_stream
from loader.stages.base import Context, Source, Stage
from loader.stages.interleave import Interleaving, interleave
from loader.stores import Stores
from loader.stores.base import Address, ShardFile, StoreOptions
from loader.stores.window import Window
from loader.tasks import Threads

# Each one grows a heap of its own, so there are no more of them than can be busy.
_CPU_THREADS = min(8, os.cpu_count() or 1)
_SHARDS_AHEAD = 2
_UNORDERED_CYCLE_LENGTH = 4
_CHUNKS_QUEUED = 2


@dataclass(frozen=True)
class Files(Source):
    patterns: tuple[str | Address, ...] = field(repr=False)
    format: str | None
    compression: str | None
    format_options: FormatOptions
    cycle_length: int | None
    block_length: int
    num_parallel_calls: int | None
    buffer_output_elements: int | None
    prefetch_input_elements: int | None
    in_order: bool
    store_options: StoreOptions
    cache: str | None
    cache_max_bytes: int
    max_buffer_bytes: int
    shards: tuple[Shard, ...] = field(default=(), repr=False)

    @property
    def deterministic(self) -> bool:
        return self.in_order

    async def listed(self) -> Stage:
        shards = []
        async with Stores(self.store_options) as stores:
            for pattern in self.patterns:
                shards += await list_shards(stores, pattern, self.format)
        return replace(self, shards=tuple(map(numbered_if_a_pipe, shards, count())))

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

    def _queue_bytes(self, window: Window) -> int:
        if self.buffer_output_elements:
            return window.share // 4
        is_parquet = all(shard.format == "parquet" for shard in self.shards)
        return _CHUNKS_QUEUED * (window.block_bytes if is_parquet else window.piece_bytes)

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
        window = Window(self.max_buffer_bytes, cycle, min(cycle + ahead, len(shards)))
        options = Interleaving(
            cycle_length=cycle,
            block_length=self.block_length,
            deterministic=self.in_order,
            parallel_calls=self.num_parallel_calls or cycle,
            inputs_ahead=ahead,
            records_ahead=self.buffer_output_elements or math.inf,
            bytes_ahead=self._queue_bytes(window),
            on_consumed=window.consumed,
        )

        def open_shard(index: int, position: Position, seated: asyncio.Event) -> Chunks:
            shard = shards[index]
            file = stores[shard.address.scheme].file(shard.address, position and position[0])
            reading = Reading(
                file=through_cache(file),
                format=shard.format,
                compression=self.compression,
                options=self.format_options,
                threads=threads,
                window=window,
                whole_file_bytes=self.max_buffer_bytes // cycle,
                seated=seated,
            )
            if shard.format != "parquet":
                return read_stream(reading, position)
            from loader.shards.parquet_reader import read_parquet  # pyarrow is slow to import

            return read_parquet(reading, position)

        with Threads(_CPU_THREADS) as threads:
            async with Stores(self.store_options, window) as stores:
                through_cache = await self._cache(stores, window)
                async with aclosing(interleave(len(shards), open_shard, options, start)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    async def _cache(self, stores: Stores, window: Window) -> Callable[[ShardFile], ShardFile]:
        if not self.cache:
            return lambda file: file
        from loader.stores.cache import Cache  # needs fcntl, which not every system has
        from loader.stores.cache_folder import CacheFolder

        folder = CacheFolder(self.cache, self.cache_max_bytes)
        await stores.threads.call(folder.sweep)
        return Cache(folder, stores.threads, window.piece_bytes).around
