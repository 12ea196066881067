import errno
import fcntl
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import loader
from loader.stores import partials
from loader.stores.cache_folder import CacheFolder, Entry
from loader.util import locks
from servers import answering, send, send_file
from support import consume, encode, ids, resumed, saved, until_error, write, write_shards

ALL = list(range(300))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def suffixes(cache):
    return sorted(path.suffix for path in cache.iterdir())


@pytest.mark.parametrize("name", ["a.tar", "a.jsonl.gz", "a.csv", "a.parquet"])
@pytest.mark.parametrize("mode", ["ok", "reset", "norange", "chunked", "redirect", "nohead"])
def test_a_second_epoch_downloads_no_shard_bytes(site, cache, name, mode):
    write(site.folder / name, ALL, pad=5000, group=50)
    stream = loader.read(site.url(name, mode), cache=cache, max_buffer_bytes=1)
    assert ids(stream) == ALL
    site.reset()
    first = consume(stream, 200)
    assert ids([*first, *resumed(stream, saved(stream))]) == ALL
    assert site.stats()["bytes_sent"] == (2 if mode == "nohead" else 0)  # a byte for each check
    assert suffixes(cache) == [".shard"]


def test_states_do_not_depend_on_the_cache(site, cache):
    write(site.folder / "a.tar", ALL)
    plain, cached = loader.read(site.url("a.tar")), loader.read(site.url("a.tar"), cache=cache)
    consume(plain, 100)
    for _ in ("cold", "warm"):
        assert ids(resumed(cached, saved(plain))) == ALL[100:]
        assert ids(cached) == ALL
    write(site.folder / "a.tar", ALL[1:])
    assert until_error(resumed(cached, saved(plain)), loader.StateError)[0] == []


def test_a_new_version_replaces_the_entry(site, cache):
    stream = loader.read(site.url("a.jsonl"), cache=cache)
    for number in (1, 2):
        write(site.folder / "a.jsonl", [number])
        assert ids(stream) == ids(stream) == [number]
    assert suffixes(cache) == [".shard"]


def test_a_query_tells_sources_apart_but_a_signature_does_not(cache):
    downloads = []

    def respond(handler):
        downloads.extend([handler.path] * (handler.command == "GET"))
        send_file(handler, handler.path.split("id=")[1][0].encode())

    with answering(respond) as base:
        for query in ("id=1&X-Amz-Signature=a", "id=2&X-Amz-Signature=b", "id=1&X-Amz-Signature=c"):
            assert list(loader.read(f"{base}/a.jsonl?{query}", cache=cache)) == [int(query[3])]
    assert len(downloads) == 2
    assert not any(b"Signature" in path.read_bytes() for path in cache.iterdir())


def test_the_least_recently_used_entry_is_evicted(site, cache):
    paths = write_shards(site.folder, "jsonl", [100] * 3, pad=1000)
    limit = paths[2].stat().st_size * 5 // 2

    def downloads(number):
        site.reset()
        assert len(
            list(loader.read(site.url(paths[number].name), cache=cache, cache_max_bytes=limit))
        )
        time.sleep(0.02)  # past the clock's step
        assert sum(path.stat().st_size for path in cache.glob("*.shard")) <= limit
        return site.stats()["bytes_sent"] > 0

    cache.mkdir()
    (cache / "notes.txt").write_text("not ours" * 50_000)
    assert [downloads(n) for n in (0, 1, 0, 2, 0, 1)] == [True, True, False, True, False, True]
    assert (cache / "notes.txt").exists()


