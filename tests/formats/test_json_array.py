"""JSON files that hold one array."""

import json

import pytest

import loader
from loader.formats import FORMATS
from support import assert_reads_and_resumes, flat, on_ranks, until_error

ARRAY = [{"id": 1, "text": 'é "]" \\ 😀'}, 12, -1.5e-30, "x", None, [], [[1]], True, {}, 10**30]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_a_json_array(tmp_path, indent, piece, monkeypatch):
    monkeypatch.setattr(FORMATS["json"].parser, "slice_bytes", piece)
    text = json.dumps(ARRAY, indent=indent, ensure_ascii=not indent)
    if indent:
        text = "\ufeff \r\n" + text.replace("\n", "\r\n") + "\r\n"
    (tmp_path / "a.json").write_bytes(text.encode())
    assert_reads_and_resumes(loader.read(tmp_path), ARRAY)
    (tmp_path / "a.json").write_text(" [ ]\n")
    assert list(loader.read(tmp_path)) == []


def test_an_array_is_never_split_by_range_but_lines_are(tmp_path):
    rows = [{"id": n, "other": 0} for n in range(30)]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=0))
    with pytest.warns(UserWarning, match="by stride"):
        shares = flat(on_ranks(loader.read(tmp_path, columns=["id"]), 3))
    assert sorted(shares, key=str) == sorted(({"id": n} for n in range(30)), key=str)
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, rows)))
    assert flat(on_ranks(loader.read(tmp_path), 3)) == rows
    assert_reads_and_resumes(loader.read(tmp_path).reshard(2), rows)


def test_a_json_array_cut_anywhere(tmp_path):
    data, path = json.dumps(ARRAY, ensure_ascii=False).encode(), tmp_path / "a.json"
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        records, error = until_error(loader.read(path), loader.FormatError)
        assert records == ARRAY[: len(records)] and f"element {len(records) + 1}" in error.position


@pytest.mark.parametrize(
    ("text", "good", "cause", "byte"),
    [
        (b'[1, {"a": oops}, 2, 3, 4, 5, 6, 7, 8]', 1, "Expecting value", 10),
        (b"[1 2]", 1, "Expecting ','", 3),
        (b"[1,]", 1, "Expecting value", 3),
        (b"[1]\n[2]\n", 1, "format='jsonl'", 3),
        (b'[1, "\xff"]', 1, "not UTF-8", 5),
        (b'[1, "' + b"x" * 99 + b'"]', 1, "max_record_bytes", 2),
    ],
)
def test_a_bad_json_array(tmp_path, text, good, cause, byte):
    (tmp_path / "a.json").write_bytes(text)
    records, error = until_error(loader.read(tmp_path, max_record_bytes=50), loader.FormatError)
    assert len(records) == good and cause in error.cause and f"(byte {byte})" in error.position
