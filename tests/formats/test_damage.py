"""Promise 5: every good record, then an error with shard, position and cause."""

import gzip
import pickle
import random
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from support import (
    COMPRESS,
    KINDS,
    encode,
    flipped,
    ids,
    parquet_bytes,
    resumed,
    saved,
    tar_bytes,
    tfrecord_bytes,
    until_error,
    write_shards,
)


@pytest.fixture
def damaged(tmp_path):
    def damaged(name, data, **options):
        (tmp_path / name).write_bytes(data)
        records, error = until_error(loader.read(tmp_path / name, **options), loader.FormatError)
        assert error.shard == str(tmp_path / name) and error.position and error.cause
        assert str(error) == f"{error.shard}, {error.position}: {error.cause}"
        return records, error

    return damaged


def test_a_cut_tar_gives_each_sample_that_is_known_to_be_whole(damaged):
    data = encode("tar", range(4))  # a sample takes 2,048 bytes
    for length in [*range(0, 8192 + 1024, 256), 511, 513, 2559]:
        records, error = damaged("a.tar", data[:length])
        whole = 4 if length >= 8192 + 512 else max(0, length - 512) // 2048
        assert ids(records) == list(range(whole)), length
        assert "cut" in error.cause


def test_a_damaged_tar_header(damaged):
    data = encode("tar", range(4))
    for offset in range(0, 512, 7):
        records, error = damaged("a.tar", flipped(data, 2 * 2048 + 1024 + offset))
        assert ids(records) == [0, 1]
        assert error.position == "sample 3 (byte 5120)" and "checksum" in error.cause


def test_nothing_hides_behind_a_tar_end_marker(damaged):
    records, error = damaged("a.tar", encode("tar", [1, 2]) + encode("tar", [3, 4]))
    assert ids(records) == [1, 2] and "joined" in error.cause


def test_a_field_twice_in_a_sample(damaged):
    records, error = damaged("a.tar", tar_bytes([("a.x", b""), ("b.x", b""), ("b.X", b"")]))
    assert len(records) == 1 and "'b.X' repeats" in error.cause


