"""`batch_by_length`. tests/stages/test_buffered_stages.py has its resumes."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from support import flat, plain, until_error


def by_length(values, max_tokens, buffer_size, **options):
    stream = loader.from_items([{"n": n, "t": value} for n, value in enumerate(values)])
    return stream.batch_by_length("t", max_tokens, buffer_size=buffer_size, **options)


def numbers(stream):
    return [batch["n"].tolist() for batch in stream]


def longest_first(window, lengths, max_tokens):
    batches = []
    for n in sorted(window, key=lambda n: -lengths[n]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= max_tokens:
            batches[-1].append(n)
        else:
            batches.append([n])
    return batches


@pytest.mark.parametrize("seed", range(20))
def test_each_window_gives_the_batches_of_a_plain_loop(seed):
    rng = random.Random(seed)
    lengths = rng.choices([0, 1, 2, 2.5, 3, 8, 30], k=rng.choice([0, 1, 60, 60, 60]))
    max_tokens, size = rng.choice([1, 8, 25]), rng.choice([1, 7, 100])
    batches = numbers(by_length(lengths, max_tokens, size))
    for start in range(0, len(lengths), size):
        expected = longest_first(range(len(lengths))[start : start + size], lengths, max_tokens)
        assert sorted(batches[: len(expected)]) == sorted(expected)
        del batches[: len(expected)]
    assert batches == []


def test_the_order_follows_the_seed_the_epoch_and_the_window():
    stream = by_length([1] * 12, 1, 6)
    order = flat(numbers(stream))
    assert order == [3, 2, 1, 0, 4, 5, 7, 11, 6, 9, 8, 10]  # States depend on it.
    assert [n + 6 for n in order[:6]] != order[6:]
    assert flat(numbers(by_length([1] * 12, 1, 6, seed=1))) != order
    stream.set_epoch(1)
    assert flat(numbers(stream)) != order


@pytest.mark.parametrize("value", [3, np.uint8(3), np.array(3), "abc", [0] * 3, np.ones((3, 9))])
def test_a_field_gives_its_number_or_its_length(value):
    assert sorted(numbers(by_length([value] * 3, 6, 3))) == [[0, 1], [2]]


def test_parquet_columns_keep_their_types_and_are_padded(tmp_path):
    table = pa.table({"t": [[1], [2, 3]], "x": pa.array([1, 2], pa.float32())})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1)

    async def length(record):
        return len(record["t"])

    for measure in ("t", "x", length):
        [batch] = loader.read(tmp_path).batch_by_length(measure, 4, buffer_size=2, pad=0)
        assert plain(batch) == {"t": ("int64", [[2, 3], [1, 0]]), "x": ("float32", [2, 1])}


@pytest.mark.parametrize("length", ["t", lambda record: record["t"]])
@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        ({"t": -1}, ValueError),
        ({"t": np.nan}, ValueError),
        ({"t": np.inf}, ValueError),
        ({"t": None}, TypeError),
        ({"t": True}, TypeError),
        ({"t": {"a": 1}}, TypeError),
        ({"u": 1}, KeyError),
    ],
)
def test_a_bad_length_is_named_after_the_windows_before_it(length, bad, kind):
    stream = loader.from_items([{"t": 1}] * 3 + [bad]).batch_by_length(length, 9, buffer_size=2)
    batches, error = until_error(stream, kind)
    assert len(batches) == 1 and error.__notes__[0].endswith("on the record from item 3")


@pytest.mark.parametrize("sigma", [0.5, 1])
def test_batches_are_full_and_have_little_padding(sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(70), sigma, 4000).astype(int)
    sizes = [len(batch["t"]) * batch["t"].max() for batch in by_length(lengths, 2048, 2000)]
    assert lengths.sum() / sum(sizes) > 0.95 and np.mean(sizes) > 0.9 * 2048


def test_bad_arguments():
    good = {"length": "t", "max_tokens": 4, "buffer_size": 4}
    for name, value in {"length": 3, "max_tokens": 0, "buffer_size": 0, "seed": "a"}.items():
        with pytest.raises((TypeError, ValueError), match=name):
            loader.from_items([]).batch_by_length(**good | {name: value})
