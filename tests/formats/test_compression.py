"""lz4 frames, and names that are wrong about a compression."""

import struct

import pyarrow as pa
import pytest

import loader
from loader.formats.compression import Inflater
from support import COMPRESS, assert_reads_and_resumes, encode, flipped, ids, until_error

lz4 = COMPRESS["lz4"]


def skippable(length):
    return struct.pack("<II", 0x184D2A53, length) + b"s" * length


@pytest.mark.parametrize("name", ["a.jsonl.lz4", "a.jsonl"])
@pytest.mark.parametrize("first", [b"", skippable(0), skippable(40_000)], ids=len)
def test_lz4_frames(read, name, first):
    by_arrow = pa.compress(b'{"id": 1}\n{"id": 2}\n', "lz4", asbytes=True)
    data = first + lz4(b'{"id": 0}\n') + skippable(3) + lz4(b"") + by_arrow + skippable(5)
    stream = read(name, data, max_buffer_bytes=1)
    assert_reads_and_resumes(stream, [{"id": n} for n in range(3)])


def test_lz4_gives_no_more_than_is_asked_for():
    inflater, sizes = Inflater("lz4", 0), []
    inflater.feed(lz4(bytes(1 << 20)))
    while not inflater.hungry:
        sizes.append(len(inflater.read(10_000)))
    inflater.finish()
    assert max(sizes) == 10_000 and sum(sizes) == 1 << 20


def test_damaged_lz4(read):
    data = lz4(encode("txt", range(50), pad=20))
    for offset in (0, 5, len(data) - 12, len(data) - 1):
        _, error = until_error(read("a.txt.lz4", flipped(data, offset)), loader.FormatError)
        assert "not lz4" in error.cause


def test_lz4_is_written_too(tmp_path):
    loader.write([{"id": 1}, {"id": 2}], tmp_path / "a.jsonl.lz4")
    assert pa.input_stream(tmp_path / "a.jsonl.lz4", "lz4").read().count(b"\n") == 2


@pytest.mark.parametrize("kind", ["jsonl", "csv", "tar", "tfrecord"])
@pytest.mark.parametrize("real", [None, "zst"])
def test_the_bytes_win_over_the_name(read, kind, real):
    data = encode(kind, range(3))
    stream = read(f"a.{kind}.gz", COMPRESS[real](data) if real else data)
    rows = list(stream)
    assert ids(rows) == [0, 1, 2]
    assert_reads_and_resumes(stream, rows)


def test_a_damaged_magic_number_is_not_taken_for_plain_text(read):
    data = encode("txt", range(3))
    with pytest.raises(loader.FormatError, match=r"not gzip.*compression='none'"):
        list(read("a.txt.gz", flipped(COMPRESS["gz"](data), 0)))
    with pytest.raises(loader.FormatError, match="not gzip"):
        list(read("a.txt.gz", data, compression="gzip"))
