"""`write`, read back by us and by the peers."""

import datetime
import os
import subprocess
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import tfrecord
from PIL import Image
from webdataset import autodecode, tariterators

import loader
from support import COMPRESS, consume, plain, resumed, saved

ROWS = [{"id": n, "text": f"é{n}" * 20, "scores": [n / 2, 1.0]} for n in range(25)]
PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def test_tar_as_webdataset_tarfile_and_gnu_tar_read_it(tmp_path):
    sample = {
        "__key__": "v1.0/" + "é" * 120,
        "png": PIXELS,
        "cls": np.int64(3),
        "txt.gz": "héllo",
        "json": {"a": [1, None]},
        "npy": PIXELS,
        "mp": {"b": 1},
        "bin": b"\xff",
    }
    [path] = loader.write([sample], tmp_path / "a.tar")
    with open(path, "rb") as file:
        members = tariterators.tar_file_expander([{"url": path, "stream": file}])
        [theirs] = map(
            autodecode.Decoder([autodecode.imagehandler("rgb8")]),
            tariterators.group_by_keys(members),
        )
    [ours] = loader.read(path).decode()
    for found in (ours, theirs):
        assert plain({name: found[name] for name in sample}) == plain(sample)
    with tarfile.open(path) as archive:
        assert len(archive.getnames()) == 7
    assert subprocess.run(["tar", "tf", path], capture_output=True, check=True).stderr == b""


def test_in_tar_a_value_that_its_name_does_not_describe_gains_an_extension(tmp_path):
    record = {
        "n": 1,
        "x": PIXELS,
        "image": Image.fromarray(PIXELS),
        "text": "a",
        "jpg": PIXELS / 255,
    }
    record["audio"] = {"bytes": b"RIFF", "path": "clips/a.wav"}
    [found] = loader.read(loader.write([record], tmp_path / "a.tar")).decode(audio=False)
    assert (found["__key__"], found["n.json"], found["audio.wav"]) == ("000000000", 1, b"RIFF")
    assert plain(found["x.npy"]) == plain(found["image.png"]) == plain(PIXELS)
    assert np.abs(found["jpg"].astype(int) - PIXELS).max() < 8


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.gz", "parquet"])
def test_jsonl_and_parquet_as_datasets_reads_them(tmp_path, kind):
    datasets = pytest.importorskip("datasets")
    paths = loader.write(ROWS, tmp_path / f"deep/out-%05d.{kind}", max_count=10)
    assert [os.path.basename(path) for path in paths] == [f"out-0000{n}.{kind}" for n in range(3)]
    assert [len(list(loader.read(path))) for path in paths] == [10, 10, 5]
    builder = "parquet" if kind == "parquet" else "json"
    theirs = datasets.load_dataset(builder, data_files=paths, split="train", streaming=True)
    assert list(theirs) == list(loader.read(paths)) == ROWS


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_tfrecord_as_another_reader_reads_it(tmp_path):
    [path] = loader.write([{**row, "gone": None} for row in ROWS], tmp_path / "a.tfrecord")
    for row, found in zip(ROWS, tfrecord.tfrecord_loader(path, None), strict=True):
        assert found.keys() == row.keys() and found["id"].tolist() == [row["id"]]
        assert found["text"] == row["text"].encode() and found["scores"].tolist() == row["scores"]
    assert loader.write([b"abc"], path) == [path]
    with open(path, "rb") as file:  # as TensorFlow frames it
        assert file.read().hex() == "0300000000000000b099490e6162636e57f121"


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("kind", ["tar", "jsonl", "tfrecord"])
def test_compression_comes_from_the_name(tmp_path, kind, suffix):
    [whole], [packed] = (loader.write(ROWS, tmp_path / f"a.{kind}{s}") for s in ("", f".{suffix}"))
    records = [
        loader.read(path).map(lambda r: str(r).replace(packed, whole)) for path in (whole, packed)
    ]
    assert list(records[0]) == list(records[1]) and os.path.getsize(packed) < os.path.getsize(whole)


@pytest.mark.parametrize("kind", ["tar", "jsonl", "tfrecord", "parquet"])
def test_shards_by_size(tmp_path, kind):
    rng = np.random.default_rng(0)
    rows = [{"text": rng.bytes(30_000 if n == 20 else 2000).hex()} for n in range(40)]
    paths = loader.write(rows, tmp_path / f"%d.{kind}", max_bytes=30_000)
    shards = [(len(list(loader.read(path))), os.path.getsize(path)) for path in paths]
    assert sum(count for count, _ in shards) == 40 and max(count for count, _ in shards) >= 6
    assert [count for count, size in shards if size > 30_000] == [1]


