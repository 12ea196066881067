import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

import loader
from support import consume, ids, resumed, saved, until_error, write, write_shards


def test_every_way_to_name_local_shards(tmp_path, monkeypatch):
    folder = tmp_path / "my dätä"
    folder.mkdir()
    paths = write_shards(folder, "jsonl", [1, 1, 1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for urls in [
        paths,
        iter(paths),
        folder,
        folder.as_uri(),
        "my dätä/*.jsonl",
        "**/00?.jsonl",
        "~/my dätä/*",
        f"{folder}/{{000..002}}.jsonl",
        f"{folder.as_uri()}/00{{0,1,2}}.jsonl",
        [paths[0], "my dätä/00{1..2}.*"],
    ]:
        stream = loader.read(urls)
        assert (ids(stream), stream.num_shards) == ([0, 1000, 2000], 3), urls


def test_a_real_name_wins_over_a_pattern(tmp_path):
    assert ids(loader.read(write(tmp_path / "a[1]{2,3}.jsonl", [7]))) == [7]


@pytest.mark.parametrize("name", ["*.tar", "none.jsonl", "{000..001}.jsonl", "{5..6}.tar", "empty"])
def test_a_pattern_that_matches_nothing_is_shown(tmp_path, name):
    write(tmp_path / "000.jsonl", [1])
    (tmp_path / "empty").mkdir()
    stream = loader.read(f"{tmp_path}/{name}")
    assert f"{tmp_path}/{name}" in str(until_error(stream, loader.FetchError)[1])


def test_a_folder_is_read_without_its_bookkeeping(tmp_path):
    for name in ("sub", ".git"):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "b.jsonl", [2])
    write(tmp_path / "a.jsonl", [1])
    for name in ("README.txt", "_SUCCESS", ".a.jsonl.crc", "dataset_info.json"):
        (tmp_path / name).write_text("not data")
    assert ids(loader.read(tmp_path)) == [1, 2]

    (tmp_path / "c.dat").write_text("perhaps data")
    with pytest.warns(UserWarning, match=r"c\.dat"):
        assert ids(loader.read(tmp_path)) == [1, 2]

    (tmp_path / "c.dat").rename(tmp_path / "c.csv")
    assert "2 jsonl, 1 csv" in str(until_error(loader.read(tmp_path), loader.FormatError)[1])
    assert ids(loader.read(tmp_path, format="jsonl")) == [1, 2]


def test_a_file_that_changes_while_it_is_read(tmp_path):
    path = write(tmp_path / "a.jsonl", range(9000), pad=200)
    iterator = iter(loader.read(path, max_buffer_bytes=1))
    next(iterator)
    write(path, range(9000, 18000), pad=200)
    records, error = until_error(iterator, loader.FetchError)
    assert "changed" in error.cause and ids(records) == list(range(1, len(records) + 1))


def test_a_huge_brace_pattern_is_refused():
    with pytest.raises(ValueError, match="more than 1,000,000"):
        list(loader.read("{0..99999999999}.tar"))


def test_from_items_takes_any_iterable_again_and_again():
    for items in ([0, 1, 2], range(3), np.arange(3), dict.fromkeys(range(3)), iter(range(3))):
        stream = loader.from_items(items)
        assert list(stream) == list(stream) == [0, 1, 2]
        consume(stream, 1)
        assert list(resumed(stream, saved(stream))) == [1, 2]
    assert list(loader.from_items(itertools.count()).take(3)) == [0, 1, 2]


def test_a_map_that_edits_its_record_leaves_the_items_alone():
    stream = loader.from_items([{"n": 1}]).map(lambda r: r.update(n=r["n"] + 1) or r)
    assert list(stream.repeat(2)) == [{"n": 2}, {"n": 2}]


def test_every_stage_pickles_also_after_it_has_run():
    stream = loader.from_items(range(4)).distribute(0, 2).map(abs, batched=True).filter(bool)
    stream = stream.flat_map(range).shuffle().repeat(2).batch(2, collate=list).prefetch(1)
    assert list(stream) == list(pickle.loads(pickle.dumps(stream)))


def test_a_stream_pickles_even_while_it_is_iterated(tmp_path):
    write_shards(tmp_path, "tar", [5, 5])
    stream = loader.read(tmp_path).shuffle().decode().to_tuple("cls").map(sum).prefetch(2)
    iterator = iter(stream)
    first = next(iterator)
    assert list(pickle.loads(pickle.dumps(stream))) == [first, *iterator]


def test_importing_and_planning_load_nothing_heavy():
    code = "import sys, loader; loader.read('a.parquet').decode(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "loader" in modules and not {"pyarrow", "PIL", "aiohttp", "typer"} & set(modules)


ITEMS = loader.from_items([1])


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: loader.read([])),
        (ValueError, lambda: loader.read("nonesuch://host/a.tar")),
        (TypeError, lambda: loader.read(3)),
        (ValueError, lambda: loader.read("a", format="xml")),
        (ValueError, lambda: loader.read("a", compression="rar")),
        (ValueError, lambda: loader.read("a", cycle_length=0)),
        (TypeError, lambda: loader.read("a", block_length=1.5)),
        (ValueError, lambda: loader.read("a", read_timeout=0)),
        (ValueError, lambda: loader.read("a", columns=[])),
        (ValueError, lambda: loader.read("a", delimiter="ab")),
        (ValueError, lambda: loader.read("a", types={"a": list})),
        (TypeError, lambda: loader.read("a", deterministic="no")),
        (TypeError, lambda: loader.from_items(3)),
        (TypeError, lambda: ITEMS.shuffle(1000)),
        (ValueError, lambda: ITEMS.shuffle(buffer_size=0)),
        (TypeError, lambda: ITEMS.shuffle(seed=None)),
        (TypeError, lambda: ITEMS.map("upper")),
        (ValueError, lambda: ITEMS.map(str, num_parallel_calls=0)),
        (ValueError, lambda: ITEMS.batch(0)),
        (TypeError, lambda: ITEMS.batch(True)),
        (ValueError, lambda: ITEMS.take(-1)),
        (ValueError, lambda: ITEMS.repeat(-1)),
        (ValueError, lambda: ITEMS.prefetch(0)),
        (ValueError, lambda: ITEMS.decode("cmyk")),
        (ValueError, lambda: ITEMS.to_tuple()),
        (ValueError, lambda: ITEMS.set_epoch(-1)),
    ],
)
def test_a_bad_argument_fails_at_the_call(error, call):
    with pytest.raises(error):
        call()