def test_a_tfrecord_file_cut_or_damaged_at_every_byte(damaged):
    payloads = [b"abcd", b"efgh", b"ijkl"]  # a record takes 20 bytes
    data = tfrecord_bytes(payloads)
    for offset in range(len(data)):
        for broken in [flipped(data, offset)] + [data[:offset]] * bool(offset % 20):
            records, error = damaged("a.tfrecord", broken)
            assert records == payloads[: offset // 20]
            assert error.position == f"record {offset // 20 + 1} (byte {offset // 20 * 20})"


@pytest.mark.parametrize(
    ("name", "data", "position", "cause"),
    [
        ("a.jsonl", b'{"id":0}\n\n{"id":,}\n{"id":2}\n', "line 3 (byte 10)", "invalid JSON"),
        ("a.jsonl", b'{"id":0}\n{"id":', "line 2 (byte 9)", "may be cut"),
        ("a.jsonl", b'{"id":0}\n{"id":"\xe9"}\n', "line 2 (byte 9)", "not UTF-8"),
        ("a.jsonl", b'{"id":0}\n' + b"[" * 100_000, "line 2 (byte 9)", "recursion"),
        ("a.txt", b"0\n1 \xff\n", "line 2 (byte 2)", "not UTF-8"),
        ("a.csv", b"id,b\n0,1\n1,2,3\n", "line 3 (byte 9)", "3 fields but the header has 2"),
        ("a.csv", b'id,b\n0,1\n1,"open\nstill', "line 3 (byte 9)", "inside a quoted field"),
        ("a.csv", b"id,b\n0,1\n1,\xe9\n", "line 3 (byte 9)", "not UTF-8"),
        ("a.jsonl.gz", gzip.compress(b'{"id":0}\n?\n'), "line 2 (decompressed byte 9)", "JSON"),
    ],
    ids=range(9),
)
def test_a_bad_line(damaged, name, data, position, cause):
    records, error = damaged(name, data)
    assert (ids(records), error.position) == ([0], position)
    assert cause in error.cause


def test_a_column_name_twice(damaged):
    assert "'a'" in damaged("a.csv", b"a,b,a\n1,2,3\n")[1].cause


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("kind", ["jsonl", "csv", "tar"])
def test_a_cut_compressed_file(damaged, kind, suffix):
    data = COMPRESS[suffix](encode(kind, range(30), pad=20))
    for length in [1, 5, *range(20, len(data), 97), len(data) - 4, len(data) - 1]:
        records, error = damaged(f"a.{kind}.{suffix}", data[:length])
        assert ids(records) == list(range(len(records)))
        assert error.position == f"byte {length}" and "cut" in error.cause


def test_a_cut_gzip_file_gives_all_that_zlib_can_recover(damaged):
    data = gzip.compress(encode("jsonl", range(3000), pad=100))[:100_000]
    lines = zlib.decompressobj(31).decompress(data).count(b"\n")
    assert ids(damaged("a.jsonl.gz", data)[0]) == list(range(lines))


@pytest.mark.parametrize(("suffix", "checksum_offset"), [("gz", -6), ("zlib", -2), ("xz", -30)])
def test_a_wrong_checksum_comes_after_every_record(damaged, suffix, checksum_offset):
    data = COMPRESS[suffix](encode("jsonl", range(2000), pad=20))
    records, error = damaged(f"a.jsonl.{suffix}", flipped(data, len(data) + checksum_offset))
    assert ids(records) == list(range(2000)) and "damaged" in error.cause


def test_rubbish_after_compressed_data(damaged):
    records, error = damaged("a.jsonl.gz", gzip.compress(encode("jsonl", [1])) + b"rubbish" * 9)
    assert ids(records) == [1] and "not gzip" in error.cause


def test_a_cut_parquet_file(damaged):
    data = encode("parquet", range(20))
    for length in (3, 100, len(data) - 1):
        assert "cut" in damaged("a.parquet", data[:length])[1].cause
    assert "claims" in damaged("a.parquet", data[:-8] + struct.pack("<I", 2**31) + b"PAR1")[1].cause


def test_a_date_past_pythons_range(tmp_path):
    (tmp_path / "a.parquet").write_bytes(
        parquet_bytes(pa.table({"t": pa.array([2**30], pa.date32())}))
    )
    for stream in (loader.read(tmp_path), loader.read(tmp_path).batch(2)):
        assert "date32" in until_error(stream, loader.FormatError)[1].cause


def test_a_damaged_parquet_page(damaged):
    table = pa.table({"id": range(300)})
    data = parquet_bytes(table, row_group_size=100, write_page_checksum=True, compression=None)
    column = pq.read_metadata(pa.BufferReader(data)).row_group(2).column(0)
    records, error = damaged("a.parquet", flipped(data, column.dictionary_page_offset + 200))
    assert ids(records) == list(range(200))
    assert error.position.startswith("row group 2") and "checksum" in error.cause.lower()


@pytest.mark.parametrize("kind", [*KINDS, "jsonl.gz", "tar.zst"])
def test_random_damage_raises_nothing_but_format_error(tmp_path, kind):
    rng = random.Random(kind)
    [path] = write_shards(tmp_path, kind, [9])
    data, errors = path.read_bytes().rstrip(b"\0"), 0
    for _ in range(120):
        path.write_bytes(flipped(data, rng.randrange(len(data))))
        try:
            list(loader.read(path))
        except loader.FormatError as error:
            errors += error.shard == str(path)
    assert errors


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "parquet"])
def test_the_limit_on_a_record(damaged, kind):
    data = encode(kind, [1, 2], pad=100_000)
    assert "max_record_bytes" in damaged(f"a.{kind}", data, max_record_bytes=50_000)[1].cause


def test_an_error_waits_its_turn_and_stays(tmp_path):
    paths = write_shards(tmp_path, "jsonl", [5, 5, 5])
    paths[1].write_bytes(b'{"id": 1000}\nrubbish\n')
    stream = loader.read(paths).map(lambda r: r["id"], num_parallel_calls=2).batch(4).prefetch(9)
    iterator = iter(stream)
    batches, error = until_error(iterator, loader.FormatError)
    assert [batch.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 1000]]
    assert until_error(iterator, loader.FormatError) == ([], error)
    assert until_error(resumed(stream, saved(stream)), loader.FormatError)[0] == []
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_run_goes_on_in_the_same_order_once_a_missing_shard_is_back(tmp_path):
    paths = write_shards(tmp_path, "jsonl", [40] * 4)
    stream = loader.read(f"{tmp_path}/*.jsonl", cycle_length=1).shuffle(buffer_size=8, seed=1)
    expected = ids(stream)
    last = paths[expected[-1] // 1000]
    iterator = iter(
        loader.read(paths, cycle_length=1, prefetch_input_elements=0).shuffle(buffer_size=8, seed=1)
    )
    before = [next(iterator)]
    last.rename(tmp_path / "away")
    more, error = until_error(iterator, loader.FetchError)
    assert error.shard == str(last)
    (tmp_path / "away").rename(last)
    assert ids([*before, *more, *resumed(stream, iterator.state_dict())]) == expected
