"""`Stream.interleave`, `with_options` and `from_generator`."""

import asyncio
import gc
import json
import random
import threading
from collections import Counter
from unittest import mock

import pytest

import loader
from loader.records import Trail
from loader.stages.parts import pacing
from support import (
    GOLDEN,
    all_ids,
    consume,
    flat,
    ids,
    on_ranks,
    resumed,
    saved,
    until_error,
    write_shards,
)

CASES = json.loads((GOLDEN / "interleave.json").read_text())["cases"]


def numbers(index, lengths, step=100):
    return loader.from_items(range(step * index, step * index + lengths[index]))


def assert_resumes_at_every_record(stream):
    expected = [(record, saved(stream)) for record in stream]
    for stop, (_, state) in enumerate(expected, 1):
        rest = [(record, saved(stream)) for record in resumed(stream, state)]
        assert rest == expected[stop:]


@pytest.mark.parametrize("number", range(len(CASES)))
def test_the_order_is_that_of_tf_data(number):
    case = CASES[number]
    stream = loader.from_items(range(len(case["lengths"]))).interleave(
        numbers,
        case["cycle_length"],
        case["block_length"],
        num_parallel_calls=[None, 1, loader.AUTOTUNE][number % 3],
        prefetch_input_elements=[None, 0][number % 2],
        args=[case["lengths"]],
        kwargs={"step": 100},
    )
    assert list(stream) == case["order"]
    for stop in range(1, len(case["order"]), 4):
        consume(stream, stop)
        assert list(resumed(stream, saved(stream))) == case["order"][stop:]


@pytest.mark.parametrize("seed", range(10))
def test_states_through_shuffles_files_and_another_interleave(seed, tmp_path, recut):
    rng = random.Random(seed)
    recut(seed)
    lengths = [rng.choice([0, 1, 3, 9]) for _ in range(6)]
    paths = write_shards(tmp_path, rng.choice(["parquet", "jsonl"]), lengths)

    async def shard(path):
        return loader.read(path).shuffle(buffer_size=2)

    stream = loader.from_items(paths).shuffle(buffer_size=3, seed=seed)
    stream = stream.interleave(shard, rng.randint(1, 4), rng.randint(1, 2))
    if seed % 2:
        stream = stream.interleave(lambda r: loader.from_items([r]), 2).shuffle(buffer_size=3)
    assert sorted(ids(stream)) == all_ids(lengths)
    assert_resumes_at_every_record(stream)


@pytest.mark.filterwarnings("ignore:.*nothing left")
def test_inputs_are_dealt_and_resume_on_another_layout(tmp_path):
    write_shards(tmp_path, "jsonl", [3] * 8, step=3)
    stream = loader.read(tmp_path).interleave(lambda r: numbers(r["id"], [5] * 24), 3)
    old = on_ranks(stream, 2)
    seen = flat(consume(rank, 22) for rank in old)
    seen += flat(resumed(rank, list(map(saved, old))) for rank in on_ranks(stream, 3))
    assert sorted(seen) == all_ids([5] * 24, 100)


def test_an_endless_input_and_a_resume_that_reopens_only_the_ring():
    calls = []
    stream = loader.from_items(range(50)).repeat()
    stream = stream.interleave(lambda n: calls.append(n) or numbers(n, [3] * 50), 2)
    expected = consume(stream, 1000)
    consume(stream, 999)
    calls.clear()
    assert consume(resumed(stream, saved(stream)), 1) == expected[-1:] and len(calls) <= 6


def test_errors_come_in_their_turn():
    inputs = loader.from_items([1, 1, 0])
    for stream in (
        inputs.interleave(lambda n: loader.from_items([1 / n] * 2), 1),
        inputs.map(lambda n: 1 / n).interleave(lambda n: loader.from_items([n] * 2), 1),
    ):
        records, error = until_error(stream, ZeroDivisionError)
        assert records == [1] * 4 and "item 2" in error.__notes__[0]
    assert "return a Stream" in str(until_error(inputs.interleave(lambda n: [n]), TypeError)[1])
    shared = inputs.interleave(lambda _: inputs.distribute(0, 2))
    assert "outer stream" in str(until_error(shared, ValueError)[1])


def test_another_inner_stream_or_fewer_inputs_are_refused():
    def build(length, keep=True):
        inputs = loader.from_items(range(4)).filter(lambda n: keep or not n)
        return inputs.interleave(numbers, 2, args=[[length] * 4])

    consume(stream := build(5), 3)
    for other in (build(6), build(5, keep=False)):
        assert until_error(resumed(other, saved(stream)), loader.StateError)[0] == []


