"""The contents of one source's archives, worked out once for all the pieces of each."""

import asyncio
import pkgutil
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from loader.errors import FormatError
from loader.formats import FORMATS
from loader.formats.zip_directory import Member
from loader.shards.archives.archive import Archive
from loader.shards.archives.contents import Contents, contents_of, joined_splits
from loader.shards.archives.member_file import MemberFile, can_seek_in
from loader.shards.layouts.hive import has_columns, partitioned, warn_of_lost_columns
from loader.shards.layouts.listing import Shard
from loader.shards.layouts.media_folders import described, describes
from loader.shards.readers.piece_reader import read_piece
from loader.shards.readers.reading import Reading
from loader.shards.splitting import splits_by_range
from loader.stages.parts.cues import Cues
from loader.util.tasks import Threads

_RECENT = 4


@dataclass
class CatalogEntry:
    """It lasts while a piece holds it. The first piece to get here fills it."""

    filling: asyncio.Lock = field(default_factory=asyncio.Lock)
    contents: Contents = field(default_factory=lambda: Contents({}))
    is_filled: bool = False


def reading_of(archive: Archive, contents: Contents, shard: Shard, **changes: Any) -> Reading:
    file = MemberFile(archive, shard.address, contents.members[shard.address.path])
    # The end of a member is not that of its archive, so it makes no way for the next.
    cues = Cues(archive.reading.cues.active, archive.reading.cues.due)
    reading = replace(archive.reading, file=file, uncached=file, format=shard.format, cues=cues)
    return replace(reading, **changes)


class Catalog:
    def __init__(
        self,
        format: str | None,
        classes: Sequence[str] | None,
        partitioning: str | None,
        is_one_split: bool = False,
    ) -> None:
        self._is_one_split = is_one_split
        self._format, self._classes, self._partitioning = format, classes, partitioning
        self._entries: WeakValueDictionary[object, CatalogEntry] = WeakValueDictionary()
        self._recent: deque[CatalogEntry] = deque(maxlen=_RECENT)

    async def entry(self, archive: Archive) -> CatalogEntry:
        file = archive.reading.file
        entry = self._entries.setdefault((file.address, file.version), CatalogEntry())
        self._recent.append(entry)
        async with entry.filling:
            if not entry.is_filled:
                entry.contents, entry.is_filled = await self._contents(archive), True
        return entry

    async def _contents(self, archive: Archive) -> Contents:
        reading, address = archive.reading, archive.reading.file.address
        arguments = address, await archive.members(), self._format, reading.options
        found = await reading.threads.call(contents_of, *arguments)
        if self._is_one_split:
            found.notes += await reading.threads.call(joined_splits, found)
        roots = [f"{address.path}/"] * len(found.shards)
        if self._partitioning:
            found.shards = partitioned(found.shards, roots)
        elif has_columns(found.shards):
            warn_of_lost_columns(found.shards, roots, reading.options.columns)
        if any(shard.is_whole_file for shard in found.shards):
            metadata = (found.members[s.address.path] for s in found.shards if describes(s))
            await archive.hold(_few(metadata, reading.window.share // 2), 0)
            rows_of = partial(_metadata_rows, archive, found)
            found.shards = await described(found.shards, self._classes, rows_of)
        return found

    async def count(self, reading: Reading, threads: Threads) -> int | None:
        """Count the records from the directory and the footers, if those tell."""
        archive = await Archive.opened(reading)
        contents, total = (await self.entry(archive)).contents, 0
        for shard in contents.shards:
            if shard.fields:
                total += 1
                continue
            name = FORMATS[shard.format].counter
            if not (name and splits_within(reading, contents, shard, may_guess=True)):
                return None
            counter = pkgutil.resolve_name(f"loader.shards.{name}")
            file = reading_of(archive, contents, shard).file
            if (count := await counter(file, reading.options, threads)) is None:
                return None
            total += count
        return total

    async def most_pieces(self, reading: Reading) -> int | None:
        """Return how many pieces there can be before several must inflate one member."""
        try:
            contents = (await self.entry(await Archive.opened(reading))).contents
        except FormatError as error:
            if not (reading.options.skips_damage and error.skippable):
                raise
            return 1  # Its reader will skip it, and count that.
        if not (shards := contents.shards) or shards[0].fields:
            return max(1, len(shards))
        whole = (s for s in shards if not splits_within(reading, contents, s, may_guess=True))
        if not (largest := max((shard.address.size or 1 for shard in whole), default=0)):
            return None
        total = sum(shard.address.size or 1 for shard in shards)
        return min(len(shards), max(1, 3 * total // (2 * largest)))


def splits_within(reading: Reading, contents: Contents, shard: Shard, *, may_guess: bool) -> bool:
    member = contents.members[shard.address.path]
    return can_seek_in(member) and splits_by_range(
        shard, reading.compression, reading.options.encoding, may_guess=may_guess
    )


def _few(members: Iterable[Member], room: int) -> Iterator[Member]:
    for member in members:
        if (room := room - (member.stop - member.start)) < 0:
            return
        yield member


async def _metadata_rows(archive: Archive, contents: Contents, shard: Shard) -> list[Any]:
    options = replace(archive.reading.options, columns=None, filters=None, skips_damage=False)
    cues = Cues.outside_a_ring()  # Another piece, which the ring waits for, may wait for this.
    reading = reading_of(archive, contents, shard, options=options, compression=None, cues=cues)
    async with aclosing(read_piece(reading, (), False, None, warnings.warn)) as chunks:
        return [row async for chunk in chunks for row in chunk.block.rows()]
