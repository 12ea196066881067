"""Other schemes: fsspec's memory file system, and gcsfs against an emulator on loopback."""

import multiprocessing
import socket
import sys
import traceback

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import loader
from loader.stores.base import StoreOptions
from support import consume, encode, flat, ids, on_ranks, resumed, saved, until_error

ALL = list(range(100))


@pytest.fixture(scope="module")
def emulator():
    pytest.importorskip("gcsfs")
    from gcp_storage_emulator.server import create_server

    def on_loopback(host, *more, **options):
        assert host == "127.0.0.1"
        return look_up(host, *more, **options)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, look_up = probe.getsockname()[1], socket.getaddrinfo
    with pytest.MonkeyPatch.context() as patch:
        # Else gcsfs asks the metadata server where it runs, and Google for the kind of a bucket.
        patch.setenv("GCSFS_NO_TELEMETRY", "1")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        patch.setattr(socket, "getaddrinfo", on_loopback)
        with create_server("127.0.0.1", port, in_memory=True, default_bucket="b"):
            yield {"token": "anon", "endpoint_url": f"http://127.0.0.1:{port}"}


class Place:
    def __init__(self, scheme, name, options):
        self.url, self.options = f"{scheme}://b/{name}", options
        self.system = fsspec.filesystem(scheme, **options)

    def put(self, name, data):
        self.system.pipe_file(f"{self.url}/{name}", data)

    def read(self, pattern, **options):
        return loader.read(f"{self.url}/{pattern}", storage_options=self.options, **options)


@pytest.fixture
def memory(tmp_path):
    yield Place("memory", tmp_path.name, {})
    MemoryFileSystem.store.clear()


@pytest.fixture(params=["memory", "gs"])
def place(request, memory, tmp_path):
    is_gs = request.param == "gs"
    return Place("gs", tmp_path.name, request.getfixturevalue("emulator")) if is_gs else memory


def test_names_folders_and_globs(place):
    for number, key in enumerate(["t/a b.jsonl", "t/b.jsonl", "t/deep/c.jsonl", "t2/d.jsonl"]):
        place.put(key, b"%d" % number)
    place.put("t/empty.jsonl", b"")
    for pattern, expected in {
        "t": [0, 1, 2],
        "t/": [0, 1, 2],
        "t/*": [0, 1],
        "**/?.jsonl": [1, 2, 3],
        "t*/*/?.jsonl": [2],
        "t/{b,a b}.jsonl": [1, 0],
    }.items():
        assert list(place.read(pattern)) == expected, pattern
    for pattern in ("none.tar", "none/*.tar", "none"):
        assert "tried" not in until_error(place.read(pattern), loader.FetchError)[1].cause


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_resume_split_cache_and_a_replaced_file(place, kind, tmp_path):
    place.put(name := f"a.{kind}", encode(kind, ALL, pad=3000, group=25))
    stream, cached = place.read(name), place.read(name, cache=tmp_path)
    first = consume(stream, 60)
    state = saved(stream)
    assert ids([*first, *resumed(stream, state)]) == ids(cached) == ids(cached) == ALL
    shares = [ids(rank) for rank in on_ranks(place.read(name).reshard(2), 2)]
    assert all(shares) and sorted(flat(shares)) == ALL and list(tmp_path.glob("*.shard"))
    place.put(name, encode(kind, ALL[::-1], pad=3000, group=25))
    assert until_error(resumed(stream, state), loader.StateError)[0] == []
    assert ids(cached) == ALL[::-1]


def test_a_forked_worker_reads_after_its_parent(place):
    place.put("a.jsonl", b"1")
    stream = place.read("*.jsonl")
    assert list(stream) == [1]
    worker = multiprocessing.get_context("fork").Process(target=list, args=[stream], daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_ranges_keep_to_the_budget_and_to_one_version(memory, monkeypatch):
    lengths, cat_file = [], MemoryFileSystem.cat_file

    def changing(self, path, start, end):
        lengths.append(end - start)
        if len(lengths) == 3:
            memory.put("a.jsonl", encode("jsonl", ALL[::-1], pad=9000))
        return cat_file(self, path, start, end)

    memory.put("a.jsonl", encode("jsonl", ALL, pad=9000))
    monkeypatch.setattr(MemoryFileSystem, "cat_file", changing)
    records, error = until_error(memory.read("a.jsonl", max_buffer_bytes=1), loader.FetchError)
    assert ids(records) == ALL[: len(records)] and "changed" in error.cause
    assert lengths == [64 << 10] * 3


def test_failures_are_retried_and_never_quoted(memory, monkeypatch, caplog):
    failures, cat_file, secret = [], MemoryFileSystem.cat_file, "hunter" + "2"

    def failing(self, path, **span):
        if failures:
            raise failures.pop()(secret)
        return cat_file(self, path, **span)

    memory.put("a.jsonl", b"1")
    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
    stream = memory.read("a.jsonl")
    for count in (3, 20):  # The second is an outage.
        failures += [ConnectionError] * count
        assert list(stream) == [1] and stream.stats().retries == count
    failures.append(PermissionError)
    _, error = until_error(stream, loader.FetchError)
    assert "access is refused" in error.cause and error.position == "byte 0"
    assert "waiting" in caplog.text
    assert secret not in caplog.text + "".join(traceback.format_exception(error))


def test_fetch_reads_only_under_its_folders(memory):
    def fetched(name):
        rows = loader.from_items([{"url": name}])
        return [row["data"] for row in rows.fetch("url", "data", base=f"{memory.url}/in")]

    memory.put("in/a", b"in")
    memory.put("out/a", b"out")
    assert fetched("a") == fetched(f"{memory.url}/in/a") == [b"in"]
    outside = f"{memory.url}/out/a"
    for name in (outside, f"{memory.url}/in/../out/a", f"{memory.url}/in/a::{outside}"):
        with pytest.raises(loader.FetchError, match=r"not allowed|not a valid URL"):
            fetched(name)


def test_what_is_missing_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(ModuleNotFoundError, match="pip install adlfs"):
        loader.read("az://container/a.tar")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ModuleNotFoundError, match="pip install fsspec"):
        loader.read("memory://a.tar")


def test_storage_options_are_checked_compared_and_not_shown():
    with pytest.raises(TypeError, match="storage_options"):
        loader.read("memory://a.tar", storage_options="anon")
    a, same, other = (StoreOptions.of(storage_options={"k": {"n": [v]}}) for v in "%%$")
    assert len({a.identity, same.identity, other.identity}) == 2 and "%" not in repr(a)
