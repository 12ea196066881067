"""The source behind `read`: an interleave over the readers of its shards."""

import asyncio
import math
import pkgutil
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, Self, TypeVar, cast

from msgspec import structs

from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.formats.custom import Custom
from loader.formats.parser import FormatOptions
from loader.plan import Context, Source, Traits
from loader.plan.dealing import ANY_SIZE, Cuts, Manifest, Piece
from loader.plan.stage import DEFAULT_BUDGET
from loader.records import CHUNK_RECORDS, Chunk, Chunks, Position
from loader.shards.archives.catalog import Catalog
from loader.shards.archives.reader import ArchiveReader
from loader.shards.filtering import Selection, is_ruled_out, left_for, options_for
from loader.shards.layouts.hive import has_columns, partitioned, root_of, warn_of_lost_columns
from loader.shards.layouts.listing import (
    LOOK_UPS_AT_ONCE,
    Shard,
    has_no_secret,
    is_on_this_machine,
    list_each,
    numbered_if_a_pipe,
    url_of,
)
from loader.shards.layouts.media_folders import as_records, described
from loader.shards.readers.own_loop import on_its_own_loop
from loader.shards.readers.piece_reader import read_piece, reader_of, version_in
from loader.shards.readers.reading import Reading, SharedByReaders
from loader.shards.splitting import resharded, splits_by_range
from loader.stages.parts.ring import INPUTS_AHEAD, Ring, RingOptions
from loader.stages.parts.sharded import Sharded
from loader.stages.parts.skipping import Skippable
from loader.stores import Stores
from loader.stores.base import Address, ShardFile, StoreOptions
from loader.stores.watched import Watched
from loader.stores.window import Window
from loader.util import seeds
from loader.util.tasks import TimedThreads, in_parallel

T = TypeVar("T")

# With more shards open than this, they read in short bursts, and open fewer ahead.
_MANY_SHARDS, _FEWER_AHEAD = 128, 4
_UNORDERED_CYCLE_LENGTH = 4
_SMALL_FILES_AHEAD = 32
_CHUNKS_QUEUED = 2


