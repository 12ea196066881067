"""Files as people really have them."""

import gzip
import json
import math
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pytest

import loader
from conftest import missing_program
from loader.formats import FORMATS
from support import (
    consume,
    encode,
    flat,
    ids,
    on_ranks,
    parquet_bytes,
    plain,
    resumed,
    saved,
    tar_bytes,
    until_error,
)

TABLE = [{"name": "Zoë", "zip": "00123", "price": 1.5}, {"name": "a\nb", "zip": "9", "price": None}]


def refusal(stream):
    records, error = until_error(stream, loader.FormatError)
    assert not records
    return error.cause


def without_urls(stream):
    return [{name: value for name, value in s.items() if name != "__url__"} for s in stream]


@pytest.mark.parametrize(
    ("program", "format"),
    [("tar", "gnu"), ("tar", "posix"), ("tar", "oldgnu"), ("bsdtar", "paxr"), ("bsdtar", "gnutar")],
)
def test_tar_as_real_programs_write_it(tmp_path, program, format):
    if not shutil.which(program):
        missing_program(f"{program} is not installed (Debian: libarchive-tools)")
    long = "d/" + "é" * 60 + "/" + "名" * 50
    files = {
        "d/._a.jpg": b"resource fork",
        "d/a.JPG": b"1",
        "d/._a.txt": b"resource fork",
        "d/a.txt": b"",
        f"{long}.cls": b"2",
        f"{long}.seg.png": b"3",
        "__MACOSX/d/._a.jpg": b"resource fork",
        "d/.DS_Store": b"x",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    os.symlink("x" * 150, tmp_path / "d/soft.jpg")
    os.link(tmp_path / "d/a.JPG", tmp_path / "d/hard.jpg")
    names = [f"./{name}" for name in ["d", *files, "d/soft.jpg", "d/hard.jpg"]]
    command = [program, "-czf", "A.TGZ", f"--format={format}", "--no-recursion", *names]
    subprocess.run(command, cwd=tmp_path, check=True, env={**os.environ, "LC_ALL": "C.UTF-8"})
    assert without_urls(loader.read(tmp_path / "A.TGZ")) == [
        {"__key__": "./d/a", "jpg": b"1", "txt": b""},
        {"__key__": f"./{long}", "cls": b"2", "seg.png": b"3"},
    ]


def test_a_size_in_base_256(read):
    block = bytearray(tarfile.TarInfo("a.txt").tobuf())
    block[124:136], block[148:156] = b"\x80" + (3).to_bytes(11), b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    assert [s["txt"] for s in read("a.tar", bytes(block) + b"abc".ljust(1536, b"\0"))] == [b"abc"]


def test_a_key_ends_at_the_first_dot_or_on_request_at_the_last(read):
    names = ["Track 2.0.mp3", "._Track 2.0.mp3", "Track 2.1.mp3", "v1.2/a.png", "v1.2/a.seg.png"]
    data = tar_bytes([(name, b"") for name in names])

    def keys(**options):
        return [(s["__key__"], *list(s)[2:]) for s in read("a.tar", data, **options)]

    assert keys() == [("Track 2", "0.mp3", "1.mp3"), ("v1.2/a", "png", "seg.png")]
    assert keys(key_ends_at="last") == [
        ("Track 2.0", "mp3"),
        ("Track 2.1", "mp3"),
        ("v1.2/a", "png"),
        ("v1.2/a.seg", "png"),
    ]


@pytest.mark.parametrize("count", [2, 6000])
def test_files_that_are_not_adjacent_are_warned_of_once(read, count):
    data = tar_bytes([(f"{n}.{field}", b"") for field in ("jpg", "cls") for n in range(count)])
    with pytest.warns(UserWarning, match="key '0' comes back.*--sort=name") as caught:
        assert len(list(read("a.tar", data))) == 2 * count
    assert len(caught) == 1


def test_json_values_are_what_json_loads_gives(read):
    lines = [
        '{"a": "x\u2028y\x85", "b": 18446744073709551616, "c": -9223372036854775809}',
        '{"a": Infinity, "d": [-Infinity, 1e999, -0.0, 1.0, 1E2], "e": "\\ud800"}',
        '{"a": null, "a": {"b": []}}',
        '{"b": NaN}',
    ]
    text = "\ufeff" + "\r\n \r\n".join(lines)
    assert repr(list(read("DATA.JSONL.GZ", gzip.compress(text.encode())))) == repr(
        list(map(json.loads, lines))
    )


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("unused", ["", "~", "~~~"])
def test_csv_as_spreadsheets_save_it(read, delimiter, unused):
    rows = ["name~zip~price", "Zoë~00123~1.5", "~~", '"a\nb"~9~']
    text = "\ufeff" + "".join(f"{row}{unused}\r\n" for row in rows) + "\r\n"
    assert list(read("a.csv", text.replace("~", delimiter))) == TABLE


@pytest.mark.parametrize("title", ["Sales", "Sales~~", "Sales, by month", "sep=~", "Sales\n\nMay"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_title_gets_a_message_and_an_option(read, title, delimiter):
    text = f'{title}\nname~zip~price\nZoë~00123~1.5\n"a b"~9~\n'.replace("~", delimiter)
    assert "skip_rows=" in until_error(read("a.csv", text), loader.FormatError)[1].cause
    stream = read("a.csv", text, skip_rows=title.count("\n") + 1)
    assert consume(stream, 1) == TABLE[:1] and len(list(resumed(stream, saved(stream)))) == 1


def test_one_column_or_an_unnamed_one_can_be_confirmed(read):
    assert list(read("a.csv", ",a\n0,x\n")) == [{"": 0, "a": "x"}]  # an index from pandas
    assert "skip_rows=0" in refusal(read("a.csv", "a,\n1,2\n"))
    assert list(read("a.csv", "a,\n1,2\n", skip_rows=0)) == [{"a": 1, "": 2}]
    assert "delimiter=','" in refusal(read("a.csv", "tags\nx;y\nz;w\n"))
    assert len(list(read("a.csv", "tags\nx;y\nz;w\n", delimiter=","))) == 2


def test_decimal_commas_get_a_message_and_an_option(read):
    text = "a;b;c\n1,5;1.234;x, y\n-2;1.234\u202f567,25;1,2,3\n"
    for on_error in ("raise", "skip"):
        assert "decimal=','" in refusal(read("a.csv", text, on_error=on_error))
    assert list(read("a.csv", text, decimal=",")) == [
        {"a": 1.5, "b": 1234, "c": "x, y"},
        {"a": -2, "b": 1234567.25, "c": "1,2,3"},
    ]
    assert [row["a"] for row in read("a.csv", text, types={"a": str, "b": str})] == ["1,5", "-2"]
    assert list(read("a.csv", 'a,b\n"1,234.5",0.5\n', decimal=".")) == [{"a": 1234.5, "b": 0.5}]
    late = read("a.csv", "a;b\n" + "1;2\n" * 1000 + "1,5;2\n")
    assert "decimal=" in until_error(late, loader.FormatError)[1].cause


def test_a_type_depends_on_neither_cuts_nor_resumes(read, monkeypatch):
    stream = read("a.csv", "a,b\n" + "1,\n" * 999 + "1,07\n2.5,8\n3,9\n")
    expected = repr(list(stream)[-3:])
    assert expected == "[{'a': 1, 'b': '07'}, {'a': 2.5, 'b': '8'}, {'a': 3, 'b': '9'}]"
    monkeypatch.setattr(FORMATS["csv"].parser, "slice_bytes", 5)
    consume(stream, 999)
    assert repr(list(resumed(stream, saved(stream)))) == expected


@pytest.mark.filterwarnings("ignore:.*by stride")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("kind", ["csv", "txt"])
def test_another_encoding_gets_a_message_and_an_option(read, encoding, kind):
    data = encode(kind, range(9))
    expected = list(read(f"clean.{kind}", data))
    assert "encoding=" in refusal(read(f"a.{kind}", data.decode().encode(encoding)))
    stream = read(f"a.{kind}", data.decode().encode(encoding), encoding=encoding)
    assert consume(stream, 4) + list(resumed(stream, saved(stream))) == expected
    assert sorted(flat(map(ids, on_ranks(stream, 2)))) == list(range(9))


def test_what_the_given_encoding_cannot_decode_is_placed(read):
    records, error = until_error(read("a.txt", b"a\n\x81\n", encoding="cp1252"), loader.FormatError)
    assert (len(records), error.position, error.cause) == (1, "line 2 (byte 2)", "not cp1252 text")
    for options in (
        {"encoding": "hex"},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"on_error": "ignore"},
    ):
        with pytest.raises(ValueError):
            loader.read("a.csv", **options)


@pytest.mark.parametrize(
    "name", ["tar", "txt", "csv", "json.gz", "parquet", "arrow", "tfrecord", "png"]
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_git_lfs_pointer_is_named_as_such(read, name, on_error):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    assert "Git LFS pointer" in refusal(read(f"a.{name}", pointer, on_error=on_error))


def test_batches_drop_nothing_and_keep_integers(read):
    rows = [
        {"id": 2**53 + 1, "maybe": 1, "tokens": [1, 2], "wide": 2**63, "mixed": 0.5},
        {"id": 2, "maybe": None, "tokens": [], "wide": -1, "mixed": 2**53 + 1, "late": math.inf},
    ]
    columns = {name: [row.get(name) for row in rows] for name in rows[1]}
    expected = {**columns, "id": ("int64", columns["id"])}
    assert plain(consume(read("a.jsonl", "\n".join(map(json.dumps, rows))).batch(2))) == [expected]
    kept = ["id", "maybe", "tokens", "late"]
    table = parquet_bytes(pa.table({name: columns[name] for name in kept}))
    assert plain(consume(read("a.parquet", table).batch(2))) == [{n: expected[n] for n in kept}]
    for arrays in ([np.arange(2), np.arange(3)], [np.arange(2), np.ones(2)]):
        assert plain(consume(loader.from_items(arrays).batch(2))) == [plain(arrays)]


def test_names_in_an_archive_steer_no_write(read, tmp_path):
    with pytest.raises(ValueError, match="relative path"):
        loader.write(
            read("a.tar", tar_bytes([("../../escape.txt", b"x")])), tmp_path / "out/%d.tar"
        )
    [path] = loader.write(loader.read(tmp_path / "a.tar"), tmp_path / "out/%d.parquet")
    assert sorted(map(str, tmp_path.rglob("*.*"))) == [str(tmp_path / "a.tar"), path]
