import csv
import gzip
import io
import itertools
import json
import math
import os
import random
import shutil
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from webdataset import tariterators

import loader
from loader.formats import FORMATS
from support import (
    COMPRESS,
    GOLDEN,
    KINDS,
    consume,
    encode,
    ids,
    parquet_bytes,
    resumed,
    saved,
    tar_bytes,
    tfrecord_bytes,
    until_error,
    write,
)

STREAMED = [kind for kind in KINDS if kind != "parquet"]


def by_webdataset(path):
    with open(path, "rb") as file:
        files = tariterators.tar_file_expander([{"url": str(path), "stream": file}])
        samples = list(tariterators.group_by_keys(files))
    return [{k: v for k, v in sample.items() if k != "__local_path__"} for sample in samples]


@pytest.mark.parametrize("kind", STREAMED)
@pytest.mark.parametrize("suffix", COMPRESS)
def test_compression_is_found_from_the_name_or_the_bytes(read, kind, suffix):
    data = COMPRESS[suffix](encode(kind, range(40)))
    assert ids(read(f"a.{kind}.{suffix}".upper(), data)) == list(range(40))
    assert ids(read(f"a.{kind}", data)) == list(range(40))


@pytest.mark.parametrize("suffix", COMPRESS)
def test_every_member_of_a_compressed_file_is_read(read, suffix):
    data = encode("jsonl", range(50))
    parts = [data[:101], b"", data[101:700], data[700:]]
    members = b"".join(map(COMPRESS[suffix], parts))
    assert ids(read(f"a.jsonl.{suffix}", members + bytes(8))) == list(range(50))


def test_a_gzip_header_may_be_cut_anywhere_between_reads(read, monkeypatch):
    buffer = io.BytesIO()
    for part in (range(5), range(5, 9)):
        with gzip.GzipFile("a name in the header", "wb", fileobj=buffer) as member:
            member.write(encode("jsonl", part))
    for step in range(1, 40):
        monkeypatch.setattr("loader.shards.readers.content._INPUT_BYTES", step)
        assert ids(read("a.jsonl.gz", buffer.getvalue())) == list(range(9))


def test_output_far_larger_than_its_input_is_whole(read):
    data = gzip.compress(b"the same line\n" * 400_000)
    assert (
        sum(map(len, read("a.txt.gz", data).to_tuple("text").batch(9999).map(lambda b: b[0])))
        == 400_000
    )


def test_plain_files_that_start_like_compressed_ones(read):
    assert list(read("a.txt", "x^2 + y^2\n")) == [{"text": "x^2 + y^2"}]
    assert list(read("b.txt", "BZh91 is a name\n")) == [{"text": "BZh91 is a name"}]
    payload = bytes(0x0178)  # its length is zlib's magic number
    assert list(read("a.tfrecord", tfrecord_bytes([payload]))) == [payload]
    assert [s["__key__"] for s in read("a.tar", tar_bytes([("BZh9.txt", b"")]))] == ["BZh9"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("x.tgz", "tar"),
        ("x.ndjson", "jsonl"),
        ("c4-train.00000-of-01024.json.gz", "jsonl"),
        ("train.tfrecord-00000-of-00016", "tfrecord"),
        ("data_tfrecord-00000-of-00001.gz", "tfrecord"),
        ("part-0.snappy.parquet", "parquet"),
    ],
)
def test_the_format_comes_from_the_name(read, name, kind):
    data = encode(kind, range(3))
    assert ids(read(name, gzip.compress(data) if name.endswith("gz") else data)) == [0, 1, 2]


def test_format_and_compression_can_be_given(read):
    data = encode("jsonl", range(3))
    assert ids(read("a.bin", COMPRESS["xz"](data), format="jsonl", compression="xz")) == [0, 1, 2]
    assert ids(read("a.jsonl.gz", data, compression="none")) == [0, 1, 2]
    with pytest.raises(loader.FormatError, match=r"a\.bin.*format="):
        list(read("a.bin", data))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.tfrecord", "a.jsonl.gz"])
def test_a_file_of_no_bytes_is_an_empty_shard(read, name):
    assert list(read(name, b"")) == []