@dataclass(frozen=True)
class Files(Sharded):
    patterns: tuple[str | Address | Shard, ...] = field(repr=False)
    format: str | None
    compression: str | None
    format_options: FormatOptions
    cycle_length: int | None
    block_length: int
    num_parallel_calls: int | None
    buffer_output_elements: int | None
    prefetch_input_elements: int | None
    in_order: bool
    follows_the_default: bool
    store_options: StoreOptions
    cache: str | None
    cache_max_bytes: int
    max_buffer_bytes: int | None  # None is a share of the iteration's budget
    max_brace_expansion: int
    classes: Sequence[str] | None = None  # for labels, if not those of these files' folders
    first_archive: Address | None = None  # to compare labels with, if not the first of these
    opens_archives: bool = True
    is_one_split: bool = False  # Then an archive that holds several gets a warning.
    connections: int | None = None
    partitioning: str | None = None
    is_resharded: bool = False
    pieces_each: int | None = None
    shards: tuple[Shard, ...] = field(default=(), repr=False)
    # What listings have found. The streams that are made from one `read` share it.
    kept: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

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

    def _stores(self, context: Context, **commits: str) -> AbstractAsyncContextManager[Stores]:
        """Sources share their listings too, unless they are held to different Hub commits."""
        options = replace(self.store_options, commits=commits)
        key = options.identity, *commits.items()
        return context.resources.shared(key, partial(Stores, options, context.tally))

    @property
    def keeps_its_listing(self) -> bool:
        return not self.shards and not any(map(is_on_this_machine, self.patterns))

    async def listed_in(self, context: Context) -> Self:
        if self.shards:
            return self
        commits = self.store_options.commits
        async with self._stores(context, **commits) as stores:
            shards, found = await self._once(context, "shards", partial(self._find, stores))
            commits.update(found)
            if self.is_resharded:
                count_pieces = partial(self._pieces, stores, shards)
                counts = await self._once(context, f"pieces {self.pieces_each}", count_pieces)
                shards = [structs.replace(s, pieces=n) for s, n in zip(shards, counts, strict=True)]
        listed = replace(self, shards=tuple(shards), kept={})
        # Under `async for` this runs off the caller's loop, which slow imports would hold up.
        for format in listed.formats:
            reader_of(format)
        return listed

    async def _once(self, context: Context, what: str, find: Callable[[], Awaitable[T]]) -> T:
        """Keep what a remote store has told, and let one rank ask it for the whole job."""
        if not self.keeps_its_listing:
            return await find()
        options = self.format_options
        settings = self.format, self.partitioning, self.classes, options.filters, options.columns
        key = seeds.digest([what, [*map(url_of, self.patterns)], repr(settings)])

        async def kept() -> T:
            if key not in self.kept:
                self.kept[key] = await find()
            return cast(T, self.kept[key])

        # Addresses that may hold secrets stay out of the job's store.
        if context.once_for_all and (what != "shards" or all(map(has_no_secret, self.patterns))):
            self.kept.setdefault(key, await context.once_for_all(key, kept))
        return await kept()

    async def _find(self, stores: Stores) -> tuple[list[Shard], dict[str, str]]:
        """Return the shards, and the Hub commits that they are of."""
        shards: list[Shard] = []
        roots: list[str] = []
        listings = await list_each(stores, self.patterns, self.format, self.max_brace_expansion)
        for pattern, found in zip(self.patterns, listings, strict=True):
            has_root = self.partitioning or has_columns(found)
            roots += [root_of(stores, pattern) if has_root else ""] * len(found)
            shards += found
        shards = list(map(numbered_if_a_pipe, shards, count()))
        if self.format and not self.opens_archives:
            whole = partial(structs.replace, format=self.format)
            shards = [whole(s) if s.format == ARCHIVE_FORMAT else s for s in shards]
        if self.partitioning:
            shards = partitioned(shards, roots)
        elif has_columns(shards):
            warn_of_lost_columns(shards, roots, self.format_options.columns)
        if any(shard.is_whole_file for shard in shards):
            shards = await described(shards, self.classes, self._metadata_rows)
        if filters := self.format_options.filters:
            # One stays, though it is never opened, as a source with none counts as unlisted.
            shards = [s for s in shards if not is_ruled_out(s, filters)] or shards[:1]
        return shards, stores.options.commits

    async def _pieces(self, stores: Stores, shards: list[Shard]) -> list[int]:
        catalog = self._catalog()
        split = await resharded(
            stores,
            shards,
            self.can_split,
            self.pieces_each,
            self.format_options,
            lambda shard: catalog.most_pieces(self._alone(stores, shard)),
        )
        return [shard.pieces for shard in split]

    @cached_property
    def formats(self) -> list[str]:
        return sorted({shard.format for shard in self.shards})

    async def _metadata_rows(self, shard: Shard) -> list[Any]:
        options = replace(self.format_options, columns=None, filters=None, skips_damage=False)
        alone = replace(self, shards=(shard,), format_options=options, compression=None)
        async with aclosing(alone.chunks(Context(0), None)) as chunks:
            return [row async for chunk in chunks for row in chunk.block.rows()]

    def file(self, stores: Stores, shard: Shard, version: str | None) -> ShardFile:
        return stores[shard.address.scheme].file(shard.address, version)

    def _catalog(self) -> Catalog:
        format = None if self.format == ARCHIVE_FORMAT else self.format
        return Catalog(format, self.classes, self.partitioning, self.is_one_split)

    def _alone(self, stores: Stores, shard: Shard) -> Reading:
        file, options = self.file(stores, shard, None), options_for(shard, self.format_options)
        return Reading.alone(file, shard.format, self.compression, options, stores.threads)

    def resharded(self, pieces: int | None) -> Source:
        return replace(self, is_resharded=True, pieces_each=pieces)

    def shard_names(self) -> list[str]:
        return [shard.address.path for shard in self.shards for _ in range(shard.pieces)]

    def shard_sizes(self) -> list[int | None]:
        return [shard.address.size for shard in self.shards]

    def whole_manifest(self) -> Manifest:
        pieces = list(map(Piece, range(len(self.shards))))
        if self.is_resharded:
            pieces = [part for p in pieces for part in p.cut(self.shards[p.shard].pieces)]
        sizes = self.shard_sizes()
        known = [size for size in sizes if size is not None]
        usual = sum(known) // len(known) if known else ANY_SIZE
        return Manifest(pieces, [usual if size is None else size for size in sizes], self._by_range)

    def can_split(self, shard: Shard, *, may_guess: bool = True) -> bool:
        encoding = self.format_options.encoding
        return splits_by_range(shard, self.compression, encoding, may_guess=may_guess)

    def _by_range(self, shard: int) -> bool:
        return self.can_split(self.shards[shard], may_guess=self.is_resharded)

    async def known_count(self, context: Context) -> int | None:
        async def count_in(shard: Shard) -> int | None:
            if shard.format == ARCHIVE_FORMAT:
                return await self._catalog().count(self._alone(stores, shard), stores.threads)
            counter = pkgutil.resolve_name(f"loader.shards.{FORMATS[shard.format].counter}")
            file, options = self.file(stores, shard, None), options_for(shard, self.format_options)
            return cast(int | None, await counter(file, options, stores.threads))

        if self.skips_damage or any(left_for(s, self.format_options.filters) for s in self.shards):
            return None
        others = [shard for shard in self.shards if not shard.is_whole_file]
        tells = {name for name in self.formats if FORMATS[name].counter or name == ARCHIVE_FORMAT}
        if not all(shard.format in tells and self.can_split(shard) for shard in others):
            return None
        async with self._stores(context) as stores:
            counts = await in_parallel(count_in, others, LOOK_UPS_AT_ONCE)
        whole_files = len(self.shards) - len(others)
        return None if None in counts else whole_files + sum(filter(None, counts))

    @property
    def skips_damage(self) -> bool:
        return self.format_options.skips_damage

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
        chunk_bytes = window.block_bytes if self._gives_columns else window.fragment_bytes
        return _CHUNKS_QUEUED * chunk_bytes

    def _window(
        self, context: Context, cycle: int, pieces: int, shared: SharedByReaders
    ) -> tuple[Window, int]:
        """Divide the budget among the open shards, and say how many to open ahead."""
        usual = _SMALL_FILES_AHEAD if self.shards[0].fields else INPUTS_AHEAD
        is_crowded = context.siblings > 1 and (cycle + usual) * context.siblings > _MANY_SHARDS
        ahead = self.prefetch_input_elements
        if ahead is None:
            ahead = usual // _FEWER_AHEAD if is_crowded else usual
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
        cpu = shared.on_all_cores if cycle == context.siblings == 1 else shared.beside_the_loop
        threads = TimedThreads(cpu, partial(parsing.add_away, width=min(cpu.count, cycle)))
        through_cache, warned = await self._cache(stores, window), count()
        options = RingOptions(
            cycle_length=cycle,
            block_length=self.block_length,
            deterministic=self.in_order,
            parallel_calls=self.num_parallel_calls or cycle,
            inputs_ahead=ahead,
            records_ahead=self.buffer_output_elements or self._queue_records(),
            bytes_ahead=self._queue_bytes(window),
            on_consumed=window.consumed,
            on_fill=parsing.saw_fill,
        )

        def open_shard(index: int, position: Position, active: asyncio.Event) -> Chunks:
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
                active=active,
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