@pytest.mark.parametrize("name", ["a.tar", "a.parquet"])
@pytest.mark.parametrize("trouble", ["limit", "disk", "path"])
def test_without_room_it_warns_once_and_streams_on(site, cache, monkeypatch, name, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write(site.folder / name, ALL, pad=5000)
    if trouble == "disk":
        monkeypatch.setattr(os, "fsync", full)
    elif trouble == "path":
        cache.write_text("a file")
    limit = 1000 if trouble == "limit" else 1 << 30
    with pytest.warns(UserWarning, match="without caching") as warned:
        assert ids(loader.read([site.url(name)] * 2, cache=cache, cache_max_bytes=limit)) == ALL * 2
    assert len(warned) == 1 and (trouble == "path" or suffixes(cache) == [])


def test_a_write_that_the_system_refuses(site, cache):
    write(site.folder / "a.tar", ALL, pad=5000)
    code = (
        "import loader, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (99999, 99999)); "
        "print(len(list(loader.read(sys.argv[1], cache=sys.argv[2]))))"
    )
    command = [sys.executable, "-B", "-c", code, site.url("a.tar", "chunked"), cache]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "300\n" and "File too large" in done.stderr and suffixes(cache) == []


def test_a_file_with_no_validator_is_not_cached(cache):
    with answering(lambda h: send(h, b"1\n")) as base, pytest.warns(UserWarning, match="no ETag"):
        assert list(loader.read(f"{base}/a.jsonl", cache=cache)) == [1]
    assert suffixes(cache) == []


def test_a_cut_or_cancelled_download_leaves_nothing(site, cache):
    write(site.folder / "a.tar", ALL, pad=5000)
    consume(loader.read(site.url("a.tar"), cache=cache, max_buffer_bytes=1), 20)
    assert suffixes(cache) == []
    until_error(loader.read(site.url("a.tar", "changed"), cache=cache), loader.FetchError)
    assert suffixes(cache) == []


def reader(url, cache):
    code = "import loader, sys; print(len(list(loader.read(sys.argv[1], cache=sys.argv[2]))))"
    command = [sys.executable, "-W", "error", "-c", code, url, cache]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_a_living_writer_is_left_alone_and_a_killed_one_cleared_up(site, cache):
    write(site.folder / "a.tar", ALL, pad=5000)
    url = site.url("a.tar", "stall")
    with reader(url, cache) as process:
        while not (site.stats()["faults"] and list(cache.glob("*.partial"))):
            time.sleep(0.02)
        assert ids(loader.read(url, cache=cache)) == ALL
        assert suffixes(cache) == [".partial"]
        process.kill()
    assert ids(loader.read(write(site.folder / "b.jsonl", [1]), cache=cache)) == [1]
    assert suffixes(cache) == []


def test_processes_share_a_cache(site, cache):
    write_shards(site.folder, "tar", [100] * 8, pad=5000)
    url = site.url("{000..007}.tar")
    processes = [reader(url, cache) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["800\n"] * 3
    site.reset()
    assert list(loader.read(url, cache=cache).to_tuple("txt")) == list(
        loader.read(f"{site.folder}/*.tar").to_tuple("txt")
    )
    assert suffixes(cache) == [".shard"] * 8 and site.stats()["bytes_sent"] == 0


def test_a_truncated_entry_is_not_served(site, cache):
    write(site.folder / "a.jsonl", ALL)
    stream = loader.read(site.url("a.jsonl"), cache=cache)
    list(stream)
    [entry] = cache.iterdir()
    os.truncate(entry, 128 + len(encode("jsonl", ALL[:100])))
    assert ids(stream) == ALL


def test_entries_of_format_1_are_still_used(cache, monkeypatch):
    """Through a proxy, so that the source has the URL that it had when the entry was made."""
    shutil.copytree(Path(__file__).parents[1] / "frozen/cache-1", cache)
    with answering(lambda handler: send_file(handler, b'"remote"\n')) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert list(loader.read("http://127.0.0.1:9/a.jsonl?v=1", cache=cache)) == ["cached"]


def put(folder, key, size=872, *, commit=True):
    """With its header, the usual entry takes 1,000 bytes."""
    file = folder.begin(str(key))
    folder.reserve(file, size + 50 * (size != 872))
    file.write(bytes(size))
    if commit:
        folder.commit(str(key), file, "v")
    folder.abandon(file)


def stored(cache):
    return sum(path.stat().st_size for path in cache.glob("*.shard"))


@pytest.mark.parametrize("room", [200, 1000])
def test_a_new_entry_does_not_look_at_all_the_others(cache, monkeypatch, room):
    folders = [CacheFolder(cache, room * 1000) for _ in range(2)]
    for key in range(200):
        put(folders[0], key)
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    for key in range(200, 300):
        put(folders[key % 2], key)
    assert len(listings) == (2 if room == 200 else 0)
    assert stored(cache) == min(room, 300) * 1000


def test_an_entry_that_was_used_since_the_count_is_not_evicted(cache):
    folder = CacheFolder(cache, 100_000)
    for key in range(100):
        put(folder, key)
        os.utime(folder._name(str(key), "shard"), (key, key))
    put(folder, 100)
    CacheFolder(cache, 100_000).open("1").file.close()
    put(folder, 101)
    assert [folder._name(key, "shard").exists() for key in "0123"] == [False, True, False, True]


def test_the_ledger_follows_every_change(cache):
    rng, folders = random.Random(0), [CacheFolder(cache, 60_000) for _ in range(3)]
    for step in range(600):
        put(rng.choice(folders), rng.randrange(200), rng.randrange(800), commit=step % 7 > 0)
        assert stored(cache) <= 60_000
    assert int.from_bytes((cache / "shardloader.usage").read_bytes()[8:], "little") == stored(cache)
    assert stored(cache) > 57_000


@pytest.mark.parametrize("change", ["added", "deleted", "no ledger", "cut ledger"])
def test_a_folder_that_someone_else_has_changed_is_counted_again(cache, change):
    folder = CacheFolder(cache, 100_000)
    for key in range(100):
        put(folder, key)
    time.sleep(0.02)  # past the clock's step
    if change == "added":
        (cache / f"{'0' * 32}.shard").write_bytes(bytes(5000))
    elif change == "deleted":
        folder._name("50", "shard").unlink()
    elif change == "no ledger":
        (cache / "shardloader.usage").unlink()
    else:
        os.truncate(cache / "shardloader.usage", 11)
    put(folder, 100)
    assert stored(cache) == 100_000


@pytest.fixture(params=["as on NFS", "refused", "unseen by others", "no fcntl"])
def odd_locks(request, monkeypatch):
    flock = fcntl.flock

    def odd(file, operation):
        if request.param == "refused":
            raise OSError(errno.ENOLCK, "No locks available")
        if request.param == "as on NFS":
            if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                raise OSError(errno.EBADF, "Bad file descriptor")
            flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", odd)
    if request.param == "no fcntl":
        monkeypatch.setitem(sys.modules, "fcntl", None)


def test_writers_that_overlap_leave_each_other_alone(cache, odd_locks):
    ours, theirs = CacheFolder(cache, 10_000), CacheFolder(cache, 10_000)
    file = ours.begin("a")
    ours.reserve(file, 3)
    theirs.sweep()
    assert theirs.begin("a") is None
    put(theirs, "b")
    file.write(b"abc")
    ours.commit("a", file, "v")
    with theirs.open("a").file as entry:
        assert entry.read() == b"abc"
    assert suffixes(cache) == [".shard"] * 2


def test_another_machines_partial_file_stays_for_a_day(cache, monkeypatch, odd_locks):
    ours, theirs = CacheFolder(cache, 10_000), CacheFolder(cache, 10_000)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(partials, "_whereabouts", lambda: ("other", "machine"))
        stalled = theirs.begin("a")
    locks.unlock(stalled)
    ours.sweep()
    assert suffixes(cache) == [".partial"]
    os.utime(stalled.name, (0, 0))
    file = ours.begin("a")
    theirs.commit("a", stalled, "v")  # Its writer wakes up, and must not take the new one.
    assert ours.open("a") is None and suffixes(cache) == [".partial"]
    ours.abandon(file)
    assert suffixes(cache) == []


def test_an_entry_that_another_machine_evicts_is_read_on_from_the_server(site, cache, monkeypatch):
    write(site.folder / "a.tar", ALL)
    stream, read = loader.read(site.url("a.tar"), cache=cache, max_buffer_bytes=1), Entry.read
    assert ids(stream) == ALL

    def stale(entry, length, offset):
        if offset > 50_000:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(entry, length, offset)

    monkeypatch.setattr(Entry, "read", stale)
    site.reset()
    assert ids(stream) == ALL and site.stats()["bytes_sent"]
