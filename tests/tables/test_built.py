"""The tables that `load_dataset` builds."""

import errno
import fcntl
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import loader
from loader.tables import built
from support import (
    TORCH_WARNINGS,
    all_ids,
    encode,
    flat,
    ids,
    write,
    write_shards,
)
from training import write_image_shards


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def load(builder, files, **options):
    return loader.load_dataset(builder, data_files=files, split="train", **options)


@pytest.mark.parametrize(
    ("kind", "builder"),
    [("parquet", "parquet"), ("jsonl.gz", "json"), ("csv", "csv"), ("txt", "text")],
)
def test_load_dataset_builds_the_rows_of_the_stream(tmp_path, cache, kind, builder, capsys):
    paths = write_shards(tmp_path, kind, [300, 0, 1500], step=2000)
    rows = load(builder, paths)
    assert isinstance(rows, loader.Dataset) and list(rows) == list(loader.read(paths))
    assert "1,800 records" in capsys.readouterr().err
    assert ids(rows.select([1799, 0, 300])) == [5499, 0, 4000]


def test_it_is_reused_while_the_files_are_unchanged(site, cache):
    path = write(site.folder / "a.jsonl", range(2000))
    for url in (site.url(path.name) + "?sig=secret", path):
        load("json", url)
    [*tables] = files_in(cache)
    stamps = [table.stat().st_mtime_ns for table in tables]
    site.reset()
    assert len(load("json", site.url(path.name) + "?sig=other")) == len(load("json", path)) == 2000
    assert site.stats()["bytes_sent"] < 10 and [t.stat().st_mtime_ns for t in tables] == stamps
    old = load("json", path)
    write(path, range(3))
    assert load("json", path)["id"] == load("json", site.url(path.name))["id"] == [0, 1, 2]
    assert len(files_in(cache)) == 2 and old[1999]["id"] == 1999
    assert load("json", path, columns=["id"]).column_names == ["id"]


def test_from_the_hub_by_split_into_a_given_folder(hub, tmp_path):
    hub.push(
        "owner/name", {f"{name}.parquet": encode("parquet", [1, 2]) for name in ("train", "test")}
    )
    splits = loader.load_dataset("owner/name", cache_dir=tmp_path)
    assert {name: rows["id"] for name, rows in splits.items()} == {"train": [1, 2], "test": [1, 2]}
    assert len(list(tmp_path.rglob("*.arrow"))) == 2


def test_fields_that_appear_vanish_or_widen(tmp_path, cache):
    rows = [{"a": None, "b": 1, "c": {"x": 1}}, {"a": "x", "b": 0.5, "c": {"y": [1]}}, {"d": True}]
    for number, row in enumerate(rows):
        (tmp_path / f"{number}.jsonl").write_text(json.dumps(row))
    assert load("json", str(tmp_path))[:] == {
        "a": [None, "x", None],
        "b": [1, 0.5, None],
        "c": [{"x": 1}, {"y": [1]}, None],
        "d": [None, None, True],
    }
    for value in ("text", 2**53 + 1):
        (tmp_path / "3.jsonl").write_text(json.dumps({"b": value}))
        with pytest.raises(loader.FormatError, match="'b'"):
            load("json", str(tmp_path))


def test_a_failed_or_killed_build_leaves_no_table(site, cache):
    path = write(site.folder / "a.jsonl", range(20_000))
    code = (
        "import sys, loader; loader.load_dataset('json', data_files=sys.argv[1], read_timeout=99)"
    )
    with subprocess.Popen([sys.executable, "-c", code, site.url(path.name, "stall")]) as process:
        while not site.stats()["faults"]:
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    assert not list(cache.rglob("*.arrow"))
    assert len(load("json", site.url(path.name, "stall"))) == 20_000 and len(files_in(cache)) == 1
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(loader.FormatError, match="line 20000"):
        load("json", path)
    assert len(files_in(cache)) == 1


def test_one_builds_while_the_others_wait_on_a_file(tmp_path, cache, monkeypatch):
    path, builds, flock, build = (
        write(tmp_path / "a.jsonl", range(9)),
        [],
        fcntl.flock,
        built._build,
    )

    def as_on_nfs(descriptor, operation):
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    monkeypatch.setattr(built, "_build", lambda *given: builds.append(build(*given)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: len(load("json", path)), range(4))) == [9] * 4
    assert len(builds) == len(files_in(cache)) == 1


def test_without_locks_builders_leave_each_others_files_alone(tmp_path, cache, monkeypatch):
    path, fsync, inner = write(tmp_path / "a.jsonl", range(9)), os.fsync, []

    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def overtaken(descriptor):
        """Another machine, whose process has our id, builds it all while we are writing."""
        monkeypatch.setattr(os, "fsync", fsync)
        [ours] = cache.rglob("*.partial")
        (abandoned := ours.with_name(".old.partial")).touch()
        os.utime(abandoned, (0, 0))
        inner.extend([load("json", path), next(cache.rglob("*.arrow")).stat()])
        assert list(cache.rglob("*.partial")) == [ours]

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(os, "fsync", overtaken)
    assert ids(load("json", path)) == ids(inner[0]) == list(range(9))
    [table] = files_in(cache)
    assert os.path.samestat(table.stat(), inner[1])


MEASURE = """
import sys, tracemalloc, loader, loader.tables.built, pyarrow
tracemalloc.start()
loader.load_dataset("json", data_files=[sys.argv[1]] * 40)
print(tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


def test_160_mb_are_built_in_far_less_memory_and_then_mapped(tmp_path, cache):
    path = write(tmp_path / "a.jsonl", range(1000), pad=4000)
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE, path])) < 80e6
    rows, [table] = load("json", [path] * 40), files_in(cache)
    assert len(rows) == 40_000 and len(pickle.dumps(rows)) < 1000
    assert str(table) in Path("/proc/self/maps").read_text()


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_decoded_under_a_dataloader(tmp_path, cache, context):
    images = np.arange(40, dtype=np.uint8).repeat(16).reshape(40, 4, 4)
    write_image_shards(tmp_path, "a", images, range(40), 2)
    rows = load("webdataset", str(tmp_path)).select_columns(["png", "cls"]).shuffle().decode("l8")
    assert rows.filter(lambda row: row["cls"] < 3).flatten_indices()["png"][0].shape == (4, 4)
    batches = list(DataLoader(rows, 8, True, num_workers=1, multiprocessing_context=context))
    assert sorted(flat(batch["cls"].tolist() for batch in batches)) == all_ids([40])
    assert all((batch["png"][:, 0, 0] == batch["cls"]).all() for batch in batches)
    assert [row["cls"] for row in rows.to_iterable_dataset(4)] == rows["cls"]


def test_an_edited_caption_builds_the_table_again(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "a.png").write_bytes(b"picture")
    for caption in (b"a cat", b"a grey cat"):
        (folder / "a.txt").write_bytes(caption)
        rows = loader.load_dataset("imagefolder", data_dir=folder, cache_dir=tmp_path / "cache")
        assert rows["train"]["txt"] == [caption]
