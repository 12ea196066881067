"""Applying `filters` and `partitioning` to shards and to what their readers give.

The records that are kept keep their readers' positions, so a filter adds nothing to a state.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from loader.errors import FormatError
from loader.formats import FORMATS
from loader.formats.filters import Filters
from loader.formats.parser import FormatOptions
from loader.records import Chunk, Chunks, ListBlock
from loader.shards.layouts.listing import Shard

_SAMPLE_FIELDS = ("__key__", "__url__")


def left_for(shard: Shard, filters: Filters | None) -> Filters | None:
    """Return the filters that what the listing knows of a shard has not settled."""
    if not filters or not (known := {**(shard.fields or {}), **(shard.partition or {})}):
        return filters
    try:
        return filters.given(known)
    except FormatError as error:
        error.shard = shard.address.name
        raise


def is_ruled_out(shard: Shard, filters: Filters | None) -> bool:
    return bool((left := left_for(shard, filters)) and left.keeps_nothing)


def options_for(shard: Shard, options: FormatOptions) -> FormatOptions:
    """A reader gives the filters' columns too, and none of those that the folders give."""
    if not (options.filters or shard.partition):
        return options
    filters, columns = left_for(shard, options.filters), options.columns
    if columns:
        own = [name for name in columns if name not in (shard.partition or ())]
        columns = tuple(dict.fromkeys([*own, *(filters.columns if filters else ())])) or None
    return replace(options, filters=filters, columns=columns)


class Selection:
    """Keeps the records of one shard that pass, and gives them the columns that were asked for."""

    def __init__(self, shard: Shard, options: FormatOptions) -> None:
        self._name, self._format = shard.address.name, FORMATS[shard.format]
        self._filters, self._columns = left_for(shard, options.filters), options.columns
        self._partition = shard.partition or {}
        self._unseen = set(self._filters.columns if self._filters else ())
        self._example: Mapping[str, Any] | None = None

    def of(
        self, chunks: Chunks, whole: Callable[[], Chunks] | None, dropped: Callable[[int], None]
    ) -> Chunks:
        """If `chunks` are only a part of the shard, `whole` reads all of it."""
        if self._format.is_arrow:
            return self._of_columns(chunks, dropped)
        return self._of_rows(chunks, whole, dropped)

    def _error(self, cause: str, position: str | None = None) -> FormatError:
        return FormatError(cause, self._name, position).unskippable()

    async def _of_columns(self, chunks: Chunks, dropped: Callable[[int], None]) -> Chunks:
        from loader.formats.arrow_block import ArrowBlock
        from loader.formats.arrow_filters import ArrowFilters

        filters = None
        async with aclosing(chunks):
            async for chunk in chunks:
                if self._filters:
                    block = cast(ArrowBlock, chunk.block)
                    filters = filters or ArrowFilters(
                        self._filters, block.batch().schema, self._name
                    )
                    kept = filters.kept(block)
                    chunk = chunk if len(kept) == len(chunk) else chunk.take(kept)
                if chunk:
                    block = cast(ArrowBlock, chunk.block).reshaped(self._partition, self._columns)
                    yield Chunk(block, chunk.trail, chunk.nbytes)
                else:
                    dropped(chunk.nbytes)

    async def _of_rows(
        self, chunks: Chunks, whole: Callable[[], Chunks] | None, dropped: Callable[[int], None]
    ) -> Chunks:
        async with aclosing(chunks):
            async for chunk in chunks:
                rows, kept, failure = chunk.block.rows(), [], None
                self._note_fields(rows)
                try:
                    for index, row in enumerate(rows):
                        if not isinstance(row, dict):
                            kind = type(row).__name__
                            raise FormatError(f"filters and partitioning need fields, not {kind}")
                        if not self._filters or self._filters.keeps(row):
                            kept.append(index)
                except FormatError as error:
                    place = chunk.trail.origin(index).removeprefix(f"{self._name}, ")
                    failure = self._error(error.cause, place)
                if not kept:
                    dropped(chunk.nbytes)
                elif self._partition or self._columns:
                    block = ListBlock([self._reshaped(rows[index]) for index in kept])
                    yield Chunk(block, chunk.take(np.array(kept)).trail, chunk.nbytes)
                else:
                    yield chunk.take(np.array(kept))
                if failure:
                    raise failure
        if self._example is not None:
            await self._check_fields(whole)

    def _reshaped(self, row: dict[str, Any]) -> dict[str, Any]:
        row |= self._partition
        if not self._columns:
            return row
        is_a_sample = self._format.has_encoded_fields or self._format.is_whole_file
        names = (*_SAMPLE_FIELDS, *self._columns) if is_a_sample else self._columns
        return {name: row[name] for name in names if name in row}

    def _note_fields(self, rows: Sequence[Any]) -> None:
        for row in rows:
            if not self._unseen:
                break
            if isinstance(row, dict):
                self._unseen, self._example = self._unseen - row.keys(), row

    async def _check_fields(self, whole: Callable[[], Chunks] | None) -> None:
        """A field that some records lack is null. One that the whole shard lacks is a mistake."""
        if self._unseen and whole:
            async with aclosing(whole()) as chunks:
                while self._unseen and (chunk := await anext(chunks, None)):
                    self._note_fields(chunk.block.rows())
        if self._unseen:
            cause = f"no record has the field {min(self._unseen)!r}, which a filter names"
            if self._example and not self._columns:
                cause += f"; the last has {', '.join(self._example)}"
            raise self._error(cause)