@pytest.mark.parametrize("name", ["a.tar", "a.csv", "a.parquet"])
def test_a_file_of_no_bytes_is_an_error_where_a_header_is_due(read, name):
    with pytest.raises(loader.FormatError, match=name):
        list(read(name, b""))


@pytest.mark.parametrize("kind", STREAMED)
def test_records_and_states_do_not_depend_on_where_bytes_are_cut(tmp_path, monkeypatch, kind):
    stream = loader.read(write(tmp_path / f"a.{kind}", range(11)))
    expected = [(record, saved(stream)) for record in stream]
    for size in (1, 2, 3, 511, 513):
        for parser in filter(None, (format.parser for format in FORMATS.values())):
            monkeypatch.setattr(parser, "slice_bytes", size)
        assert [(record, saved(stream)) for record in stream] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_records_larger_than_a_read(tmp_path, kind):
    records = list(loader.read(write(tmp_path / f"a.{kind}", range(1, 4), pad=3_000_000)))
    assert ids(records) == [1, 2, 3]
    assert all(len(repr(record)) > 3_000_000 for record in records)


@pytest.mark.parametrize("kind", ["tar", "jsonl", "csv", "parquet"])
def test_columns_keeps_only_those_fields(read, kind):
    name = "txt" if kind == "tar" else "text"
    [record] = read(f"a.{kind}", encode(kind, [1]), columns=[name])
    assert [field for field in record if not field.startswith("__")] == [name]


class TestTar:
    @pytest.mark.parametrize(
        "format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
    )
    def test_agrees_with_webdataset_and_resumes_at_each_sample(self, read, tmp_path, format):
        long = "folder/" * 15 + "größe"
        names = ["a.txt", "a.JPG", "./b.txt", "v1.2/c.seg.png", "Track 2.0.mp3", "plain", ".hidden"]
        names += ["__meta__/x.txt", f"{long}.txt", f"{long}.cls", "z.empty"]
        members = [(name, b"" if name == "z.empty" else name.encode() * 9) for name in names]
        stream = read("a.tar", tar_bytes(members, format))
        samples = list(stream)
        assert samples == by_webdataset(tmp_path / "a.tar")
        assert [s["__key__"] for s in samples] == ["a", "./b", "v1.2/c", "Track 2", long, "z"]
        for stop in range(1, len(samples)):
            consume(stream, stop)
            assert list(resumed(stream, saved(stream))) == samples[stop:]

    @pytest.mark.skipif(not shutil.which("tar"), reason="no tar program")
    @pytest.mark.parametrize("format", ["ustar", "gnu", "pax"])
    def test_as_the_tar_program_writes_it(self, tmp_path, format):
        folder = tmp_path / "in" / ("d" * 90)
        folder.mkdir(parents=True)
        for name in ("a-long-enough-name.txt", "a-long-enough-name.cls", "._b.txt"):
            (folder / name).write_text(name)
        (folder / "link.txt").symlink_to("a-long-enough-name.txt")
        subprocess.run(
            ["tar", f"--format={format}", "-cf", "a.tar", "in"], cwd=tmp_path, check=True
        )
        [sample] = loader.read(tmp_path / "a.tar").remove_columns("__url__")
        assert sample == {
            "__key__": f"in/{folder.name}/a-long-enough-name",
            "txt": b"a-long-enough-name.txt",
            "cls": b"a-long-enough-name.cls",
        }

    def test_sizes_in_base_256_and_in_a_pax_header(self, read):
        header = bytearray(tarfile.TarInfo("a.txt").tobuf(tarfile.GNU_FORMAT))
        header[124:136], header[148:156] = b"\x80" + (3).to_bytes(11), b" " * 8
        header[148:156] = b"%06o\0 " % sum(header)
        pax = tarfile.TarInfo("b.txt")
        pax.pax_headers = {"size": "2"}
        data = header + b"abc".ljust(512, b"\0") + pax.tobuf() + b"de".ljust(1536, b"\0")
        assert [sample["txt"] for sample in read("a.tar", bytes(data))] == [b"abc", b"de"]

    def test_a_sample_does_not_span_shards(self, tmp_path):
        (tmp_path / "0.tar").write_bytes(tar_bytes([("a.txt", b"1")]))
        (tmp_path / "1.tar").write_bytes(tar_bytes([("a.cls", b"2")]))
        assert len(list(loader.read(tmp_path))) == 2


