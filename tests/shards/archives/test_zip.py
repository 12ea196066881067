"""Zip archives: as tables, as media folders and as samples."""

import io
import random
import shutil
import struct
import subprocess
import tracemalloc
import warnings
import zipfile
import zlib

import pytest

import loader
from loader.formats.compression import compressor
from loader.shards.archives.shares import share_of
from loader.shards.layouts.listing import Shard
from loader.stores.base import Address
from support import (
    COMPRESS,
    KINDS,
    assert_reads_and_resumes,
    consume,
    encode,
    flat,
    flipped,
    ids,
    on_ranks,
    resumed,
    saved,
    until_error,
)

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


class Unseekable(io.BytesIO):
    """`zipfile` then puts each member's sizes after its data."""

    def seek(self, *_):
        raise OSError


def zipped(members, method=zipfile.ZIP_DEFLATED, *, comment=b"", buffer=io.BytesIO):
    file = buffer()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", method) as archive:
        archive.comment = comment
        for name, data in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, data)
    return file.getvalue()


def patched(data, offset, layout, *values):
    """Change a field of the directory's last entry."""
    data = bytearray(data)
    struct.pack_into(layout, data, data.rfind(b"PK\1\2") + offset, *values)
    return bytes(data)


def tables(count, each=3, kind="jsonl", **options):
    spans = (range(n * each, (n + 1) * each) for n in range(count))
    return {f"d/{n:03}.{kind}": encode(kind, span, **options) for n, span in enumerate(spans)}


def pictures(count, size=20, classes=("cat", "dog")):
    rng = random.Random(0)
    return {f"{c}/{n:04}.png": rng.randbytes(size) for c in classes for n in range(count)}


def keys(records):
    return [record["__key__"] for record in records]


@pytest.mark.parametrize("kind", KINDS)
def test_tables_are_read_and_resumed(read, kind):
    stream = read("a.zip", zipped(tables(2, 2, kind)))
    assert ids(stream) == [0, 1, 2, 3]
    assert_reads_and_resumes(stream, list(stream))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("buffer", [io.BytesIO, Unseekable])
def test_methods_and_descriptors(read, method, buffer):
    members = {"a.txt": "a\n", "b.txt": "", "c.txt": ("x" * 999 + "\n") * 1100}
    rows = list(read("a.zip", zipped(members, method, buffer=buffer)))
    assert rows == [{"text": "a"}] + [{"text": "x" * 999}] * 1100


def test_zstd(read):
    packer = compressor("zstd")
    data = zipped({"a.txt": packer.compress(b"hello") + packer.flush()}, zipfile.ZIP_STORED)
    data = patched(patched(data, 10, "<H", 93), 16, "<I", zlib.crc32(b"hello"))
    assert list(read("a.zip", patched(data, 24, "<I", 5))) == [{"text": "hello"}]


