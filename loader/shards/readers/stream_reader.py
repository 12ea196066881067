"""Reading a shard from front to back. A position is [version, compression, offset, number]."""

import asyncio
import warnings
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from time import perf_counter
from typing import Protocol

from loader.errors import FormatError, LoaderError
from loader.formats.compression import NONE
from loader.formats.parser import LONG_SLICE, Parser
from loader.records import Chunk, Chunks, InFile, Position
from loader.shards.readers.content import Content
from loader.shards.readers.reading import Reading
from loader.stores.base import Bytes
from loader.stores.window import LARGEST_FRAGMENT

_SLICE_SECONDS = 0.005


class _Readable(Protocol):
    @property
    def compression(self) -> str | None: ...

    def read(self, start: int) -> Bytes: ...


async def read_stream(reading: Reading, start: Position) -> Chunks:
    parser = reading.parser()
    _, compression, offset, number = start or (None, None, 0, 0)
    content = reading.content(compression, parser.recognises)
    if start:
        await _read_head(parser, content)
        parser.jump(offset, number)
    async with aclosing(parsed(reading, parser, content, offset)) as chunks:
        async for chunk in chunks:
            yield chunk


async def parsed(reading: Reading, parser: Parser, content: _Readable, offset: int) -> Chunks:
    place = None
    async with aclosing(_parse(parser, content, offset)) as slices:
        async for _ in slices:
            is_sliced = parser.compressed or parser.slice_bytes <= LARGEST_FRAGMENT
            reading.uncached.wants_long_fragments = not is_sliced
            block, ends, numbers = parser.drain()
            for damage in parser.skipped:
                reading.tally.skip(damage)
            parser.skipped.clear()
            for subject, message in parser.doubts.items():
                if reading.tally.is_first(("doubt", subject)):
                    warnings.warn(message, stacklevel=1)
            parser.doubts.clear()
            if block:
                label, shown = f"{parser.shard}, {parser.unit}", numbers
                if not parser.counts_from_the_start:
                    label, shown = f"{label} ending at byte", ends
                place = place or [reading.file.version, content.compression]
                trail = InFile(place, [ends, numbers], label, shown)
                yield Chunk(block, trail, ends[-1] - offset)
                offset = ends[-1]
            await asyncio.sleep(0)


async def _parse(parser: Parser, content: _Readable, offset: int) -> AsyncGenerator[None, None]:
    """Feed the parser, pausing whenever it may have records, and once more before an error."""
    step = parser.slice_bytes
    try:
        async with aclosing(content.read(offset)) as fragments:
            while True:
                try:
                    fragment = await anext(fragments, None)
                except FormatError:
                    with suppress(FormatError):  # the decompressor's word is the better one
                        parser.abandon()
                    raise
                if fragment is None:
                    break
                parser.compressed = content.compression != NONE
                at = 0
                while fragment:
                    at, step = at + step, _feed(parser, fragment[at : at + step])
                    if at >= len(fragment):
                        fragment = b""  # Or it would be held for as long as its records wait.
                    yield
        parser.finish()
    except LoaderError:
        yield
        raise
    yield


def _feed(parser: Parser, data: bytes) -> int:
    """Return the next slice's length. Each costs a trip down the stages, so quick ones grow."""
    began = perf_counter()
    parser.feed(data)
    seconds = perf_counter() - began
    is_quick = len(data) * _SLICE_SECONDS > LONG_SLICE * parser.slice_bytes * seconds
    return parser.slice_bytes * (LONG_SLICE if is_quick else 1)


async def _read_head(parser: Parser, content: Content) -> None:
    if parser.needs_head:
        try:
            async with aclosing(_parse(parser, content, 0)) as slices:
                async for _ in slices:
                    if not parser.needs_head:
                        break
        except FormatError:  # it will come again, in its turn
            if parser.needs_head:
                raise
        parser.drain()
        parser.skipped.clear()