@pytest.mark.parametrize("kind", ["tar", "jsonl", "tfrecord", "parquet"])
def test_a_shard_appears_only_when_complete(tmp_path, kind):
    def rows():
        for number, row in enumerate(ROWS):
            visible = [name for name in os.listdir(tmp_path) if not name.startswith(".")]
            assert len(visible) == max(0, number - 1) // 10
            yield row
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loader.write(rows(), tmp_path / f"%d.{kind}", max_count=10)
    assert sorted(os.listdir(tmp_path)) == [f"0.{kind}", f"1.{kind}"]


def test_parquet_keeps_fields_that_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr("loader.writers.parquet._GROUP_ROWS", 2)
    day = datetime.date(2020, 1, 2)
    rows = [{"a": None}, {"a": None}, {"a": day, "b": np.eye(2)}, {"c": b"x"}, {"c": b"y"}]
    first, second = loader.write(rows, tmp_path / "%d.parquet", max_count=4)
    assert pq.read_table(first).to_pylist()[2] == {"a": day, "b": [[1, 0], [0, 1]], "c": None}
    assert pq.read_schema(first) == pq.read_schema(second)


@pytest.mark.parametrize(
    ("kind", "records", "error"),
    [
        *(("tar", [{"__key__": key, "txt": ""}], ValueError) for key in ["a.b", "../a", "/a", ""]),
        ("tar", [{"__key__": "__meta__/a", "txt": ""}], ValueError),
        ("tar", [{"__key__": "a", "txt": ""}, {"__key__": "a", "cls": 1}], ValueError),
        ("tar", [{"a/b": ""}], ValueError),
        ("tar", [{"txt": "", "TXT": ""}], ValueError),
        ("tar", [{}], ValueError),
        ("tar", [b"bare"], TypeError),
        ("tar", [{"png": PIXELS * 2.0}], TypeError),
        ("jsonl", [{"jpg": b"\xff"}], TypeError),
        ("tfrecord", [{"a": {"nested": 1}}], TypeError),
        ("parquet", [{"a": 1}, {"a": "x"}], TypeError),
    ],
)
def test_what_would_not_read_back_is_refused(tmp_path, kind, records, error):
    with pytest.raises(error):
        loader.write(records, tmp_path / f"a.{kind}")
    assert not os.listdir(tmp_path)


def test_bad_patterns_stale_shards_and_writing_over_the_source(tmp_path):
    for pattern, options in [("a.csv", {}), ("a.tar", {"max_count": 2}), ("s3://b/%d.tar", {})]:
        with pytest.raises(ValueError):
            loader.write(ROWS, pattern, **options)
    paths = loader.write(ROWS, pattern := tmp_path / "100%-%02d.jsonl", max_count=10)
    with pytest.raises(ValueError, match="being read"):
        loader.write(loader.read(paths).take(1), pattern)
    with pytest.warns(UserWarning, match="01.jsonl is left from before"):
        assert loader.write(ROWS, pattern) == paths[:1]
    assert loader.write([], tmp_path / "none-%d.tar") == []


@pytest.mark.parametrize(
    ("source", "target"),
    [("folder/0", "real/%d"), ("real/0", "folder/%d"), ("file0", "real/%d"), ("file0", "file%d")],
)
def test_a_link_does_not_hide_that_a_shard_is_being_read(tmp_path, source, target):
    [path] = loader.write(ROWS, tmp_path / "real/%d.jsonl")
    (tmp_path / "folder").symlink_to("real")
    (tmp_path / "file0.jsonl").symlink_to(path)
    stream = loader.read(tmp_path / f"{source}.jsonl")
    with pytest.raises(ValueError, match="being read"):
        loader.write(stream.take(1), tmp_path / f"{target}.jsonl")
    assert list(stream) == ROWS


def test_another_link_to_a_shard_that_is_being_read_may_be_replaced(tmp_path):
    stream = loader.read(loader.write(ROWS, tmp_path / "a.jsonl"))
    (tmp_path / "hard.jsonl").hardlink_to(tmp_path / "a.jsonl")
    (tmp_path / "soft.jsonl").symlink_to("a.jsonl")
    for name in ("hard.jsonl", "soft.jsonl"):
        assert list(loader.read(loader.write(stream.take(1), tmp_path / name))) == ROWS[:1]
    assert list(stream) == ROWS