def test_zip64_a_prefix_and_a_comment(read, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    data = zipped(tables(400, 1), comment=b"c" * 40_000)
    assert b"PK\6\6" in data
    assert ids(read("a.ZIP", b"#!/bin/sh\n" + data)) == [*range(400)]


def test_another_programs_archive(tmp_path):
    if not shutil.which("bsdtar"):
        pytest.skip("bsdtar is not installed")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.csv").write_text("a\n1\n")
    subprocess.run(["bsdtar", "-acf", "../a.zip", "."], cwd=tmp_path / "d", check=True)
    assert list(loader.read(tmp_path / "a.zip")) == [{"a": 1}]


def test_options_apply_to_the_members(read):
    data = zipped({"y=1/a.csv.gz": COMPRESS["gz"](b"1~x\n2~y\n"), "y=2/b.csv": "3~z\n"})
    options = {"delimiter": "~", "column_names": ["a", "b"], "partitioning": "hive"}
    stream = read("a.zip", data, **options, filters=[("a", ">", 1)], columns=["b", "y"])
    assert list(stream) == [{"b": "y", "y": 1}, {"b": "z", "y": 2}]
    data = zipped(tables(2, kind="parquet"))
    assert list(read("b.zip", data, filters=[("id", ">", 4)], columns=["id"])) == [{"id": 5}]


def test_format_picks_how_members_are_read(read, tmp_path):
    def lengths(file):
        yield from ((each.filename, each.file_size) for each in zipfile.ZipFile(file).infolist())

    mixed = zipped({"a.csv": "a\n1", "b.jsonl": "{}"})
    with pytest.raises(loader.FormatError, match=r"several formats.*with format="):
        list(read("a.zip", mixed))
    assert list(read("a.zip", mixed, format="csv")) == [{"a": 1}]
    assert list(read("a.zip", mixed, format=lengths)) == [("a.csv", 3), ("b.jsonl", 2)]
    odd = zipped({"a.dat": "a\n1"})
    with pytest.raises(loader.FormatError, match=r"a\.dat.*pass format="):
        list(read("a.zip", odd))
    assert list(read("a.csv.zip", odd)) == [{"a": 1}]
    assert next(iter(read("a.zip", odd, format="files")))["file"]["bytes"] == odd
    stream = read("a.zip", odd, format="text")
    consume(stream, 1)
    with pytest.raises(loader.StateError, match="format"):
        list(resumed(loader.read(tmp_path / "a.zip", format="csv"), saved(stream)))


def test_media_give_the_records_of_the_unpacked_folder(read, tmp_path):
    def without_places(records):
        return [{**r, "__url__": None, "image": r["image"]["bytes"]} for r in records]

    members = pictures(3)
    members |= {"metadata.csv": "file_name,n\n" + "".join(f"{name},1\n" for name in members)}
    members |= {"cat/0001.txt": "a cat", "dog/0002.txt": "a dog", "README.md": "", "cat/": ""}
    stream = read("a.zip", zipped(members))
    zipfile.ZipFile(io.BytesIO(zipped(members))).extractall(tmp_path / "unpacked")
    assert without_places(stream) == without_places(loader.read(tmp_path / "unpacked"))
    assert_reads_and_resumes(stream, list(stream))
    dogs = loader.read(tmp_path / "a.zip", filters=[("label_name", "==", "dog")], columns=["txt"])
    assert [dog["txt"] for dog in dogs] == [None, None, b"a dog"]


def test_samples_need_not_be_adjacent(read, tmp_path):
    members = {"1.npy": "a", "2.npy": "b", "1.seg.PNG": "c", "2.cls": "d", "LICENSE": ""}
    url = str(tmp_path / "a.zip")
    assert_reads_and_resumes(
        read("a.zip", zipped(members), format="webdataset"),
        [
            {"__key__": "1", "__url__": url, "npy": b"a", "seg.png": b"c"},
            {"__key__": "2", "__url__": url, "npy": b"b", "cls": b"d"},
        ],
    )


def test_names(read):
    names = ["p\\a.png", "p/é.png", "p/XX.png", "p/Y.png", "__MACOSX/p/._a.png", "p/.DS_Store"]
    data = zipped(dict.fromkeys(names, "x"), zipfile.ZIP_STORED)
    data = data.replace(b"XX.", "ü.".encode()).replace(b"Y.png", "ö.png".encode("cp437"))
    assert keys(read("a.zip", data)) == ["a", "é", "ü", "ö"]


def test_what_is_left_out_is_told(read):
    link = zipfile.ZipInfo("l.txt")
    link.external_attr = 0o120777 << 16
    members = [("a.txt", "1"), ("a.txt", "2"), (".git/b.txt", ""), (link, "a.txt"), ("c.xyz", "")]
    with pytest.warns(UserWarning) as caught:
        assert list(read("a.zip", zipped(members))) == [{"text": "2"}]
    said = " ".join(str(each.message) for each in caught)
    assert all(f"such as {name}" in said for name in ("a.txt", ".git/b.txt", "l.txt", "c.xyz"))


def test_an_empty_archive(read):
    assert list(read("a.zip", zipped({}))) == list(read("b.zip", zipped({"d/": ""}))) == []


ONE = zipped({"a.csv": "a\n1"})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (patched(ONE, 8, "<H", 1), r"a\.zip/a\.csv: it is encrypted"),
        (patched(ONE, 10, "<H", 9), r"a\.zip/a\.csv: .*Deflate64"),
        (ONE[:-18] + b"\1" + ONE[-17:], "split zip"),
        (zipped({"b.zip": ONE}), "archives in an archive"),
        (zipped({"README.md": ""}), "none of its members"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
    ],
    ids=range(6),
)
def test_refusals_are_not_skipped(read, data, words):
    with pytest.raises(loader.FormatError, match=words):
        list(read("a.zip", data, on_error="skip"))


