"""`map`."""

import asyncio
import itertools
import threading
import time
import weakref

import numpy as np
import pytest

import loader
from support import assert_reads_and_resumes, until_error, write

NUMBERS = loader.from_items(range(10))
RECORDS = loader.from_items([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}])


async def negated(number):
    await asyncio.sleep(0.001 * (number % 3))
    return -number


@pytest.mark.parametrize("calls", [None, 1, 4, loader.AUTOTUNE])
@pytest.mark.parametrize("fn", [int.__neg__, negated, lambda n: negated(n)])
def test_keeps_the_order(fn, calls):
    stream = loader.from_items(range(100)).map(fn, num_parallel_calls=calls)
    assert list(stream) == [-n for n in range(100)]


def test_plain_calls_run_on_that_many_threads():
    barrier = threading.Barrier(4, timeout=20)

    def meet(_):
        barrier.wait()
        return threading.get_ident()

    assert len(set(loader.from_items(range(4)).map(meet, num_parallel_calls=4))) == 4


def test_that_many_async_calls_are_under_way():
    running = set()

    async def count(number):
        running.add(number)
        await asyncio.sleep(0.005)
        seen = len(running)
        running.remove(number)
        return seen

    assert max(loader.from_items(range(200)).map(count, num_parallel_calls=7)) == 7


def test_merge():
    stream = RECORDS.map(lambda record: {"a": 0, "c": record["a"]}, merge=True)
    assert list(stream) == [{"a": 0, "b": "x", "c": 1}, {"a": 0, "b": "y", "c": 2}]


def test_batched_takes_and_gives_columns_of_any_length():
    doubled = RECORDS.map(lambda batch: {"n": np.repeat(batch["a"], 2)}, batched=True)
    assert repr(list(doubled)) == repr([{"n": n} for n in (1, 1, 2, 2)])
    merged = RECORDS.map(lambda batch: {"c": batch["a"] * 2}, batched=True, merge=True)
    assert list(merged)[1] == {"a": 2, "b": "y", "c": 4}
    assert list(NUMBERS.map(lambda batch: [len(batch)], batched=True, batch_size=4)) == [
        4,
        4,
        2,
    ]
    ragged = RECORDS.map(lambda batch: {"c": [1]}, batched=True, merge=True)
    assert "differ in length" in str(until_error(ragged, ValueError)[1])


def test_the_generator_differs_by_record_epoch_pass_and_stage():
    def draw(record, rng):
        return [*record, int(rng.integers(2**62))]

    stream = loader.from_items([[]] * 50).map(draw, with_rng=True).map(draw, with_rng=True)
    stream = stream.repeat(2)
    first = list(stream)
    assert list(stream) == first
    stream.set_epoch(1)
    assert len(set(itertools.chain(*first, *stream))) == 400


@pytest.mark.parametrize("calls", [None, 3])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_keeps_its_type_and_names_the_record(tmp_path, calls, is_async):
    def divide(record):
        return 1 // (record["id"] - 70)

    async def divide_later(record):
        return divide(record)

    path = write(tmp_path / "a.jsonl", range(100))
    stream = loader.read([path, path], cycle_length=2).shuffle(buffer_size=9).filter(bool)
    good = [record["id"] for record in stream].index(70)
    stream = stream.map(divide_later if is_async else divide, num_parallel_calls=calls)
    records, error = until_error(stream, ZeroDivisionError)
    assert len(records) == good
    [note] = error.__notes__
    assert "map(divide" in note and f"{path}, line 71" in note


@pytest.mark.parametrize("calls", [None, 2])
def test_stop_iteration_does_not_pass_for_the_end(calls):
    stream = NUMBERS.map(lambda n: next(iter(range(n, 3))), num_parallel_calls=calls)
    assert until_error(stream, RuntimeError)[0] == [0, 1, 2]


def test_stop_iteration_is_an_error_without_order_too():
    stream = NUMBERS.map(lambda n: next(iter([])), num_parallel_calls=2, deterministic=False)
    assert isinstance(until_error(stream, RuntimeError)[1].__cause__, StopIteration)


