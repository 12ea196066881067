import asyncio
import io
import itertools
import threading
import time
from contextlib import aclosing, closing

import numpy as np
import pytest
from PIL import Image

import loader
from support import consume, plain, resumed, saved, tar_bytes, until_error, write

NUMBERS = loader.from_items(range(10))
RECORDS = loader.from_items([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}])


async def negated(number):
    await asyncio.sleep(0.001 * (number % 3))
    return -number


class TestMap:
    @pytest.mark.parametrize("calls", [None, 1, 4, loader.AUTOTUNE])
    @pytest.mark.parametrize("fn", [int.__neg__, negated, lambda n: negated(n)])
    def test_keeps_the_order(self, fn, calls):
        stream = loader.from_items(range(100)).map(fn, num_parallel_calls=calls)
        assert list(stream) == [-n for n in range(100)]

    def test_plain_calls_run_on_that_many_threads(self):
        barrier = threading.Barrier(4, timeout=20)

        def meet(_):
            barrier.wait()
            return threading.get_ident()

        assert len(set(loader.from_items(range(4)).map(meet, num_parallel_calls=4))) == 4

    def test_that_many_async_calls_are_under_way(self):
        running = set()

        async def count(number):
            running.add(number)
            await asyncio.sleep(0.005)
            seen = len(running)
            running.remove(number)
            return seen

        assert max(loader.from_items(range(200)).map(count, num_parallel_calls=7)) == 7

    def test_merge(self):
        stream = RECORDS.map(lambda record: {"a": 0, "c": record["a"]}, merge=True)
        assert list(stream) == [{"a": 0, "b": "x", "c": 1}, {"a": 0, "b": "y", "c": 2}]

    def test_batched_takes_and_gives_columns_of_any_length(self):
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

    def test_the_generator_differs_by_record_epoch_pass_and_stage(self):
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
    def test_an_error_keeps_its_type_and_names_the_record(self, tmp_path, calls, is_async):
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
    def test_stop_iteration_does_not_pass_for_the_end(self, calls):
        stream = NUMBERS.map(lambda n: next(iter(range(n, 3))), num_parallel_calls=calls)
        assert until_error(stream, RuntimeError)[0] == [0, 1, 2]

    def test_a_short_take_makes_few_calls(self):
        calls = []
        assert len(list(loader.from_items(range(9999)).map(calls.append).take(5))) == 5
        assert len(calls) <= 10


def test_filter():
    assert list(NUMBERS.filter(lambda n: n % 3)) == [1, 2, 4, 5, 7, 8]
    assert list(NUMBERS.filter(negated)) == list(range(1, 10))


def test_flat_map_takes_any_iterable_lazily():
    assert list(NUMBERS.take(4).flat_map(range)) == [0, 0, 1, 0, 1, 2]
    assert list(NUMBERS.take(3).flat_map(NUMBERS.take)) == [0, 0, 1]
    assert list(RECORDS.batch(2).flat_map(lambda batch: batch)) == list(RECORDS)
    endless = NUMBERS.flat_map(itertools.count)
    consume(endless, 5000)
    assert consume(resumed(endless, saved(endless)), 2) == [5000, 5001]


