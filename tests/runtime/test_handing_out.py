"""The iterator makes rows, and the last batches of columns, only as the caller gets to them."""

import asyncio
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.arrow_block import ArrowBlock
from loader.records import DeferredBlock, ListBlock
from support import consume, plain, resumed, saved, until_error


def stream_of(folder, values):
    pq.write_table(pa.table({"x": values}), folder / "a.parquet")
    return loader.read(folder / "a.parquet")


def watched(monkeypatch, method, pause=0):
    """Return a list that gets the length of the block, and the thread, at each call."""

    def watch(block):
        calls.append((len(block), threading.current_thread()))
        time.sleep(pause)
        return own(block)

    calls, own = [], getattr(ArrowBlock, method)
    monkeypatch.setattr(ArrowBlock, method, watch)
    return calls


@pytest.mark.parametrize("use_async", [False, True])
def test_a_last_batch_is_made_when_it_is_asked_for(tmp_path, monkeypatch, use_async):
    made = watched(monkeypatch, "columns")
    consume(stream_of(tmp_path, range(3000)).batch(30), 2, use_async=use_async)
    assert made == [(30, threading.current_thread())] * 2


def test_prefetch_makes_its_batches_on_its_own_thread(tmp_path, monkeypatch):
    made = watched(monkeypatch, "columns")
    assert len(list(stream_of(tmp_path, range(90)).batch(30).prefetch(2))) == len(made) == 3
    assert threading.current_thread() not in [thread for _, thread in made]


def test_rows_are_made_a_few_hundred_at_a_time(tmp_path, monkeypatch):
    made = watched(monkeypatch, "rows")
    consume(stream_of(tmp_path, range(3000)), 401)
    assert [length for length, _ in made] == [400, 400]


@pytest.mark.parametrize("size", [None, 1, 3])
def test_a_state_is_exact_within_a_chunk(tmp_path, size):
    stream = stream_of(tmp_path, range(1500))
    whole = plain(list(stream := stream.batch(size) if size else stream))
    for stop in (1, 2, 399, 400, 401, len(whole) - 1):
        consume(stream, stop)
        assert stream.stats()["records"] == stop
        assert plain(list(resumed(stream, saved(stream)))) == whole[stop:]


@pytest.mark.parametrize(("size", "count", "row"), [(100, 7, 800), (None, 700, 701)])
def test_what_is_before_a_value_that_python_cannot_hold_comes_first(tmp_path, size, count, row):
    stream = stream_of(tmp_path, pa.array([0] * 700 + [2**31 - 1] + [0] * 299, pa.date32()))
    given, error = until_error(stream.batch(size) if size else stream, loader.FormatError)
    assert len(given) == count
    assert f"a.parquet, row {row}" in str(error) and "'x'" in str(error)


def test_records_that_cannot_be_collated_fail_in_their_turn_and_are_named():
    usual, odd = (np.zeros(2, [(name, "i4")]) for name in "ab")
    stream = loader.from_items([usual] * 101 + [odd] + [usual] * 100).batch(4)
    given, error = until_error(stream, TypeError)
    assert len(given) == 25 and "ends at item 103" in error.__notes__[0]


async def test_other_tasks_get_turns_between_the_batches_of_a_chunk(tmp_path, monkeypatch):
    watched(monkeypatch, "columns", pause=0.005)
    turns, count = [], 0
    async for _ in stream_of(tmp_path, range(100)).batch(10):
        assert len(turns) == count
        asyncio.get_running_loop().call_soon(turns.append, count := count + 1)
    assert count == 10


def test_stats_count_the_work_and_the_bytes_of_a_last_batch(tmp_path, monkeypatch):
    watched(monkeypatch, "columns", pause=0.02)
    texts = pa.array([f"{number:050}" for number in range(1000)]).dictionary_encode()
    list(stream := stream_of(tmp_path, texts).batch(100))
    row = (stats := stream.stats()).stages[-1]
    assert (row.name, row.records, row.bytes) == ("batch", 10, 50_000)
    assert row.busy >= 0.2 and stats.waiting >= 0.2 and row.waiting > 0


def test_stats_size_each_last_batch_by_itself(tmp_path):
    texts = ["x" * (number // 10 % 7 * 100) for number in range(4001)]
    list(stream := stream_of(tmp_path, texts).batch(10))
    assert stream.stats().stages[-1].bytes == sum(map(len, texts))


def test_a_watcher_hears_of_each_last_batch_and_not_only_of_each_chunk(tmp_path):
    batches, heard = iter(stream_of(tmp_path, range(300)).batch(30)), []
    batches.iteration.on_news = lambda iteration: heard.append(iteration.snapshot().records)
    assert len(list(batches)) == 10
    assert heard == [*range(1, 11), 10]


@pytest.mark.parametrize("code", [*"bBhHiIqQ", "f2", "f4", "f8"])
def test_a_batch_has_a_writable_array_for_numbers_of_any_width(tmp_path, code):
    [batch] = stream_of(tmp_path, pa.array(numbers := np.arange(5, dtype=code))).batch(5)
    [column] = batch.values()
    assert column.dtype == numbers.dtype and column.flags.writeable
    assert column.tolist() == numbers.tolist()


def test_a_part_of_a_deferred_block_makes_only_its_own_records():
    made = []
    block = DeferredBlock(ListBlock([1, 2, 3, 4]), lambda number: made.append(number) or -number)
    assert block.slice(1, 4).take(np.array([2, 0])).rows() == [-4, -2]
    assert made == [4, 2]
