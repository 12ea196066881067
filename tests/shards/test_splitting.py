"""Pieces of a shard, with no index."""

import gzip
import random
import tarfile
from collections import Counter

import pytest

import loader
from loader.shards import splitting
from loader.shards.readers import range_reader
from support import (
    consume,
    encode,
    flat,
    id_of,
    ids,
    on_ranks,
    resumed,
    saved,
    tar_bytes,
    tfrecord_bytes,
    until_error,
    write,
    write_shards,
)

SPLITTABLE = ["jsonl", "txt", "tar", "tfrecord", "parquet"]


@pytest.mark.parametrize("kind", SPLITTABLE)
@pytest.mark.parametrize("length", [0, 1, 2, 9, 40])
def test_any_count_of_pieces_gives_the_same_records(tmp_path, kind, length, recut, monkeypatch):
    stream = loader.read(write(tmp_path / f"a.{kind}", range(length), pad=40, group=3))
    for pieces in (1, 2, 3, 7, 16, 61):
        recut(pieces)
        monkeypatch.setattr(range_reader, "_FIRST_PROBE", [1, 700, 2048][pieces % 3])
        assert list(stream.reshard(pieces)) == list(stream)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize("kind", ["txt", "jsonl"])
def test_a_cut_at_every_byte_of_a_line_file(tmp_path, kind, ending):
    path = tmp_path / f"a.{kind}"
    path.write_bytes(("\ufeff" + ending.join(['"é"', "22", '"\u2028"', "4"])).encode())
    for pieces in (path.stat().st_size, 2, 3, 4, 5, 50):
        assert list(loader.read(path).reshard(pieces)) == list(loader.read(path))


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_cut_at_every_block_of_a_tar_with_long_names(tmp_path, format):
    rng = random.Random(0)
    members = [
        (f"{'k' * 160 * (key % 2)}{key}.{field}", rng.randbytes(rng.choice([0, 9, 1500])))
        for key in range(12)
        for field in "abc"[: 1 + key % 3]
    ]
    members[5:5] = [("README", b"no sample"), ("._x.a", bytes(2000))]
    path = tmp_path / "a.tar"
    path.write_bytes(tar_bytes(members, format))
    whole = list(loader.read(path))
    assert len(whole) == 12
    assert list(loader.read(path).reshard(path.stat().st_size // 400)) == whole


@pytest.mark.parametrize("kind", SPLITTABLE)
def test_a_resume_at_every_record_of_interleaved_pieces(tmp_path, kind):
    path = write(tmp_path / f"a.{kind}", range(21), group=4)
    stream = loader.read(path, cycle_length=2).reshard(4)
    expected = ids(stream)
    for stop in range(1, 22):
        consume(stream, stop)
        assert ids(resumed(stream, saved(stream))) == expected[stop:]


@pytest.mark.parametrize("remote", [False, True])
def test_num_shards_counts_the_pieces(site, remote, monkeypatch):
    def read(name, count):
        path = write(site.folder / name, range(count), group=10)
        return loader.read(site.url(name) if remote else path)

    parquet, lines = read("a.parquet", 55), read("a.jsonl", 100)
    assert [parquet.reshard(n).num_shards for n in (None, 4, 99)] == [6, 4, 6]
    assert [lines.map(dict).reshard(n).num_shards for n in (None, 4)] == [1, 4]
    monkeypatch.setattr(splitting, "PIECE_BYTES", (site.folder / "a.jsonl").stat().st_size // 3 + 1)
    assert read("a.jsonl", 100).reshard().num_shards == 3
    assert loader.mix([parquet, lines]).reshard(2).num_shards == 4
    for name in ("a.csv", "a.jsonl.gz"):
        with pytest.warns(UserWarning, match=f"leaves 1 shard.* whole.*{name}"):
            assert read(name, 5).reshard(4).num_shards == 1


@pytest.mark.parametrize("kind", SPLITTABLE)
def test_the_pieces_fetch_each_byte_about_once(site, kind):
    path = write(site.folder / f"a.{kind}", range(4000), pad=1000, group=250)
    stream = loader.read(site.url(path.name))
    guesses = kind in ("tar", "tfrecord")
    shares = [ids(rank) for rank in on_ranks(stream.reshard(4) if guesses else stream, 4)]
    assert sorted(flat(shares)) == list(range(4000))
    assert all(950 < len(share) < 1050 for share in shares)
    assert site.stats()["bytes_sent"] < 1.05 * path.stat().st_size


def test_parquet_with_too_few_row_groups_is_shared_by_rows(tmp_path):
    stream = loader.read(write(tmp_path / "a.parquet", range(100), group=100))
    assert [ids(rank) for rank in on_ranks(stream, 4)] == [
        list(range(first, first + 25)) for first in range(0, 100, 25)
    ]


@pytest.mark.parametrize("name", ["a.tar", "a.tfrecord", "a.csv", "a.jsonl.gz", "gzip", "chunked"])
def test_other_shards_are_shared_by_stride_and_the_cost_is_stated(site, name):
    if name == "gzip":
        url = site.folder / "a.jsonl"
        url.write_bytes(gzip.compress(encode("jsonl", range(30))))
    elif name == "chunked":
        url = site.url(write(site.folder / "a.jsonl", range(30)).name, "chunked")
    else:
        url = write(site.folder / name, range(30))
    for number, rank in enumerate(on_ranks(loader.read(url), 3)):
        with pytest.warns(UserWarning, match="by stride.* 3 times the bytes"):
            first = ids(consume(rank, 4))
            assert first + ids(resumed(rank, saved(rank))) == list(range(number, 30, 3))


@pytest.mark.parametrize("mode", ["norange", "reset-once", "nohead", "redirect"])
@pytest.mark.parametrize("kind", ["jsonl", "tar", "parquet"])
@pytest.mark.parametrize("cached", [False, True])
def test_pieces_from_an_awkward_server(site, mode, kind, cached):
    path = write(site.folder / f"a.{kind}", range(90), pad=100)
    stream = loader.read(site.url(path.name, mode), cache=site.folder / "cache" if cached else None)
    assert ids(stream) == list(range(90))
    assert sorted(flat(map(ids, on_ranks(stream.reshard(3), 3)))) == list(range(90))


def test_ten_one_class_shards_mix_well_on_two_ranks_of_two_workers(tmp_path):
    write_shards(tmp_path, "tar", [800] * 10)
    stream = loader.read(tmp_path).reshard(4)
    for rank in on_ranks(stream, 2):
        labels = rank.shuffle().map(lambda record: id_of(record) // 1000)
        batches = consume(labels.batch(64).parallel(2), 20)
        assert sum(len(set(batch)) for batch in batches) / len(batches) > 9


@pytest.mark.parametrize("kind", ["tar", "open tar", "cut tar", "tfrecord"])
def test_a_payload_that_imitates_headers_is_never_misread_silently(tmp_path, kind):
    if kind == "tfrecord":
        data = tfrecord_bytes([tfrecord_bytes([b"inner"] * 9) for _ in range(4)])
    else:
        inner = tar_bytes([(f"inner{n}.txt", b"x") for n in range(6)])
        if kind != "tar":
            inner = inner[: 12 * 512]
        if kind == "cut tar":
            inner = tar_bytes([("huge.txt", bytes(1 << 20))])[:2048]
        data = tar_bytes([(f"{n}.{field}", inner) for n in range(4) for field in "ab"])
    path = tmp_path / f"a.{kind.split()[-1]}"
    path.write_bytes(data)
    outcomes = Counter()
    for pieces in range(2, 40):
        try:
            assert list(loader.read(path).reshard(pieces)) == list(loader.read(path))
            outcomes["right"] += 1
        except loader.FormatError as error:
            assert "imitates a header" in error.cause and error.shard == str(path)
            outcomes["refused"] += 1
    assert outcomes["refused"]


@pytest.mark.parametrize("kind", ["jsonl", "tar", "tfrecord"])
def test_damage_in_a_piece_is_placed_by_byte(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    data = encode(kind, range(40))
    path.write_bytes(data[: len(data.rstrip(b"\0")) - 3])
    good, whole = until_error(loader.read(path), loader.FormatError)
    records, error = until_error(loader.read(path).reshard(3), loader.FormatError)
    assert records == good and f"({error.position})" in whole.position


def test_an_error_in_a_function_places_its_record_by_byte(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n1\n1\n0\n")
    stream = loader.read(tmp_path).reshard(2).map(lambda n: 1 / n)
    assert "line ending at byte 8" in until_error(stream, ZeroDivisionError)[1].__notes__[0]