def test_bombs(read):
    with pytest.raises(loader.FormatError, match="overlaps"):
        list(read("a.zip", patched(zipped(tables(2)), 42, "<I", 0)))
    line, picture = (zipped({name: bytes(24 << 20)}) for name in ("a.txt", "a.png"))
    tracemalloc.start()
    try:
        for data in (line, picture):
            with pytest.raises(loader.FormatError, match="max_record_bytes"):
                list(read("a.zip", data, max_record_bytes=1000))
        with pytest.raises(loader.FormatError, match="CRC"):
            list(read("a.zip", patched(picture, 24, "<I", 10)))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", METHODS)
def test_damage_costs_one_member(read, method):
    data = zipped(tables(3), method)
    data = flipped(data, data.index(b"d/001.jsonl") + 35)
    records, error = until_error(read("a.zip", data), loader.FormatError)
    assert ids(records) == [0, 1, 2] and error.shard.endswith("a.zip/d/001.jsonl")
    with pytest.warns(UserWarning, match="001.jsonl"):
        assert ids(read("a.zip", data, on_error="skip")) == [0, 1, 2, 6, 7, 8]


def test_a_large_member_is_checked_at_its_end(read):
    data = zipped({"a.txt": ("x" * 999 + "\n") * 1100}, zipfile.ZIP_STORED)
    with pytest.raises(loader.FormatError, match="CRC"):
        list(read("a.zip", flipped(data, 100)))


@pytest.mark.filterwarnings("ignore:.*not reading")
def test_no_changed_byte_gives_a_wrong_record_or_a_bare_error(read):
    data = zipped({"a.jsonl": '{"id": 1}'})
    for broken in [*(flipped(data, at) for at in range(len(data))), data[:-1], data[:40], b""]:
        try:
            assert list(read("a.zip", broken)) == [{"id": 1}]
        except loader.FormatError as error:
            assert "a.zip" in error.shard


def test_ranks_fetch_their_own_members_in_few_requests(site):
    (site.folder / "a.zip").write_bytes(data := zipped(pictures(200, 8000), zipfile.ZIP_STORED))
    stream = loader.read(site.url("a.zip"))
    assert stream.count() == 400 and site.stats()["bytes_sent"] < len(data) // 50
    site.reset()
    shares = [keys(rank) for rank in on_ranks(stream, 4)]
    assert [*map(len, shares)] == [100] * 4 and len(set(flat(shares))) == 400
    assert site.stats()["requests"] <= 24 and site.stats()["bytes_sent"] < 1.05 * len(data)
    consume(stream, 390)
    state = saved(stream)
    site.reset()
    assert len(list(resumed(stream, state))) == 10
    assert site.stats()["bytes_sent"] < len(data) // 10


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_one_stored_table_is_split_within(read, kind):
    stream = read("a.zip", zipped(tables(1, 140, kind, pad=8000), zipfile.ZIP_STORED))
    shares = [ids(rank) for rank in on_ranks(stream, 3)]
    assert sorted(flat(shares)) == [*range(140)] and min(map(len, shares)) > 35
    consume(stream, 100)
    assert ids(resumed(stream, saved(stream))) == [*range(100, 140)]


def test_one_deflated_table_is_shared_by_stride(read):
    stream = read("a.zip", zipped(tables(1, 6, "csv")))
    with pytest.warns(UserWarning, match="by stride"):
        assert sorted(ids(rank) for rank in on_ranks(stream, 2)) == [[0, 2, 4], [1, 3, 5]]
    with pytest.warns(UserWarning, match="leaves 1 shard"):
        assert ids(stream.reshard(4)) == [*range(6)]


def test_cuts_divide_any_tables_without_loss():
    rng = random.Random(0)
    for _ in range(200):
        sizes = [rng.choice([0, 1, 50, 60, 10**6]) for _ in range(rng.randrange(1, 12))]
        shards = [Shard(Address("", "", "", "", size=size), "csv") for size in sizes]
        outer, parts = ((rng.randrange(3), 3),), rng.randrange(2, 6)
        found = flat(share_of(shards, (*outer, (part, parts))) for part in range(parts))
        for index, cuts in share_of(shards, outer):
            pieces = [its for its_index, its in found if its_index == index]
            assert pieces in ([cuts], [(*cuts, (part, parts)) for part in range(parts)])
        assert {index for index, _ in found} == {index for index, _ in share_of(shards, outer)}