@pytest.mark.parametrize("way", ["argument", "before", "after", "read"])
def test_out_of_order_a_stalled_stream_holds_up_no_other(site, way):
    write_shards(site.folder, "jsonl", [100] * 4)
    urls = [site.url("000.jsonl", "stall"), *(site.url(f"00{n}.jsonl") for n in (1, 2, 3))]
    names, options = loader.from_items(urls), {"kwargs": {"read_timeout": 9999}}
    stream = {
        "argument": names.interleave(loader.read, 2, deterministic=False, **options),
        "before": names.with_options(deterministic=False).interleave(loader.read, 2, **options),
        "after": names.interleave(loader.read, 2, **options).with_options(deterministic=False),
        "read": loader.read(urls, read_timeout=9999).map(dict).with_options(deterministic=False),
    }[way]
    others = consume(stream.filter(lambda record: record["id"] >= 1000), 300)
    assert sorted(ids(others)) == all_ids([0, 100, 100, 100])
    with pytest.raises(loader.StateError, match="deterministic=False"):
        stream.state_dict()


def test_out_of_order_every_record_still_comes_once():
    lengths = [0, 30, 1, 0, 2000, 7]
    stream = loader.from_items(range(6)).interleave(numbers, 4, args=[lengths, 9999])
    assert sorted(stream.with_options(deterministic=False)) == all_ids(lengths, 9999)


def test_an_explicit_choice_and_a_later_option_win(tmp_path):
    paths = write_shards(tmp_path, "jsonl", [2, 2])
    for stream in (
        loader.read(paths, deterministic=True).with_options(deterministic=False),
        loader.read(paths).with_options(deterministic=False).with_options(deterministic=True),
    ):
        assert ids(stream) == all_ids([2, 2]) and stream.state_dict()


def plain_rows(shards, labels, length):
    for shard, label in zip(shards, labels, strict=True):
        yield from ((shard * 100 + row, label) for row in range(length))


async def async_rows(shards, labels, length):
    for row in plain_rows(shards, labels, length):
        if row[0] % 3 == 0:
            await asyncio.sleep(0)
        yield row


@pytest.mark.parametrize("rows", [plain_rows, async_rows])
def test_lists_become_shards(rows, light_workers):
    settings = {"shards": [0, 1, 2, 3], "labels": list("abcd"), "length": 5}
    stream, expected = loader.Stream.from_generator(rows, settings), list(plain_rows(**settings))
    assert list(stream) == list(stream) == expected and stream.num_shards == 4
    assert len({label for _, label in consume(stream.shuffle(buffer_size=1), 4)}) == 4
    shares = [list(rank.parallel(2)) for rank in on_ranks(stream, 2)]
    assert Counter(flat(shares)) == Counter(expected) and len(shares[0]) == 10
    assert sorted(flat(on_ranks(stream.skip(7), 2))) == expected[7:]
    assert_resumes_at_every_record(stream.shuffle(buffer_size=3))
    with pytest.raises(loader.StateError, match="generator"):
        stream.distribute(0, 2).load_state_dict([saved(stream)])


def test_one_shard_is_shared_by_stride():
    stream = loader.Stream.from_generator(lambda: (n for n in range(9)))
    with pytest.warns(UserWarning, match="longer list in gen_kwargs"):
        assert [list(rank) for rank in on_ranks(stream.skip(1), 2)] == [[1, 3, 5, 7], [2, 4, 6, 8]]


@pytest.mark.parametrize("is_async", [False, True])
def test_leaving_closes_the_generator_and_no_record_waits_for_the_next(is_async):
    closed = threading.Event()

    def plain():
        try:
            yield from range(10**9)
        finally:
            closed.set()

    async def waiting():
        try:
            for number in range(5):
                yield number
            await asyncio.sleep(9999)
        finally:
            closed.set()

    stream = loader.Stream.from_generator(waiting if is_async else plain)
    assert consume(stream, 5) == list(range(5)) and closed.is_set()


def test_a_generator_that_fails_shrinks_or_is_none():
    def rows(count):
        yield from (1 / (3 - n) for n in range(count))

    records, error = until_error(
        loader.Stream.from_generator(rows, {"count": 9}), ZeroDivisionError
    )
    assert len(records) == 3 and "record 3 of shard 0" in error.__notes__[0]
    consume(stream := loader.Stream.from_generator(rows, {"count": 3}), 3)
    shorter = resumed(loader.Stream.from_generator(rows, {"count": 2}), saved(stream))
    assert until_error(shorter, loader.StateError)[0] == []
    assert "must yield" in str(until_error(loader.Stream.from_generator(int), TypeError)[1])
    with pytest.raises(ValueError, match="must be as long"):
        loader.Stream.from_generator(rows, {"a": [1], "b": [1, 2]})


def test_out_of_order_it_remembers_only_recent_inputs():
    def trails_held(count):
        stream = loader.from_items(range(9999)).interleave(lambda n: loader.from_items([n]))
        records = iter(stream.with_options(deterministic=False))
        consume(records, count)
        return sum(issubclass(type(each), Trail) for each in gc.get_objects())

    with mock.patch.object(pacing, "CHUNK_RECORDS", 1):
        assert trails_held(600) < trails_held(100) + 100
