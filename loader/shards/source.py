"""The source behind `read`: an interleave over the readers of its shards."""

import math
import warnings
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import count
from typing import Any, Self

from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.formats.custom import Custom
from loader.plan import Context, Traits
from loader.plan.dealing import Cuts
from loader.plan.stage import DEFAULT_BUDGET
from loader.records import CHUNK_RECORDS, Chunk, Chunks, Position
from loader.shards.archives.reader import ArchiveReader
from loader.shards.file_set import FileSet
from loader.shards.filtering import Selection, options_for
from loader.shards.layouts.listing import Shard
from loader.shards.layouts.media_folders import as_records
from loader.shards.readers.own_loop import on_its_own_loop
from loader.shards.readers.piece_reader import read_piece, version_in
from loader.shards.readers.reading import Reading, SharedByReaders
from loader.stages.parts.cues import Cues
from loader.stages.parts.ring import INPUTS_AHEAD, Ring, RingOptions
from loader.stages.parts.skipping import Skippable
from loader.stores import Stores
from loader.stores.base import Address, ShardFile
from loader.stores.watched import Watched
from loader.stores.window import Window
from loader.util.tasks import TimedThreads

# With more shards open than this, they read in short bursts, and open fewer ahead.
_MANY_SHARDS, _FEWER_AHEAD = 128, 4
_FEW_SHARDS = 32  # Each of so many may keep a socket or a file that it could do without.
_UNORDERED_CYCLE_LENGTH = 4
_SMALL_FILES_AHEAD = 32
_CHUNKS_QUEUED = 2


