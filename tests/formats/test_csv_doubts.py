"""CSV files that can be read in two ways. Any other warning fails a test."""

import pytest

import loader
from loader.formats import csv
from support import assert_reads_and_resumes, consume, resumed, saved


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", 'path\ttext\na\t"Come here\nb\tPlain\nc\the left"\nd\tLast\n'),
        ("a.tsv", 'path\ttext\r\na\t"Come, now\r\n\r\nb\tPlain\r\nc\the left"\r\nd\tLast'),
        ("a.csv", 'id,text,n\n1,Fine,0\n2,"Come here,5\n3,a 12",6\n4,Last,7\n'),
        ("a.csv", 'text,n\nFine,0\n"Come here,5\nhe left",6\nLast,7\n'),
    ],
)
def test_stray_quotes(read, name, text):
    with pytest.warns(UserWarning, match=rf"{name}, line \d .*join lines.*quotechar=None"):
        assert len(list(read(name, text))) < 4
    assert len(list(read(name, text, quotechar=None))) == 4


@pytest.mark.parametrize(
    "text",
    [
        'name,text\na,"Dear Ann\nwell, thanks"\n',
        'id,text\n1,"It costs\nabout 1,000"\n',
        'name\tcode\na\t"def f():\n\treturn 1"\n',
        'name,text\na,"one\ntwo"\nb,"one\nx,y"\n',
        'text\n"one\ntwo"\n',
        'name,text\na,"one\n"\n',
        "country,2019,2020\nde,1,2\n",
        "country,2020\nde,1\n",
        "0,1,2\n5,6,7\n",
        ",0\n0,7\n",
        "id,0.5\n1,0.25\n",
        "id,text\n1, spoken\n",
    ],
)
def test_sound_files_give_no_warning(read, text):
    assert list(read("a.csv", text))


@pytest.mark.parametrize("long_record", [0, 1 << 20])
def test_a_space_after_each_comma(read, monkeypatch, long_record):
    monkeypatch.setattr(csv, "LONG_RECORD", long_record)
    monkeypatch.setattr(csv.CsvParser, "slice_bytes", 5)
    with pytest.warns(UserWarning, match="space.*skipinitialspace=True"):
        assert list(read("a.csv", "id, name\n1, x\n")) == [{"id": 1, " name": " x"}]
    with pytest.warns(UserWarning, match="skipinitialspace"):
        list(read("a.csv", "1, x\n", column_names=["id", "name"]))
    for options in [{}, {"columns": ["name"]}]:
        with pytest.raises(loader.FormatError, match="skipinitialspace=True"):
            list(read("a.csv", 'id, name\n1, "x, y"\n', **options))
    assert list(read("a.csv", "a, b\n1, x", skipinitialspace=False)) == [{"a": 1, " b": " x"}]
    rows = read("a.csv", 'id, name\n1, "x, y"\n2,  z\n', skipinitialspace=True)
    assert list(rows) == [{"id": 1, "name": "x, y"}, {"id": 2, "name": "z"}]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_column_names(read, delimiter):
    text = '\ufeff5_"good; very, good"\n1_dull\n3_\n'.replace("_", delimiter)
    rows = [{"n": 5, "text": "good; very, good"}, {"n": 1, "text": "dull"}, {"n": 3, "text": ""}]
    assert_reads_and_resumes(read("a.csv", text, column_names=["n", "text"]), rows)
    with pytest.warns(UserWarning, match="looks like data.*column_names="):
        assert len(list(read("a.csv", f"5{delimiter}good\n1{delimiter}dull\n"))) == 1


def test_two_delimiters_that_fit_the_column_names(read):
    names = ["n", "price"]
    with pytest.warns(UserWarning, match="line 1 .*';' fits too; pass delimiter="):
        list(read("a.csv", "1;2,5\n3;4,5\n", column_names=names))
    rows = read("a.csv", "1;2,5\n", column_names=names, delimiter=";", decimal=",")
    assert list(rows) == [{"n": 1, "price": 2.5}]
    for text in ("1,a|b\n2,c\n", "1,a; b\n2,c; d\n"):
        assert len(list(read("a.csv", text, column_names=names))) == 2


def test_column_names_and_a_header(read):
    names = ["a", "b"]
    assert list(read("a.csv", "x,y\n1,2\n", column_names=names, skip_rows=1)) == [{"a": 1, "b": 2}]
    assert list(read("a.csv", "", column_names=names)) == []
    assert list(read("a.csv", "5,x\n1,y\n", skip_rows=0)) == [{"5": 1, "x": "y"}]
    with pytest.warns(UserWarning, match="skip_rows=1"):
        list(read("a.csv", "a,b\n1,2\n", column_names=names))
    with pytest.raises(loader.FormatError, match=r"line 1 .*3 fields but column_names has 2"):
        list(read("a.csv", "1,2,3\n", column_names=names))
    with pytest.raises(loader.FormatError, match="column_names= applies to format='csv'"):
        list(read("a.txt", "1,2\n", column_names=names))
    with pytest.raises(ValueError, match="must differ"):
        loader.read("a.csv", column_names=["a", "a"])


def test_a_state_needs_the_same_column_names(read, tmp_path):
    consume(stream := read("a.csv", "a,b\nc,d\ne,f\n"), 1)
    with pytest.raises(loader.StateError, match="another pipeline"):
        list(resumed(loader.read(tmp_path / "a.csv", column_names=["x", "y"]), saved(stream)))


def test_shards_that_disagree_on_a_type(tmp_path):
    for number, rows in enumerate(["1001,1\n", "", "B7,2.5\n", "C8,3\n"]):
        (tmp_path / f"{number}.csv").write_text("plate,dose\n" + rows)
    with pytest.warns(UserWarning, match=r"'plate' is read as .*\.csv.*types=") as heard:
        list(loader.read(tmp_path))
    assert len(heard) == 1
    rows = loader.read(tmp_path, types={"plate": str})
    assert [row["plate"] for row in rows] == ["1001", "B7", "C8"]
    assert len(list(loader.read(tmp_path / "2.csv"))) == 1
