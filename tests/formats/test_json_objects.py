"""JSON files of indented objects, and those with their records under a key."""

import json
import tracemalloc

import pytest

import loader
from loader.formats import FORMATS
from support import assert_reads_and_resumes, flat, on_ranks, until_error

ROWS = [{"id": 0, "text": 'é "]}" \\'}, {"id": 1, "parts": [{"a": 1}, {"a": 2}]}, {"id": 2}]
AROUND = {"n": -1.5, 'a"}': "[\\", "inner": {"data": [1, "]"]}, "data": ROWS, "z": [{"é": "}"}]}


@pytest.fixture(params=[1, 7, 1 << 20])
def sliced(request, monkeypatch):
    monkeypatch.setattr(FORMATS["json"].parser, "slice_bytes", request.param)


@pytest.mark.parametrize("layout", [{"indent": 2}, {"separators": (",\r\n ", ": ")}])
def test_objects_of_several_lines(read, sliced, layout):
    texts = [json.dumps(row, ensure_ascii=False, **layout) for row in ROWS]
    assert list(read("a.json", texts[1])) == [ROWS[1]]
    assert_reads_and_resumes(stream := read("a.json", "\ufeff" + "\n".join(texts) + "\n"), ROWS)
    with pytest.warns(UserWarning, match="by stride"):
        assert flat(on_ranks(stream, 3)) == ROWS
    records, error = until_error(read("a.json", "\n".join(texts)[:-1]), loader.FormatError)
    assert records == ROWS[:2] and "object 3" in error.position and "cut" in error.cause


def test_lines_stay_lines_if_the_first_is_damaged(read):
    with pytest.warns(UserWarning, match="skipping"):
        assert list(read("a.json", '{"id": \n{"id": 1}\n', on_error="skip")) == [{"id": 1}]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_field(read, sliced, indent):
    text = "\ufeff " + json.dumps(AROUND, indent=indent, ensure_ascii=False) + "\n"
    assert_reads_and_resumes(stream := read("a.json", text, field="data"), ROWS)
    with pytest.warns(UserWarning, match="by stride"):
        assert flat(on_ranks(stream, 3)) == ROWS
    assert list(read("a.json", '{"data": [ ], "b": 1}', field="data")) == []
    with pytest.warns(UserWarning, match="field='data'"):
        assert list(read("a.json", text)) == [AROUND]


def test_a_field_in_a_file_that_is_cut_anywhere(read):
    data = json.dumps(AROUND, ensure_ascii=False).encode()
    for length in range(len(data)):
        records, _ = until_error(read("a.json", data[:length], field="data"), loader.FormatError)
        assert records == ROWS[: len(records)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"rows": [], "n": 1}', "no such key; its keys include 'rows', 'n'"),
        ("{}", "no such key"),
        ('{"data": {"id": [1]}}', "not an array"),
        ('{"data": [], "data": [1]}', "twice"),
        ('{"data": []}\n{"data": [1]}', "more follows"),
        ("[1]", "leave out field="),
    ],
)
def test_a_field_that_does_not_fit_is_never_skipped(read, text, cause):
    with pytest.raises(loader.FormatError, match=rf"a\.json, byte \d+: .*{cause}"):
        list(read("a.json", text, field="data", on_error="skip"))


def test_what_lies_beside_a_field_is_not_held(read):
    large = {"text": "x" * (4 << 20), "list": ["y" * 1000] * 4000}
    text = json.dumps({"before": large, "data": ROWS, "after": large})
    stream = read("a.json", text, field="data", max_buffer_bytes=1 << 19, max_record_bytes=100)
    assert list(stream) == ROWS
    tracemalloc.start()
    try:
        assert list(stream) == ROWS and tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "text", "setting"),
    [
        ("a.json", '{"data": [{"a": "x"}]}', "field = 'data'"),
        ("a.csv", "x\n", "column_names = ['a']\nquotechar = false"),
    ],
)
def test_in_a_config(tmp_path, name, text, setting):
    (tmp_path / name).write_text(text)
    (tmp_path / "a.toml").write_text(f"[read]\nurls = '{tmp_path / name}'\n{setting}")
    assert list(loader.from_config(tmp_path / "a.toml")) == [{"a": "x"}]