def test_reshard_lets_a_shuffle_mix_classes(read):
    stream = read("a.zip", zipped(pictures(8, classes="abcdefgh")))
    mixed = stream.reshard(16).shuffle(buffer_size=4, seed=0, max_buffer_input_shards=16)
    records = list(mixed)
    assert len({record["label"] for record in records[:16]}) > 5
    assert sorted(keys(records)) == keys(stream)
    consume(mixed, 30)
    assert list(resumed(mixed, saved(mixed))) == records[30:]


def test_sources_without_ranges_and_the_cache(site, tmp_path):
    (path := site.folder / "a.zip").write_bytes(zipped(tables(3, pad=40_000)))
    urls = [site.url("a.zip", mode) for mode in ("norange", "chunked", "reset-once")]
    for url in [*urls, f"pipe:cat {path}"]:
        stream = loader.read(url, format="zip")
        consume(stream, 4)
        assert ids(resumed(stream, saved(stream))) == [4, 5, 6, 7, 8]
    with pytest.raises(loader.FetchError, match="cache=DIR"):
        list(loader.read(urls[0], max_buffer_bytes=100_000))
    cached = loader.read(urls[0], max_buffer_bytes=100_000, cache=tmp_path / "cache")
    assert ids(cached) == ids(cached) == [*range(9)]


def test_a_changed_archive_refuses_a_state(read):
    stream = read("a.zip", zipped(tables(2)))
    consume(stream, 1)
    with pytest.raises(loader.StateError, match="changed"):
        list(resumed(read("a.zip", zipped(tables(3))), saved(stream)))


def test_folders_of_archives_and_load_dataset(tmp_path, hub):
    files = {"train.zip": zipped({"a.csv": "a~b\n1~2"}), "test.zip": zipped({"a.csv": "a~b\n3~4"})}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [row["a"] for row in loader.read(tmp_path, delimiter="~")] == [3, 1]
    card = "---\nconfigs:\n- config_name: default\n  sep: '~'\n---\n"
    hub.push("me/x", {**files, "README.md": card})
    options = {"split": "test", "streaming": True}
    assert list(loader.load_dataset("me/x", **options)) == [{"a": 3, "b": 4}]
    local = loader.load_dataset("csv", data_dir=tmp_path, delimiter="~", **options)
    assert list(local) == [{"a": 3, "b": 4}]
    built = loader.load_dataset(
        "csv", data_files=str(tmp_path / "train.zip"), delimiter="~", cache_dir=tmp_path / "c"
    )
    assert built["train"][0] == {"a": 1, "b": 2}


@pytest.mark.parametrize("names", [("x/train/a.csv", "x/test/a.csv"), ("train.csv", "test.csv")])
def test_splits_in_one_archive_are_named(tmp_path, names):
    (tmp_path / "x.zip").write_bytes(zipped(dict.fromkeys(names, "a\n1")))
    for where in ({"data_dir": tmp_path}, {"data_files": str(tmp_path / "x.zip")}):
        with pytest.warns(UserWarning, match="splits train, test, which are read as one"):
            assert len(list(loader.load_dataset("csv", streaming=True, **where)["train"])) == 2
    assert len(list(loader.read(tmp_path))) == 2


def test_an_archive_outweighs_a_side_file_on_the_hub(hub):
    hub.push("me/x", {"data.zip": ONE, "stats.json": "[{}]"})
    with pytest.warns(UserWarning, match=r"stats\.json"):
        assert list(loader.load_dataset("me/x", split="train", streaming=True)) == [{"a": 1}]


def test_labels_that_disagree_among_archives_are_told(tmp_path):
    for name, classes in {"train": "abc", "val": "abc", "test": "ac"}.items():
        (tmp_path / f"{name}.zip").write_bytes(zipped(pictures(1, classes=classes)))
    splits = loader.load_dataset("imagefolder", data_dir=tmp_path, streaming=True)
    assert [record["label"] for record in splits["validation"]] == [0, 1, 2]
    with pytest.warns(UserWarning, match=r"test\.zip.*otherwise than in .*train\.zip"):
        assert [record["label_name"] for record in splits["test"]] == ["a", "c"]
