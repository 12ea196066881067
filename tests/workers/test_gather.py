"""Small chunks leave a worker together, with the records and positions that they had."""

import asyncio
import time

import numpy as np
import pytest

import loader
from loader.records import CHUNK_RECORDS, Chunk, ListBlock, Numbered
from loader.workers import gather


def run(lengths, record=int, then=None):
    async def source():
        count = 0
        for length in lengths:
            numbers = range(count, count := count + length)
            yield Chunk(ListBlock(list(map(record, numbers))), Numbered("item", numbers))
        if then:
            await then(chunks)

    async def main():
        try:
            async for chunk in gather.gathered(source()):
                chunks.append(chunk)
        except ZeroDivisionError:
            chunks.append("error")

    chunks = []
    asyncio.run(main())
    return chunks


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(gather, "_LONGEST_WAIT", 60)


def test_records_keep_their_positions_and_come_before_an_error(patient):
    async def fail(_):
        raise ZeroDivisionError

    first, rest, error = run([2, 3, 2, 4, 2], then=fail)
    assert (first.block.rows(), rest.block.rows(), error) == ([0, 1], list(range(2, 13)), "error")
    assert [rest.trail.after(i) for i in range(11)] == list(range(3, 14))
    assert rest.trail.origin(5) == "item 7"


def test_counts_and_bytes_are_bounded(patient):
    assert max(map(len, run([8] * CHUNK_RECORDS))) == CHUNK_RECORDS
    assert list(map(len, run([2] * 5, lambda _: bytes(1 << 20)))) == [2] * 5


def test_records_do_not_wait_for_a_source_that_has_stalled():
    async def stall(chunks):
        while sum(map(len, chunks)) < 6:  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    assert sum(map(len, run([2, 2, 2], then=stall))) == 6


@pytest.mark.parametrize("size", [10, 1 << 16])
def test_a_batch_leaves_before_its_buffer_is_used_again(size):
    buffer = np.zeros(size)

    def slow(number):
        time.sleep(0.003)
        return number

    def collate(numbers):
        buffer[:] = numbers[0]
        return buffer

    stream = loader.from_items(range(40)).map(slow).batch(2, collate=collate).parallel(1)
    assert [batch[0] for batch in list(stream)] == list(range(0, 40, 2))