@dataclass(frozen=True, kw_only=True)
class Files(FileSet):
    cycle_length: int | None
    block_length: int
    num_parallel_calls: int | None
    buffer_output_elements: int | None
    prefetch_input_elements: int | None
    in_order: bool
    follows_the_default: bool
    cache: str | None
    cache_max_bytes: int
    max_buffer_bytes: int | None  # None is a share of the iteration's budget
    first_archive: Address | None = None  # to compare labels with, if not the first of these
    connections: int | None = None

    label = "parse"
    kind = "parsing"
    traits = Traits(keeps_columns=True, gives_data=True)

    @classmethod
    def like(cls, files: "Files", **changes: Any) -> Self:
        """Make one of a subclass, with the settings of `files`."""
        return cls(**{each.name: getattr(files, each.name) for each in fields(files)} | changes)

    @property
    def deterministic(self) -> bool:
        return self.in_order

    def by_default(self, deterministic: bool) -> Self:
        return replace(self, in_order=deterministic) if self.follows_the_default else self

    def byte_budget(self, context: Context) -> int:
        if self.max_buffer_bytes:
            return max(1, self.max_buffer_bytes // context.partitions)
        return super().byte_budget(context)

    def signature(self) -> list[Any]:
        unusual = ["reshard"] * self.is_resharded + self.format_options.signature()
        if self.format_options.filters or self.partitioning:
            unusual += [repr(self.format_options.filters), self.partitioning]
        return ["read", self._shown_formats, self.cycle_length, self.block_length, *unusual]

    @property
    def _shown_formats(self) -> list[str]:
        if spec := self.format_options.spec:
            return [repr(spec)]
        return (
            sorted({*self.formats, self.format}) if self.format and self._has_zips else self.formats
        )

    @property
    def _has_zips(self) -> bool:
        return ARCHIVE_FORMAT in self.formats

    def settings(self) -> dict[str, Any]:
        options = self.format_options
        named = {
            "format": " ".join(self._shown_formats),
            "cycle_length": self.cycle_length,
            "block_length": self.block_length if self.block_length > 1 else None,
            "reshard": self.is_resharded or None,
            "encoding": options.encoding,
            "skip_rows": options.skip_rows,
            "filters": options.filters and repr(options.filters),
            "partitioning": self.partitioning,
            "key_ends_at": None if options.key_ends_at == "first" else options.key_ends_at,
            "column_names": options.column_names,
            "field": options.field,
            "skipinitialspace": options.skipinitialspace or None,
        }
        return {name: value for name, value in named.items() if value is not None}

    def _cycle_length(self, context: Context) -> int:
        if self.cycle_length:
            return self.cycle_length
        if context.shard_shuffle:
            return context.shard_shuffle.cycle_length
        return 1 if self.in_order else _UNORDERED_CYCLE_LENGTH

    @property
    def _gives_columns(self) -> bool:
        return all(FORMATS[format].reader for format in self.formats)

    def _queue_records(self) -> float:
        """Limit their count too, since small records take far more memory than their bytes."""
        return math.inf if self._gives_columns else CHUNK_RECORDS

    def _queue_bytes(self, window: Window) -> int:
        if self.buffer_output_elements:
            return window.share // 4
        if self._gives_columns:  # Blocks are large, and a second one only costs memory.
            return window.block_bytes
        return _CHUNKS_QUEUED * window.fragment_bytes

    def _window(
        self, context: Context, cycle: int, pieces: int, shared: SharedByReaders
    ) -> tuple[Window, int]:
        """Divide the budget among the open shards, and say how many to open ahead."""
        usual = _SMALL_FILES_AHEAD if self.shards[0].fields else INPUTS_AHEAD
        is_crowded = context.siblings > 1 and (cycle + usual) * context.siblings > _MANY_SHARDS
        ahead = self.prefetch_input_elements
        if ahead is None:
            ahead = usual // _FEWER_AHEAD if is_crowded else usual
        is_few = (cycle + ahead) * context.siblings <= _FEW_SHARDS
        is_local = self.shards[0].address.scheme == self.shards[-1].address.scheme == "file"
        place, name = self.within(context, 0, "").branch, f"{context.prefix}fetch"
        return Window(
            # Among very many shards, their decompressors and parsers take half of the budget.
            budget=self.byte_budget(context) // (2 if is_crowded else 1),
            cycle_length=cycle,
            open_shards=max(1, min(cycle + ahead, pieces)),
            connections=self.connections or 0,
            fetching=context.tally.meter(place, name, "disk" if is_local else "network"),
            limit=self.max_buffer_bytes or DEFAULT_BUDGET,
            short_reads=shared.short_reads if is_crowded else None,
            # A server may drop a request that waits for a slow caller, which takes a retry.
            may_keep_requests=is_few and self.store_options.retries != 0,
        ), ahead

    def chunks(self, context: Context, start: Position) -> Chunks:
        if isinstance(self.format_options.spec, Custom):
            return on_its_own_loop(partial(self._chunks, start=start), context)
        return self._chunks(context, start)

    async def _chunks(self, context: Context, start: Position) -> Chunks:
        async with (
            context.resources.shared(SharedByReaders, SharedByReaders) as shared,
            self._stores(context) as stores,
            aclosing((await self._ring(context, shared, stores)).chunks(start)) as chunks,
        ):
            async for chunk in chunks:
                yield Chunk(chunk.block, Skippable(chunk.trail)) if self.skips_damage else chunk

    async def _ring(self, context: Context, shared: SharedByReaders, stores: Stores) -> Ring:
        pieces, limit, progress = self.assignment(context)
        cycle = max(1, min(self._cycle_length(context), len(pieces)))
        window, ahead = self._window(context, cycle, len(pieces), shared)
        tally, parsing = context.tally, self.meter(context)
        is_light = context.siblings == 1 and (cycle == 1 or self._gives_columns)
        cpu = shared.on_all_cores if is_light else shared.beside_the_loop
        threads = TimedThreads(cpu, partial(parsing.add_away, width=min(cpu.count, cycle)))
        through_cache, warned = await self._cache(stores, window), count()
        options = RingOptions(
            cycle_length=cycle,
            block_length=self.block_length,
            deterministic=self.in_order,
            parallel_calls=self.num_parallel_calls or cycle + ahead,
            inputs_ahead=ahead,
            records_ahead=self.buffer_output_elements or self._queue_records(),
            bytes_ahead=self._queue_bytes(window),
            on_consumed=window.consumed,
            on_fill=parsing.saw_fill,
        )

        def open_shard(index: int, position: Position, cues: Cues) -> Chunks:
            piece = pieces[index]
            shard, position = self.shards[piece.shard], position or piece.floor
            file = self.file(stores, shard, version_in(position))
            file.window = window
            reading = Reading(
                file=Watched(through_cache(file), tally, window.fetching),
                uncached=file,
                format=shard.format,
                compression=self.compression,
                options=options_for(shard, self.format_options),
                threads=threads,
                tally=tally,
                cues=cues,
                footers=shared.footers,
            )
            if shard.format == ARCHIVE_FORMAT:
                return tally.charged(parsing, archives.read(reading, shard, piece.cuts, position))

            def records(cuts: Cuts = (), start: Position = None) -> Chunks:
                chunks = read_piece(reading, cuts, self._by_range(piece.shard), start, warn)
                return (
                    as_records(shard, reading.options, chunks, beside) if shard.fields else chunks
                )

            chunks = records(piece.cuts, position)
            if self.format_options.filters or shard.partition:
                whole = records if piece.cuts or position else None
                chunks = Selection(shard, self.format_options).of(chunks, whole, window.consumed)
            return tally.charged(parsing, chunks)

        def beside(address: Address) -> ShardFile:
            file = stores[address.scheme].file(address, None)
            file.window = window
            return Watched(through_cache(file), tally, window.fetching)

        def warn(message: str) -> None:
            if not any(context.passes) and next(warned) == 0:
                warnings.warn(message, stacklevel=1)

        def first_archive() -> Reading:
            first = next(shard for shard in self.shards if shard.format == ARCHIVE_FORMAT)
            return self._alone(stores, Shard(self.first_archive or first.address, first.format))

        archives = ArchiveReader(
            self._catalog(), self.format_options, self.is_resharded, first_archive, warn
        )
        return Ring(limit, open_shard, options, progress)

    async def _cache(self, stores: Stores, window: Window) -> Callable[[ShardFile], ShardFile]:
        if not self.cache:
            return lambda file: file
        from loader.stores.cache import Cache
        from loader.stores.cache_folder import CacheFolder

        folder = CacheFolder(self.cache, self.cache_max_bytes)
        await stores.threads.call(folder.sweep)
        return Cache(folder, stores.threads, window.fragment_bytes).around