def test_flat_map_gives_what_came_before_an_error():
    stream = NUMBERS.flat_map(lambda n: (6 // (3 - i) for i in range(n)))
    records, error = until_error(stream, ZeroDivisionError)
    assert records == [2, 2, 3, 2, 3, 6, 2, 3, 6] and "item 4" in error.__notes__[0]


def test_take_skip_and_repeat():
    assert list(NUMBERS.skip(2).take(3).repeat(2)) == [2, 3, 4] * 2
    assert list(NUMBERS.take(99)) == list(NUMBERS.skip(0)) == list(range(10))
    assert list(NUMBERS.take(0).repeat()) == list(NUMBERS.skip(99)) == list(NUMBERS.repeat(0)) == []
    assert list(NUMBERS.repeat().skip(18).take(4)) == [8, 9, 0, 1]


class TestBatch:
    def test_sizes(self):
        assert [len(batch) for batch in NUMBERS.batch(4)] == [4, 4, 2]
        assert list(NUMBERS.batch(4, drop_last=True, collate=sum)) == [6, 22]

    @pytest.mark.parametrize(
        ("values", "dtype"),
        [
            ([1, 2], "int64"),
            ([1, 2.5], "float64"),
            ([True, False], "bool"),
            ([np.float32(1), np.float32(2)], "float32"),
            ([np.frombuffer(b"ab", np.uint8)] * 2, "uint8"),
        ],
    )
    def test_numbers_and_equal_arrays_become_writable_arrays(self, values, dtype):
        [batch] = loader.from_items(values).batch(2)
        assert batch.dtype == dtype and batch.flags.writeable and np.array_equal(batch, values)

    @pytest.mark.parametrize(
        "values",
        [
            ["a", "b"],
            [b"a\0", b"b"],
            [1, None],
            [1, True],
            [2**70, 1],
            [2**63, -1],
            [2**53 + 1, 0.5],
            [[1, 2], [3, 4]],
            [np.zeros(2), np.zeros(3)],
        ],
    )
    def test_the_rest_stay_lists(self, values):
        [batch] = loader.from_items(values).batch(2)
        assert repr(batch) == repr(values)

    def test_dicts_and_tuples_become_columns(self):
        assert plain(list(RECORDS.batch(2))) == [{"a": ("int64", [1, 2]), "b": ["x", "y"]}]
        assert plain(list(RECORDS.to_tuple("b", "a").batch(2))) == [(["x", "y"], ("int64", [1, 2]))]
        [batch] = loader.from_items([{"a": 1}, {"b": 2}]).batch(2)
        assert batch == {"a": [1, None], "b": [None, 2]}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_column_methods(tmp_path, kind):
    stream = loader.read(write(tmp_path / f"a.{kind}", [1]))
    assert list(stream.to_tuple("text", "key;id", "id")) == [("t1é", 1, 1)]
    assert repr(list(stream.select_columns(["text", "id"]))) == "[{'text': 't1é', 'id': 1}]"
    assert list(stream.remove_columns("text")) == [{"id": 1}]
    assert list(stream.remove_columns(["text", "id", "other"])) == [{}]
    assert repr(list(stream.rename_column("id", "n"))) == "[{'n': 1, 'text': 't1é'}]"
    for missing in (
        stream.to_tuple("x"),
        stream.select_columns("x"),
        stream.rename_column("x", "y"),
    ):
        _, error = until_error(missing, KeyError)
        assert "id, text" in str(error) and f"a.{kind}" in error.__notes__[0]
    assert "already" in str(until_error(stream.rename_column("id", "text"), ValueError)[1])


class TestPrefetch:
    """A 50 ms source. That it overlaps is shown by what it has done, not by a clock."""

    def source(self, made, last):
        async def slow(number):
            await asyncio.sleep(0.05)
            made.append(number)
            return number

        stream = loader.from_items(range(100)).map(slow).prefetch(3)
        return stream if last else stream.map(int)

    @pytest.mark.parametrize("last", [True, False])
    def test_works_ahead_of_a_busy_consumer_up_to_its_bound(self, last):
        made = []
        with closing(iter(self.source(made, last))) as iterator:
            for taken in (1, 2):
                assert next(iterator) == taken - 1
                while len(made) < taken + 3:
                    time.sleep(0.05)
                time.sleep(0.2)
                assert len(made) == taken + 3

    @pytest.mark.parametrize("last", [True, False])
    async def test_and_of_an_async_one(self, last):
        made = []
        async with aclosing(aiter(self.source(made, last))) as iterator:
            await anext(iterator)
            while len(made) < 4:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.sleep(0.2)
            assert made == [0, 1, 2, 3]

    def test_without_it_no_function_runs_ahead(self):
        made = []
        with closing(iter(NUMBERS.map(made.append))) as iterator:
            next(iterator)
            time.sleep(0.1)
            assert made == [0]


class TestDecode:
    PIXELS = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)

    def image(self, format, **options):
        buffer = io.BytesIO()
        Image.fromarray(self.PIXELS).save(buffer, format, **options)
        return buffer.getvalue()

    def array(self, save, *arrays, **named):
        buffer = io.BytesIO()
        save(buffer, *arrays, **named)
        return buffer.getvalue()

    @pytest.fixture
    def sample(self, tmp_path):
        def sample(fields):
            (tmp_path / "a.tar").write_bytes(tar_bytes((f"k.{n}", v) for n, v in fields.items()))
            return loader.read(tmp_path / "a.tar")

        return sample

    def test_each_kind_of_field(self, sample):
        fields = {
            "seg.png": self.image("PNG"),
            "JPG": self.image("JPEG", quality=100, subsampling=0),
            "cls": b"7\n",
            "txt": "café".encode(),
            "json": b'{"a": [1]}',
            "npy": self.array(np.save, self.PIXELS),
            "npz": self.array(np.savez_compressed, x=self.PIXELS),
            "bin": b"raw",
        }
        [record] = sample(fields).decode()
        for pixels in (record["seg.png"], record["npy"], record["npz"]["x"]):
            assert plain(pixels) == plain(self.PIXELS) and pixels.flags.writeable
        assert np.abs(record["jpg"].astype(int) - self.PIXELS).max() < 5
        assert [record[name] for name in ("cls", "txt", "json", "bin")] == [
            7,
            "café",
            {"a": [1]},
            b"raw",
        ]

    def test_image_specs(self, sample):
        stream = sample({"png": self.image("PNG")})
        images = {
            s: next(iter(stream.decode(s)))["png"] for s in ("l8", "rgba8", "rgb", "pil", None)
        }
        assert (images["l8"].shape, images["rgba8"].shape) == ((4, 6), (4, 6, 4))
        assert images["rgb"].dtype == np.float32 and np.allclose(images["rgb"] * 255, self.PIXELS)
        assert images["pil"].size == (6, 4) and images[None] == self.image("PNG")

    @pytest.mark.parametrize("field", ["png", "cls", "txt", "json", "npy", "npz"])
    def test_a_damaged_field_is_named(self, sample, field):
        _, error = until_error(sample({field: b"\xff rubbish"}).decode(), loader.FormatError)
        assert error.shard.endswith("a.tar") and "'k'" in error.position and field in error.cause

    def test_a_pickle_in_an_array_is_refused(self, sample):
        stream = sample({"npy": self.array(np.save, np.array([{}]))}).decode()
        assert "pickle" in until_error(stream, loader.FormatError)[1].cause
