"""Which shards a `read` has: listing them, keeping that listing, and cutting them into pieces."""

import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, Self, TypeVar, cast

from msgspec import structs

from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.formats.parser import FormatOptions
from loader.plan import Context, Source
from loader.plan.context import OnceForAll
from loader.plan.dealing import ANY_SIZE, Manifest, Piece
from loader.shards.archives.catalog import Catalog
from loader.shards.filtering import is_ruled_out, left_for, options_for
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
from loader.shards.layouts.media_folders import described
from loader.shards.readers.piece_reader import reader_of
from loader.shards.readers.reading import Reading
from loader.shards.splitting import resharded, splits_by_range
from loader.stages.parts.sharded import Sharded
from loader.stores import Stores
from loader.stores.base import Address, ShardFile, StoreOptions
from loader.util import seeds
from loader.util.tasks import in_parallel

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class FileSet(Sharded):
    patterns: tuple[str | Address | Shard, ...] = field(repr=False)
    format: str | None
    compression: str | None
    format_options: FormatOptions
    store_options: StoreOptions
    max_brace_expansion: int
    classes: Sequence[str] | None = None  # for labels, if not those of these files' folders
    opens_archives: bool = True
    is_one_split: bool = False  # Then an archive that holds several gets a warning.
    partitioning: str | None = None
    is_resharded: bool = False
    pieces_each: int | None = None
    shards: tuple[Shard, ...] = field(default=(), repr=False)
    # What listings have found. The streams that are made from one `read` share it.
    kept: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def _stores(self, context: Context, **commits: str) -> AbstractAsyncContextManager[Stores]:
        """Sources share their listings too, unless they are held to different Hub commits."""
        options = replace(self.store_options, commits=commits)
        if context.is_inner:  # It is made anew in each epoch, perhaps during an outage.
            options = replace(options, contacts=options.contacts.since_ever())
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
            # Addresses that may hold secrets stay out of the job's store.
            shares = context.once_for_all and all(map(has_no_secret, self.patterns))
            urls, find = [*map(url_of, self.patterns)], partial(self._find, stores)
            shards, found = await self._once(urls, find, context.once_for_all if shares else None)
            commits.update(found)
            if self.is_resharded:
                # Ranks that have listed for themselves may have found other files.
                files = [(s.address.name, s.address.tag, s.address.size) for s in shards]
                find_pieces = partial(self._pieces, stores, shards)
                asked = [self.pieces_each, files]
                counts = await self._once(asked, find_pieces, context.once_for_all)
                shards = [structs.replace(s, pieces=n) for s, n in zip(shards, counts, strict=True)]
        listed = replace(self, shards=tuple(shards))
        # Under `async for` this runs off the caller's loop, which slow imports would hold up.
        for format in listed.formats:
            reader_of(format)
        return listed

    async def _once(
        self, asked: object, find: Callable[[], Awaitable[T]], once_for_all: OnceForAll | None
    ) -> T:
        """Keep what a remote store has told, and let one rank ask it for the whole job."""
        if not self.keeps_its_listing:
            return await find()
        options = self.format_options
        settings = self.format, self.opens_archives, self.partitioning, self.classes
        key = seeds.digest([asked, repr([*settings, options.filters, options.columns])])

        async def kept() -> T:
            return cast(T, self.kept[key]) if key in self.kept else await find()

        # The job's answer replaces an earlier one of this rank, as all must deal the same files.
        found: T = await (once_for_all(key, kept) if once_for_all else kept())
        self.kept[key] = found
        return found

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
