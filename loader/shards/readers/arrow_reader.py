"""Reading Arrow IPC. A position is [version, compression, a batch's offset, its first row, row]."""

from contextlib import aclosing
from functools import partial

from loader.formats.arrow_ipc import ArrowDecoder
from loader.records import CHUNK_RECORDS, Chunk, Chunks, InFile, Position
from loader.shards.readers.reading import Reading


async def read_arrow(reading: Reading, start: Position) -> Chunks:
    address, options = reading.file.address, reading.options
    _, compression, offset, first, done = start or (None, None, 0, 0, 0)
    content = reading.content(compression, lambda head: False)
    new = partial(
        ArrowDecoder, address.name, options.columns, address.local_folder, options.max_record_bytes
    )
    decoder = new()
    if start:
        async with aclosing(content.read(0)) as fragments:
            async for fragment in fragments:
                decoder.feed(fragment)
                if next(decoder.batches(), None):
                    break
        if decoder.can_jump:
            decoder.jump(offset)
        else:  # a dictionary may have come at any point before
            decoder, offset, first = new(), 0, 0

    async with aclosing(content.read(offset)) as fragments:
        async for fragment in fragments:
            decoder.feed(fragment)
            for at, block in decoder.batches():
                if not block:
                    continue
                place = [reading.file.version, content.compression, at, first]
                for row in range(max(0, done - first), len(block), 4 * CHUNK_RECORDS):
                    part = block.slice(row, row + 4 * CHUNK_RECORDS)
                    trail = InFile.of_rows(address.name, place, first + row, len(part))
                    yield Chunk(part, trail, (decoder.offset - at) * len(part) // len(block))
                first += len(block)
    decoder.finish()
