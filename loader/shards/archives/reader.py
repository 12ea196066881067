"""Reading a piece of a zip archive. A position is [version, a shard's number, its position]."""

import asyncio
import warnings
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field

from msgspec.structs import replace

from loader.errors import FetchError, FormatError, LoaderError
from loader.formats import FORMATS
from loader.formats.parser import FormatOptions
from loader.formats.zip_directory import Member
from loader.plan.dealing import Cuts
from loader.records import Chunk, Chunks, InFile, ListBlock, Position
from loader.records.trail import Wrapped
from loader.shards.archives.archive import Archive
from loader.shards.archives.catalog import Catalog, reading_of, splits_within
from loader.shards.archives.contents import Contents
from loader.shards.archives.member_file import SMALL_MEMBER, MemberFile
from loader.shards.archives.shares import share_of
from loader.shards.filtering import Selection, is_ruled_out, options_for
from loader.shards.listing import Shard
from loader.shards.media_folders import as_records
from loader.shards.readers.piece_reader import read_piece
from loader.shards.reading import Reading
from loader.stores.base import Address, ShardFile

# Batches grow, so that a `take(5)` or a resume fetches little.
_FIRST_BATCH, _LARGEST_BATCH = 256 << 10, 16 << 20


class _InArchive(Wrapped, frozen=True):
    version: str | None
    index: int
    is_one_record: bool

    def after(self, i: int) -> Position:
        if self.is_one_record:
            return [self.version, self.index + 1, None]
        return [self.version, self.index, self.inner.after(i)]


@dataclass
class ArchiveReader:
    """It reads the archives of one source, for one pass."""

    catalog: Catalog
    options: FormatOptions
    may_guess: bool  # at the boundaries of records, as after `reshard`
    first: Callable[[], Reading]  # opens the archive whose labels the others must agree with
    warn: Callable[[str], None]
    _classes: tuple[str, dict[str, int]] | None = None
    _comparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read(self, reading: Reading, outer: Shard, cuts: Cuts, start: Position) -> Chunks:
        try:
            archive = await Archive.opened(reading)
            entry = await self.catalog.entry(archive)
        except FormatError as error:
            _skip(reading, error, "a damaged archive")
            return
        contents, (_, done, within) = entry.contents, start or (None, 0, None)
        if reading.tally.is_first(("archive", outer.address.name)):
            for note in [*contents.notes, *await self._doubts_about_labels(reading, contents)]:
                warnings.warn(f"{outer.address.name}: {note}", stacklevel=1)
        wanted = (
            (index, shard, its_cuts)
            for index, its_cuts in share_of(contents.shards, cuts)
            if index >= done
            and not is_ruled_out(
                shard := _inside(outer, contents.shards[index]), self.options.filters
            )
        )
        room = max(_FIRST_BATCH // 4, min(reading.window.share // 4, _LARGEST_BATCH))
        for batch, members in _batches(contents, wanted, room):
            await archive.hold(members, room)
            for index, shard, its_cuts in batch:
                position = within if index == done else None
                chunks = self._selected(archive, contents, shard, its_cuts, position)
                place = reading.file.version, index, bool(shard.fields)
                try:
                    async with aclosing(chunks):
                        async for chunk in chunks:
                            yield Chunk(chunk.block, _InArchive(chunk.trail, *place), chunk.nbytes)
                except FormatError as error:
                    _skip(reading, error, "a damaged member")

    def _selected(
        self, archive: Archive, contents: Contents, shard: Shard, cuts: Cuts, start: Position
    ) -> Chunks:
        def file_at(address: Address) -> ShardFile:
            return MemberFile(archive, address, contents.members[address.path])

        def records(cuts: Cuts = (), start: Position = None) -> Chunks:
            if shard.fields and not shard.is_whole_file:
                return _sample(shard, archive.reading.file.address.name, options, file_at)
            by_range = bool(cuts) and splits_within(
                reading, contents, shard, may_guess=self.may_guess
            )
            chunks = read_piece(reading, cuts, by_range, start, self.warn)
            return as_records(shard, options, chunks, file_at) if shard.fields else chunks

        async def chunks() -> Chunks:
            _refuse_if_too_large(reading, shard, contents.members_of(shard))
            found = records(cuts, start)
            if self.options.filters or shard.partition:
                whole = records if cuts or start else None
                found = Selection(shard, self.options).of(found, whole, reading.window.consumed)
            async with aclosing(found):
                async for chunk in found:
                    yield chunk

        options = options_for(shard, self.options)
        reading = reading_of(archive, contents, shard, options=options)
        return chunks()

    async def _doubts_about_labels(self, reading: Reading, contents: Contents) -> list[str]:
        """Compare with one archive that all consumers agree on, as each may see only its own."""
        if not (ours := contents.classes()):
            return []
        if (first := self.first()).file.address == reading.file.address:
            return []
        async with self._comparing:
            if self._classes is None:
                try:
                    theirs = (await self.catalog.entry(await Archive.opened(first))).contents
                except LoaderError:  # Its own reader will tell.
                    theirs = contents
                self._classes = first.file.address.name, theirs.classes()
        name, classes = self._classes
        if ours.items() <= classes.items() or not reading.tally.is_first(("labels", name)):
            return []
        return [f"its class folders are numbered otherwise than in {name}; use label_name"]


def _inside(outer: Shard, shard: Shard) -> Shard:
    if not outer.partition:
        return shard
    return replace(shard, partition={**outer.partition, **(shard.partition or {})})


def _skip(reading: Reading, error: FormatError, what: str) -> None:
    if not (reading.options.skips_damage and error.skippable):
        raise error
    reading.tally.skip(error, what=what)


def _batches(
    contents: Contents, wanted: Iterator[tuple[int, Shard, Cuts]], room: int
) -> Iterator[tuple[list[tuple[int, Shard, Cuts]], list[Member]]]:
    """Group the shards, with those of their members that are small enough to fetch together."""
    batch, members, held, most = [], [], 0, min(_FIRST_BATCH, room)
    for index, shard, cuts in wanted:
        batch.append((index, shard, cuts))
        for member in contents.members_of(shard):
            if (length := member.stop - member.start) <= (
                room if shard.fields else min(room, SMALL_MEMBER)
            ):
                members.append(member)
                held += length
        if held >= most:
            yield batch, members
            batch, members, held, most = [], [], 0, min(4 * most, room)
    yield batch, members


def _refuse_if_too_large(reading: Reading, shard: Shard, members: list[Member]) -> None:
    """The directory tells the sizes, so nothing need be inflated to find out."""
    size, name = sum(member.size for member in members), shard.address.name
    if shard.fields and size > reading.options.max_record_bytes:
        raise FormatError(reading.options.too_long(size), name)
    most = reading.window.whole_file_bytes
    if FORMATS[shard.format].has_row_groups and not reading.file.seekable and size > most:
        raise FetchError(
            "the archive compresses this Parquet file, so it must be held whole, and it is over "
            f"its share of the budget ({most} bytes); raise max_buffer_bytes, or pack with zip -0",
            name,
        )


async def _sample(
    shard: Shard, url: str, options: FormatOptions, file_at: Callable[[Address], ShardFile]
) -> Chunks:
    sample, nbytes = {**(shard.fields or {}), "__url__": url}, 0
    for name, address in (shard.attached or {}).items():
        if not options.columns or name in options.columns:
            sample[name] = b"".join([part async for part in file_at(address).read(0)])
            nbytes += len(sample[name])
    trail = InFile([], [], f"{shard.address.name}, sample", [1])
    yield Chunk(ListBlock([options.of_sample(sample)]), trail, nbytes)