def failing_once(stream, *numbers):
    failures = set(numbers)

    def step(number):
        if number in failures:
            failures.remove(number)
            raise ConnectionError
        return {"cls": number}

    return stream.map(step)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["jsonl", "tar", "parquet"])
@pytest.mark.parametrize("failures", [[0], [5], [20], [21, 45, 46], [99]])
def test_a_resumed_write_gives_the_shards_of_an_undisturbed_one(tmp_path, kind, failures):
    numbers = loader.from_items(range(100))
    loader.write(failing_once(numbers), tmp_path / f"whole/%d.{kind}", max_count=20)
    # Shards of an earlier run lie in the way.
    loader.write([{"cls": -1}] * 4, pattern := tmp_path / f"out/%d.{kind}", max_count=1)
    stream = failing_once(numbers, *failures)
    for _ in failures:
        with pytest.raises(ConnectionError):
            loader.write(stream, pattern, max_count=20)
        resumed(stream, state := saved(stream))
    for _ in range(2):  # the state may be older than the shards
        paths = loader.write(resumed(stream, state), pattern, max_count=20)
        assert contents(tmp_path / "out") == contents(tmp_path / "whole") and len(paths) == 5


@pytest.mark.parametrize("copies", [1, 3])
def test_a_write_through_a_generator_resumes_too(tmp_path, copies):
    def write():
        rows = ({"id": row["cls"] * copies + n} for row in stream for n in range(copies))
        loader.write(rows, tmp_path / "%02d.jsonl", max_count=20)

    stream = failing_once(loader.from_items(range(100)), 45, 55)
    for _ in range(2):
        with pytest.raises(ConnectionError):
            write()
        resumed(stream, saved(stream))
    write()
    assert [row["id"] for row in loader.read(tmp_path)] == list(range(100 * copies))


@pytest.mark.parametrize("name", ["a.jsonl", "%d.jsonl"])
def test_an_iterator_that_has_not_been_resumed_replaces_shards(tmp_path, name):
    for _ in range(2):
        next(rows := iter(loader.from_items(range(5))))
        loader.write(rows, tmp_path / name)
    assert list(loader.read(tmp_path)) == [1, 2, 3, 4]


def test_a_record_that_cannot_be_written_is_not_passed_by_the_state(tmp_path):
    def rows(bad):
        return loader.from_items(range(30)).map(lambda n: {"id": bad if n == 25 else n})

    with pytest.raises(TypeError):
        loader.write(iter(stream := rows(object())), tmp_path / "%d.jsonl", max_count=10)
    loader.write(resumed(rows(25), saved(stream)), tmp_path / "%d.jsonl", max_count=10)
    assert [row["id"] for row in loader.read(tmp_path)] == list(range(30))


def test_a_write_from_the_middle_replaces_nothing(tmp_path):
    stream = loader.from_items({"id": n} for n in range(30))
    loader.write(consume(stream, 15), tmp_path / "%d.jsonl", max_count=10)
    state = saved(stream)
    with pytest.raises(ValueError, match=r"would replace .*1\.jsonl"):
        loader.write(resumed(stream, state), tmp_path / "1.jsonl")
    paths = loader.write(resumed(stream, state), tmp_path / "%d.jsonl", max_count=10)
    assert paths == [str(tmp_path / f"{n}.jsonl") for n in (2, 3)]
    assert [row["id"] for row in loader.read(tmp_path)] == list(range(30))


@pytest.mark.parametrize("rank", [0, 5])
def test_ranks_that_may_write_to_the_same_names_are_warned(tmp_path, monkeypatch, rank):
    monkeypatch.chdir(tmp_path)
    share = loader.from_items(ROWS).distribute(rank, 8)
    for records, pattern in [(share, "a/%05d.jsonl"), (iter(share), "b50.jsonl")]:
        with pytest.warns(UserWarning, match=f"rank {rank} of 8"):
            assert list(loader.read(loader.write(records, pattern)))
    for pattern in (f"c/{rank:03}-%d.jsonl", f"rank{rank}/a.jsonl"):
        assert loader.write(share, pattern)


@pytest.mark.parametrize("kind", ["parquet", "tar", "tfrecord", None])
def test_a_mask_is_not_lost(tmp_path, kind):
    def store(mask):
        depth = np.ma.array([1, -999], mask=mask)
        if kind is None:
            return loader.Dataset.from_dict({"depth": [depth]})
        return loader.write([{"depth": depth}], tmp_path / f"{mask[1]}.{kind}")

    assert len(store([0, 0])) == 1
    with pytest.raises(TypeError, match=r"'depth'.*mask"):
        store([0, 1])
