"""Finding out what a shard holds from as few of its bytes as will do."""

from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from loader.errors import FormatError
from loader.formats import ARCHIVE_FORMAT, FORMATS
from loader.formats.parser import FormatOptions
from loader.plan import Context
from loader.shards.listing import Shard, size_of
from loader.shards.source import Files
from loader.stores import Stores
from loader.stores.base import Bytes, ShardFile

_FIRST_BYTES, _MOST_BYTES = 256 << 10, 64 << 20
_ENOUGH_RECORDS, _RECORDS_KEPT = 20, 100


@dataclass
class Survey:
    size: int | None
    records: int | None  # in the whole shard
    is_exact: bool
    samples: list[Any] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # their types, if the format has them


class _Enough(FormatError):
    """To a reader it is damage, before which it gives up all the records that it has."""


class _Head(ShardFile):
    def __init__(self, file: ShardFile, length: int) -> None:
        super().__init__(file.address, None)
        self._file, self._length = file, length

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        async with aclosing(self._file.read(start, self._length)) as fragments:
            async for fragment in fragments:
                start += len(fragment)
                yield fragment
        if start >= self._length != self._file.size:
            raise _Enough("enough").unskippable()


@dataclass(frozen=True)
class _Heads(Files):
    length: int = 0

    def file(self, stores: Stores, shard: Shard, version: str | None) -> ShardFile:
        return _Head(super().file(stores, shard, version), self.length)


async def _of_an_archive(files: Files, size: int | None) -> Survey:
    samples: list[Any] = []
    async with aclosing(files.chunks(Context(0), None)) as chunks:
        async for chunk in chunks:
            samples += chunk.block.slice(0, _RECORDS_KEPT - len(samples)).rows()
            if len(samples) == _RECORDS_KEPT:
                break
        else:
            return Survey(size, len(samples), True, samples)
    count = await files.known_count(Context(0))
    return Survey(size, count, count is not None, samples)


async def survey(files: Files, stores: Stores, shard: Shard) -> Survey:
    size = await size_of(stores, shard)
    if FORMATS[shard.format].has_row_groups:
        from loader.shards.parquet_reader import read_footer

        footer = await read_footer(files.file(stores, shard, None), FormatOptions(), stores.threads)
        types = {column.name: str(column.type) for column in footer.schema}
        types |= {name: type(value).__name__ for name, value in (shard.partition or {}).items()}
        return Survey(size, footer.first_rows[-1], True, columns=types)
    if shard.format == ARCHIVE_FORMAT:
        return await _of_an_archive(replace(files, shards=(shard,), cache=None), size)
    length = _FIRST_BYTES
    while True:
        samples: list[Any] = []
        count = 0
        heads = _Heads.like(files, shards=(shard,), cache=None, length=length)
        try:
            async with aclosing(heads.chunks(Context(0), None)) as chunks:
                async for chunk in chunks:
                    samples += chunk.block.slice(0, _RECORDS_KEPT - len(samples)).rows()
                    count += len(chunk)
            return Survey(size, count, True, samples)
        except _Enough:
            if count >= _ENOUGH_RECORDS or length >= _MOST_BYTES:
                estimate = round(count * size / length) if size and count else None
                return Survey(size, estimate, False, samples)
        length *= 4
