"""`RecordInput`."""

import shutil
import threading
from collections import Counter

import pytest

import loader
from support import GOLDEN, consume, flat, ids, write, write_shards


@pytest.fixture
def pattern(tmp_path):
    write_shards(tmp_path, "tfrecord", [10] * 5)
    return f"{tmp_path}/*.tfrecord"


def yielded(records, count):
    with records:
        return [records.get_yield_op() for _ in range(count)]


@pytest.mark.parametrize("buffer_size", [1, 8, 999])
@pytest.mark.parametrize("parallelism", [1, 3, 16])
def test_every_record_comes_once_an_epoch_for_ever(pattern, buffer_size, parallelism):
    batches = yielded(loader.RecordInput(pattern, 7, buffer_size, parallelism, 0.3), 29)
    assert all(len(batch) == 7 and type(batch[0]) is bytes for batch in batches)
    epochs = [ids(flat(batches))[start : start + 50] for start in range(0, 200, 50)]
    assert all(len(set(epoch)) == 50 for epoch in epochs) and epochs[0] != epochs[1] != epochs[2]


def test_the_file_order_is_shuffled_by_the_seed_and_then_shifted(pattern):
    def files(**options):
        batches = yielded(loader.RecordInput(pattern, 10, **options), 10)
        order = [ids(batch)[0] // 1000 for batch in batches]
        return order[:5], order[5:]

    assert files(shift_ratio=0.5) == tuple(epoch[2:] + epoch[:2] for epoch in files())
    assert files(seed=1) != files()


def test_the_first_record_is_drawn_from_over_half_of_the_buffer(tmp_path):
    path = write(tmp_path / "a.tfrecord", range(500))
    inputs = (loader.RecordInput(path, buffer_size=100, seed=seed) for seed in range(30))
    firsts = [ids(yielded(each, 1)[0])[0] for each in inputs]
    assert min(firsts) < 50 < max(firsts) <= 100


def test_batches_divides_a_batch_as_tensorflow_does(pattern):
    [whole] = yielded(loader.RecordInput(pattern, 7), 1)
    [parts] = yielded(loader.RecordInput(pattern, 7, batches=3), 1)
    assert parts == [whole[0::3], whole[1::3], whole[2::3]]


def test_iterating_and_closing(pattern):
    threads = threading.active_count()
    expected = yielded(records := loader.RecordInput(pattern, 4, 9), 6)
    assert threading.active_count() == threads
    with pytest.raises(ValueError, match="closed"):
        records.get_yield_op()
    with loader.RecordInput(pattern, 4, 9, name="train") as records:
        assert consume(records, 6, use_async=True) == expected
        assert [records.get_yield_op(), *consume(records, 5)] == expected


@pytest.mark.parametrize(("suffix", "kind"), [("gz", "GZIP"), ("zlib", "ZLIB"), ("zlib", 1)])
def test_compression_and_patterns_with_commas(tmp_path, suffix, kind):
    for name in "abc":
        shutil.copy(GOLDEN / f"examples.tfrecord.{suffix}", tmp_path / name)
    records = loader.RecordInput(f"{tmp_path}/a,{tmp_path}/{{b,c}}", 120, compression_type=kind)
    expected = dict.fromkeys(loader.read(GOLDEN / "examples.tfrecord"), 3)
    assert Counter(yielded(records, 1)[0]) == expected


def test_each_epoch_looks_for_files_again(tmp_path):
    write(tmp_path / "a.tfrecord", range(3000))
    with loader.RecordInput(f"{tmp_path}/*.tfrecord", 100) as records:
        records.get_yield_op()
        write(tmp_path / "b.tfrecord", [-1])
        assert -1 in ids(flat(consume(records, 120)))


def test_no_files_no_records_and_damage_are_lasting_errors(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "bad").write_bytes(b"x" * 99)
    for name, cause in [
        ("none*", "no shard matches"),
        ("empty", "no records"),
        ("bad", "checksum"),
    ]:
        records = loader.RecordInput(f"{tmp_path}/{name}")
        for _ in range(2):
            with pytest.raises(loader.LoaderError, match=cause):
                records.get_yield_op()


@pytest.mark.parametrize(
    "options",
    [
        {"file_pattern": ""},
        {"file_pattern": None},
        {"batch_size": 0},
        {"batch_size": "2"},
        {"buffer_size": 0},
        {"parallelism": -1},
        {"shift_ratio": 1},
        {"shift_ratio": -0.1},
        {"seed": 0.5},
        {"batches": 0},
        {"batches": 2},
        {"compression_type": "LZ4"},
    ],
)
def test_invalid_arguments_raise_value_error(options):
    with pytest.raises(ValueError):
        loader.RecordInput(**{"file_pattern": "a", **options})
