"""Reading a flat token file. A position is [version, the tokens' extent, the next byte]."""

from contextlib import aclosing
from typing import cast

from loader.errors import FormatError
from loader.formats.compression import NONE
from loader.formats.parser import FormatOptions
from loader.formats.tokens import (
    FIELD,
    HEAD_BYTES,
    Extent,
    TokenBlock,
    Tokens,
    check_size,
    extent_of,
)
from loader.plan.dealing import Cuts, range_of
from loader.records import CHUNK_RECORDS, Chunk, Chunks, InFile, Position
from loader.shards.reading import Reading
from loader.stores.base import Bytes, ShardFile
from loader.util.tasks import Threads

# Python takes this much more for each record, which the budget must know if they are short.
_OVERHEAD_BYTES = 48


async def count_records(file: ShardFile, options: FormatOptions, threads: Threads) -> int | None:
    tokens = cast(Tokens, options.spec)
    first, stop = await _extent(file, tokens)
    return None if stop is None else len(range(first, stop, _record_bytes(tokens)))


def _record_bytes(tokens: Tokens) -> int:
    return tokens.length * tokens.dtype.itemsize


async def _head(fragments: Bytes) -> bytes:
    head = b""
    while len(head) < HEAD_BYTES and (fragment := await anext(fragments, None)):
        head += fragment
    return head


async def _extent(file: ShardFile, tokens: Tokens) -> Extent:
    head = b"".join([fragment async for fragment in file.read(0, HEAD_BYTES)])
    return extent_of(tokens, head, file.size, file.address.name)


def _bytes_of(cuts: Cuts, extent: Extent, size: int, step: int) -> tuple[int, int]:
    low, high = range_of(cuts, len(range(extent.first, size, step)))
    return extent.first + low * step, min(size, extent.first + high * step)


async def read_tokens(reading: Reading, start: Position, cuts: Cuts = ()) -> Chunks:
    """With `cuts`, the file is plain and its size is told."""
    file, tokens = reading.file, cast(Tokens, reading.options.spec)
    name, step = file.address.name, _record_bytes(tokens)
    if step > reading.options.max_record_bytes:
        raise FormatError(reading.options.too_long(step), name).unskippable()
    if set(reading.options.columns or ()) - {FIELD}:
        raise FormatError(f"the only column of a token file is {FIELD}", name).unskippable()
    extent, offset = (Extent(*start[1:3]), start[3]) if start else (None, 0)
    # Tokens can look like anything, so only the name and the user can tell of a compression.
    content = reading.content(reading.named_compression or NONE, lambda head: True)
    if cuts:
        extent = extent or await _extent(file, tokens)
        low, high = _bytes_of(cuts, extent, extent.stop or file.size or 0, step)
        if (offset := max(offset, low)) >= high:
            return

    def chunk(data: memoryview, record_bytes: int) -> Chunk:
        nonlocal offset
        assert extent
        block, first = TokenBlock.of(data, record_bytes, tokens.dtype), offset
        offset += len(data)
        ends = range(first + record_bytes, offset + 1, record_bytes)
        trail = InFile([file.version, *extent], [ends], f"{name}, tokens ending at byte", ends)
        return Chunk(block, trail, len(data) + _OVERHEAD_BYTES * len(block))

    async with aclosing(file.read(offset, high) if cuts else content.read(offset)) as fragments:
        fragment, held, at = await _head(fragments), bytearray(), offset
        size = file.size if content.compression == NONE else None
        extent = extent or extent_of(tokens, fragment, size, name)
        offset = max(offset, extent.first)
        while fragment:
            data, at = memoryview(fragment)[max(0, offset - at) :], at + len(fragment)
            if held:  # Only the record that lies in two fragments is copied to be joined.
                missing = step - len(held)
                held, data = held + data[:missing], data[missing:]
                if len(held) == step:
                    yield chunk(memoryview(held), step)
                    held = bytearray()
            while length := min(len(data) // step, 4 * CHUNK_RECORDS) * step:
                yield chunk(data[:length], step)
                data = data[length:]
            held += data
            fragment = await anext(fragments, b"")
    if not cuts:
        check_size(tokens, extent, at, name)
    if held:
        yield chunk(memoryview(held), len(held))