class TestLines:
    def test_json_values_are_those_of_json_loads(self, read):
        lines = ['{"a": 123456789012345678901234567890}', '{"b": [Infinity, 1e400, -0.0]}']
        lines += ['{"c": "\u2028 \x85 \\ud800"}', "[1]", "null"]
        text = "\ufeff" + "\r\n\r\n".join(lines)
        assert list(read("a.jsonl", text)) == [json.loads(line) for line in lines]
        assert math.isnan(next(iter(read("b.jsonl", '{"x": NaN}')))["x"])

    def test_text_keeps_blank_lines_and_spaces(self, read):
        records = read("a.txt", "\ufeff a \r\n\nb\u2028c\rlast")
        assert [record["text"] for record in records] == [" a ", "", "b\u2028c", "last"]

    def test_a_json_file_of_something_else_says_what_it_should_be(self, read):
        with pytest.raises(loader.FormatError, match="one array, or one JSON object on each line"):
            list(read("a.json", '"text"'))


class TestCsv:
    def test_types(self, read):
        text = "\ufeffi,f,b,zip,s,none\r\n1,1,True,007,a,\r\n\r\n,,,,,\r\n,2.5e1,false,12,,\r\n"
        first, second = read("a.csv", text)
        assert repr(first) == "{'i': 1, 'f': 1.0, 'b': True, 'zip': '007', 's': 'a', 'none': ''}"
        assert second == {"i": None, "f": 25.0, "b": False, "zip": "12", "s": "", "none": ""}

    @pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
    def test_the_delimiter_is_found(self, read, delimiter):
        text = f'first name{delimiter}"b, c"\n"x{delimiter}\r\ny"{delimiter}2'
        assert list(read("a.csv", text)) == [{"first name": f"x{delimiter}\r\ny", "b, c": 2}]

    def test_a_single_column(self, read):
        assert list(read("a.csv", "the text\na b; c\n")) == [{"the text": "a b; c"}]

    def test_after_the_first_thousand_rows(self, read):
        text = "n\n" + "1\n" * 1000 + "2.5\nseven\n"
        records, error = until_error(read("a.csv", text), loader.FormatError)
        assert repr(records[-2:]) == "[{'n': 1}, {'n': 2.5}]"
        assert "line 1003" in str(error) and "types={'n': str}" in str(error)
        assert list(read("a.csv", text, types={"n": str}))[-1] == {"n": "seven"}

    def test_types_are_the_same_after_a_resume(self, read):
        stream = read("a.csv", "code,x\nA,0.5\n" + "1,1\n" * 3000)
        consume(stream, 2999)
        assert repr(list(resumed(stream, saved(stream)))) == repr([{"code": "1", "x": 1.0}] * 2)

    def test_quotes_as_ordinary_text(self, read):
        text = 'a\tb\n"Hi" he said\t1\n'
        with pytest.raises(loader.FormatError, match="quotechar=None"):
            list(read("a.tsv", text))
        assert list(read("a.tsv", text, quotechar=None)) == [{"a": '"Hi" he said', "b": 1}]


