"""`batch_by_key`. tests/stages/test_buffered_stages.py has more of its resumes."""

import json
import random
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.stages import batch_by_key
from support import consume, plain, resumed, saved, until_error


def by_key(keys, size, buffer_size):
    stream = loader.from_items(range(len(keys)))
    return stream.batch_by_key(keys.__getitem__, size, buffer_size=buffer_size, collate=list)


def one_by_one(keys, size, buffer_size):
    groups = {}
    for n, key in enumerate(keys):
        groups.setdefault(key, []).append(n)
        if len(groups[key]) == size:
            yield groups.pop(key)
        for old in [old for old, group in groups.items() if n - group[0] + 1 >= buffer_size]:
            yield groups.pop(old)
    yield from groups.values()


@pytest.mark.parametrize("seed", range(20))
def test_batches_and_resumes_match_a_plain_loop(seed, recut, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(batch_by_key, "_CHUNK_BATCHES", rng.choice([1, 3, 64]))
    kinds = ["a", (1, 2), None, np.float32(1.5), 7]
    keys = rng.choices(kinds, [9, 5, 2, 1, 1], k=rng.choice([0, 1, 40, 40, 40]))
    size, buffer_size = rng.choice([1, 2, 3, 5]), rng.choice([1, 4, 9, 100])
    stream, expected = by_key(keys, size, buffer_size), list(one_by_one(keys, size, buffer_size))
    states = [saved(stream)]
    for batch, wanted in zip(stream, expected, strict=True):
        assert batch == wanted
        states.append(saved(stream))
    for stop in rng.sample(range(len(states)), min(8, len(states))):
        recut(rng.random())
        assert list(resumed(stream, states[stop])) == expected[stop:]
        assert saved(stream) == states[-1]


def test_a_resume_between_two_batches_that_one_record_sets_free():
    consume(stream := by_key("abbca", 2, 3), 1)
    assert list(resumed(stream, saved(stream))) == [[0], [3], [4]]


def test_parquet_columns_keep_their_types_and_are_padded(tmp_path):
    table = pa.table({"t": [[1], [], [2, 3]], "k": pa.array([1, 2, 1], pa.uint8())})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    first, _ = loader.read(tmp_path).batch_by_key("k", 2, buffer_size=9, pad=0)
    assert plain(first) == {"t": ("int64", [[1, 0], [2, 3]]), "k": ("uint8", [1, 1])}


def test_a_state_takes_a_bit_for_each_record_of_the_buffer():
    consume(stream := by_key(range(7000), 2, 6000), 3)
    assert len(json.dumps(saved(stream))) < 2000


def test_it_lets_go_of_what_is_older_than_the_buffer():
    alive = weakref.WeakValueDictionary()

    def made(n):
        return alive.setdefault(n, np.array([n % 97 == 0]))

    stream = loader.from_items(range(12_000)).map(made)
    batches = stream.batch_by_key(np.any, 50, buffer_size=200, collate=len)
    assert max(len(alive) for _ in batches) < 4000


class Tensor:
    def __dlpack__(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("bad", "kind", "cause"),
    [
        ({"k": [1, 2]}, TypeError, "must be hashable"),
        ({"k": (1, [2])}, TypeError, "must be hashable"),
        ({"k": np.ones(2)}, TypeError, "must be hashable"),
        ({"k": Tensor()}, TypeError, "must be hashable"),
        ({"k": float("nan")}, ValueError, "NaN"),
        ({"k": (1, np.float32("nan"))}, ValueError, "NaN"),
        ({"j": 1}, KeyError, "no field 'k'"),
        (1, TypeError, "no named fields"),
    ],
)
def test_a_bad_key_is_named_after_the_full_batches_before_it(bad, kind, cause):
    stream = loader.from_items([{"k": 1}, {"k": 2}, {"k": 1}, bad])
    batches, error = until_error(stream.batch_by_key("k", 2, buffer_size=9), kind)
    assert plain(batches) == [{"k": ("int64", [1, 1])}] and cause in str(error)
    assert error.__notes__ == ["in batch_by_key, on the record from item 3"]


def test_bad_arguments():
    good = {"key": "k", "size": 4, "buffer_size": 4}
    for name, value in {"key": 3, "size": 0, "buffer_size": 0, "collate": 1}.items():
        with pytest.raises((TypeError, ValueError), match=name):
            loader.from_items([]).batch_by_key(**good | {name: value})