def test_a_short_take_makes_few_calls():
    calls = []
    assert len(list(loader.from_items(range(9999)).map(calls.append).take(5))) == 5
    assert len(calls) <= 10


def _fails_on_threes(row, rng=None):
    return {"third": 1 // (row["n"] % 3)}


async def _fails_later(row, rng=None):
    return _fails_on_threes(row)


@pytest.mark.parametrize("function", [_fails_on_threes, _fails_later])
@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 3}, {"with_rng": True}])
@pytest.mark.filterwarnings("ignore:map.* skips the record from item")
def test_skip_drops_and_counts_a_record_that_fails(function, options):
    rows = loader.from_items([{"n": n} for n in range(7)])
    stream = rows.map(function, merge=True, on_error="skip", **options)
    assert_reads_and_resumes(stream, [{"n": n, "third": 1 // (n % 3)} for n in (1, 2, 4, 5)])
    with pytest.warns(UserWarning, match="item 0.*ZeroDivisionError"):
        assert len(list(stream)) == 4
    assert stream.stats()["skipped_by_cause"] == {"ZeroDivisionError": 3}
    assert stream.count() == 4


@pytest.mark.parametrize("calls", [None, 1])
@pytest.mark.filterwarnings("ignore:map.* skips the record from item")
def test_a_skipped_record_does_not_keep_what_its_call_had_made(calls):
    made, alive = [], []

    def fail(n):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(pixels := np.zeros(1)))
        try:
            return pixels[1]
        except IndexError as error:
            raise ValueError from error

    stream = loader.from_items(range(50)).map(fail, num_parallel_calls=calls, on_error="skip")
    assert list(stream) == [] and max(alive) == 0


def test_skip_hides_neither_a_missing_package_nor_a_whole_batch():
    with pytest.raises(ImportError):
        list(loader.from_items(["no_such_package"]).map(__import__, on_error="skip"))
    with pytest.raises(ValueError, match="whole batches"):
        loader.from_items([1]).map(len, batched=True, on_error="skip")


@pytest.mark.parametrize("calls", [3, loader.AUTOTUNE])
@pytest.mark.parametrize("is_async", [False, True])
def test_without_order_a_slow_call_holds_up_no_other(calls, is_async):
    seen, got = threading.Event(), []

    def plain(n):
        return n if n != 5 or seen.wait(30) else None

    async def waiting(n):
        while n == 5 and not seen.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        return n

    function = waiting if is_async else plain
    stream = loader.from_items(range(200)).map(
        function, num_parallel_calls=calls, deterministic=False
    )
    for n in stream:
        got.append(n)
        if len(got) == 199:
            seen.set()
    assert got[-1] == 5 and sorted(got) == list(range(200))
    with pytest.raises(loader.StateError, match="deterministic=False"):
        stream.state_dict()


@pytest.mark.parametrize("deterministic", [True, False])
def test_results_that_turn_out_large_stay_within_the_budget(read, deterministic):
    made, ahead = [], []

    def inflate(row):
        made.append(row)
        return bytes(100_000 if int(row["text"]) >= 3000 else 1)

    rows = read("a.txt", "".join(f"{n}\n" for n in range(3200)), max_buffer_bytes=1_000_000)
    stream = rows.map(inflate, num_parallel_calls=2, deterministic=deterministic)
    for count, _ in enumerate(stream, 1):
        ahead.append(len(made) - max(count, 3000))
    assert len(made) == count == 3200 and max(ahead) < 20


def test_inputs_that_turn_out_large_stay_within_the_budget(read):
    made, ahead = [], []

    def inflate(row):
        made.append(row)
        if is_large := int(row["text"]) >= 3000:
            time.sleep(0.002)  # It takes a slice of time, as making anything large does.
        return bytes(100_000 if is_large else 1)

    rows = read("a.txt", "".join(f"{n}\n" for n in range(3060)), max_buffer_bytes=1_000_000)
    for count, _ in enumerate(rows.map(inflate).map(len, num_parallel_calls=2).prefetch(1), 1):
        if count == 3000:
            time.sleep(0.15)
        ahead.append(len(made) - max(count, 3000))
    assert count == 3060 and max(ahead) < 20