class TestParquet:
    def test_values_are_those_of_pyarrow(self, read):
        rows = [
            {"i": i, "maybe": i if i % 3 else None, "list": [0.5] * i, "struct": {"b": b"x" * i}}
            for i in range(30)
        ]
        data = parquet_bytes(pa.Table.from_pylist(rows), row_group_size=4)
        assert list(read("a.parquet", data)) == rows
        picked = list(read("a.parquet", data, columns=["struct", "i"]))
        assert repr(picked) == repr([{"struct": row["struct"], "i": row["i"]} for row in rows])

    def test_only_the_columns_asked_for_are_fetched(self, site):
        path = write(site.folder / "a.parquet", range(4000), pad=2000, group=500)
        assert ids(loader.read(site.url("a.parquet"), columns=["id"])) == list(range(4000))
        assert site.stats()["bytes_sent"] < path.stat().st_size / 50

    def test_a_footer_longer_than_the_first_request(self, site):
        write(site.folder / "a.parquet", range(900), group=1)
        assert ids(loader.read(site.url("a.parquet"))) == list(range(900))
        assert site.stats()["requests"] < 20

    def test_an_unknown_column_is_named_with_the_known_ones(self, read):
        with pytest.raises(loader.FormatError, match=r"'label'.*id, text"):
            list(read("a.parquet", encode("parquet", [1]), columns=["label"]))

    def test_shards_may_differ_in_schema(self, tmp_path):
        tables = [{"a": [1, 2]}, {"a": [None, None]}, {"a": [3], "b": ["x"]}]
        for index, table in enumerate(tables):
            pq.write_table(pa.table(table), tmp_path / f"{index}.parquet")
        [batch] = loader.read(tmp_path, cycle_length=3).batch(5)
        assert batch == {"a": [1, None, 3, 2, None], "b": [None, None, "x", None, None]}

    def test_batches_make_no_rows_and_match_the_row_path(self, tmp_path, monkeypatch):
        for shard in range(3):
            numbers = np.arange(3000) + 3000 * shard
            table = pa.table({"id": numbers, "x": np.float32(numbers), "s": numbers.astype(str)})
            pq.write_table(table, tmp_path / f"{shard}.parquet", row_group_size=700)
        rows = loader.read(tmp_path).map(dict).shuffle(buffer_size=900)
        expected = ids(rows)
        monkeypatch.delattr("loader.formats.arrow_block.ArrowBlock.rows")
        columns = loader.read(tmp_path).rename_column("x", "y").shuffle(buffer_size=900)
        batches = list(columns.to_tuple("id", "y", "s").batch(256))
        assert np.concatenate([batch[0] for batch in batches]).tolist() == expected
        numbers, floats, strings = batches[3]
        assert floats.dtype == np.float32 and floats.flags.writeable
        assert floats.tolist() == numbers.tolist() == [int(string) for string in strings]

    def test_other_arrow_types_survive_a_shuffle_and_a_batch(self, read):
        values = [random.Random(i).choice("abc") for i in range(50)]
        table = pa.table(
            {
                "category": pa.array(values).dictionary_encode(),
                "view": pa.array(values, pa.string_view()),
                "flag": [value == "a" for value in values],
            }
        )
        [batch] = read("a.parquet", parquet_bytes(table, row_group_size=9)).shuffle().batch(50)
        assert batch["category"] == batch["view"] and sorted(batch["view"]) == sorted(values)
        assert batch["flag"].tolist() == [value == "a" for value in batch["view"]]


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
def test_tfrecord_files_written_by_tensorflow(suffix):
    payloads = list(loader.read(GOLDEN / f"examples.tfrecord{suffix}"))
    assert len(payloads) == len(json.loads((GOLDEN / "examples.json").read_text())["records"])
    assert tfrecord_bytes(payloads) == (GOLDEN / "examples.tfrecord").read_bytes()


def test_public_files_read_as_their_reference_readers_read_them(public):
    for name, expected in json.loads((public / "expected.json").read_text()).items():
        path, kind = public / name, name.partition("/")[0]
        records = list(loader.read(path, format="tfrecord" if kind == "tfrecord" else None))
        assert len(records) == expected["records"], name
        if kind == "tar":
            assert records == by_webdataset(path), name
        elif kind == "parquet":
            assert records == pq.read_table(path).to_pylist(), name
        elif kind == "jsonl":
            assert records == [json.loads(line) for line in path.read_bytes().splitlines()], name
        elif kind == "csv":
            as_text = loader.read(path, types=dict.fromkeys(expected["keys"], str))
            with path.open(newline="", encoding="utf-8") as file:
                assert list(as_text) == list(csv.DictReader(file)), name


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="only Linux has such reads")
def test_a_local_file_that_is_only_partly_in_the_page_cache(tmp_path, monkeypatch):
    preadv, answers = os.preadv, itertools.cycle(["short", "not there", "nothing"])

    def patchy(descriptor, buffers, offset, flags):
        if (answer := next(answers)) == "not there":
            raise BlockingIOError
        return preadv(descriptor, [buffers[0][:4096]], offset) if answer == "short" else 0

    monkeypatch.setattr(os, "preadv", patchy)
    path = write(tmp_path / "a.tfrecord", range(300), pad=10_000)
    assert ids(loader.read(path)) == list(range(300))
