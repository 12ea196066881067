"""Decoding the fetched row groups of a Parquet shard into chunks, on a thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from loader.errors import FormatError
from loader.formats.arrow_block import ArrowBlock
from loader.formats.parquet import ParquetShard
from loader.formats.sparse_file import Fragment
from loader.records import CHUNK_RECORDS, Block, Chunk, Chunks, InFile
from loader.shards.readers.reading import Reading

_ENOUGH_ROWS = 4 * CHUNK_RECORDS


class _Run(NamedTuple):
    """Rows that follow each other in the file."""

    first: int
    stop: int
    block: Block
    nbytes: int


def decoded(
    reading: Reading,
    shard: ParquetShard,
    groups: Sequence[int],
    fragments: list[Fragment],
    rows: range,
) -> Chunks:
    def decode(group: int) -> Iterator[ArrowBlock]:
        return shard.decode(group, fragments, reading.window.block_bytes)

    async def skipping_damage() -> Chunks:
        """Damage is counted as it is decoded, so this takes one row group at a time."""
        for group in groups:
            blocks = await _unless_damaged(reading, partial(decode, group), shard.rows_in(group))
            async with aclosing(_chunks(reading, shard, [group], [blocks], rows)) as chunks:
                async for chunk in chunks:
                    yield chunk

    if reading.options.skips_damage:
        return skipping_damage()
    return _chunks(reading, shard, groups, map(decode, groups), rows)


async def _chunks(
    reading: Reading,
    shard: ParquetShard,
    groups: Sequence[int],
    blocks: Iterable[Iterator[ArrowBlock]],
    rows: range,
) -> Chunks:
    file, stop = reading.file, min(shard.first_rows[groups[-1] + 1], rows.stop)
    runs = _gathered(_wanted(shard, groups, blocks, rows), reading.window.chunk_bytes)
    while run := await reading.threads.call(next, runs, None):
        trail = InFile.of_rows(file.address.name, [file.version], run.first, len(run.block))
        yield Chunk(run.block, trail, run.nbytes)
        if run.stop == stop:  # This saves a last call to the thread.
            break


async def _unless_damaged(
    reading: Reading, decode: Callable[[], Iterator[ArrowBlock]], rows: int
) -> Iterator[ArrowBlock]:
    """A damaged row group is skipped whole, as how much of it decodes depends on the blocks."""
    kept: list[ArrowBlock] = []
    blocks, room = decode(), reading.window.share // 2
    try:
        while block := await reading.threads.call(next, blocks, None):
            room -= block.nbytes
            kept = [*kept, block] if room >= 0 else []
    except FormatError as error:
        reading.tally.skip(error, rows, "a damaged row group")
        return iter(())
    return iter(kept) if room >= 0 else decode()


def _wanted(
    shard: ParquetShard, groups: Sequence[int], blocks: Iterable[Iterator[ArrowBlock]], rows: range
) -> Iterator[_Run]:
    """Yield what the blocks of each row group have of these rows, and decode nothing after them."""
    for group, own in zip(groups, blocks, strict=True):
        row = shard.first_rows[group]
        while row < min(shard.first_rows[group + 1], rows.stop) and (block := next(own, None)):
            start, row = row, row + len(block)
            if (first := max(start, rows.start)) < (stop := min(row, rows.stop)):
                nbytes = block.batch().get_total_buffer_size()  # A slice holds on to all of it.
                yield _Run(first, stop, block.slice(first - start, stop - start), nbytes)


def _gathered(runs: Iterator[_Run], most_bytes: int) -> Iterator[_Run]:
    """Join small runs, since each chunk costs the loop as much as some hundreds of rows."""
    held: list[_Run] = []
    nbytes = 0
    try:
        for run in runs:
            if held and (run.first != held[-1].stop or nbytes + run.nbytes > most_bytes):
                yield from _joined(held)
            nbytes = run.nbytes + (nbytes if held else 0)
            held.append(run)
            if nbytes + run.nbytes > most_bytes or run.stop - held[0].first >= _ENOUGH_ROWS:
                yield from _joined(held)
    except Exception:
        yield from _joined(held)  # The rows before the damage come before its error.
        raise
    yield from _joined(held)


def _joined(held: list[_Run]) -> list[_Run]:
    """Take the runs out of `held`. They stay apart if no one block can hold them."""
    runs, held[:] = held[:], []
    if len(runs) > 1 and (block := runs[0].block.joined([run.block for run in runs[1:]])):
        return [_Run(runs[0].first, runs[-1].stop, block, sum(run.nbytes for run in runs))]
    return runs
