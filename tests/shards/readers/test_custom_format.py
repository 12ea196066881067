"""`read(..., format=fn)`, and the file that the function gets."""

import io
import itertools
import random
import threading
from contextlib import suppress

import h5py
import numpy as np
import pytest

import loader
from support import (
    assert_reads_and_resumes,
    consume,
    flat,
    on_ranks,
    resumed,
    saved,
    until_error,
)


def numbers(file):
    for line in io.TextIOWrapper(file):
        yield int(line)


def scans(file):
    with h5py.File(file) as data:
        for number in data["id"]:
            yield {"id": int(number), "name": file.name}


def write_numbers(folder, shards, each):
    for n in range(shards):
        lines = (f"{n * each + i}\n" for i in range(each))
        (folder / f"{n:03}.{['odd', 'csv', 'gz'][n % 3]}").write_text("".join(lines))
    return list(range(shards * each))


def write_scans(path, ids, padding=0):
    with h5py.File(path, "w") as data:
        data["padding"] = np.ones(padding, "uint8")
        data["id"] = list(ids)


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("loader")}


def test_it_resumes_shuffles_and_splits(tmp_path):
    expected = write_numbers(tmp_path, 3, 4)
    stream = loader.read(tmp_path, format=numbers)
    assert_reads_and_resumes(stream, expected)
    shuffled = list(stream.shuffle(buffer_size=3, seed=1))
    assert shuffled != expected == sorted(shuffled)
    assert_reads_and_resumes(stream.shuffle(buffer_size=3, seed=1), shuffled)
    assert sorted(flat(on_ranks(stream, 3))) == expected
    with pytest.warns(UserWarning, match="by stride"):
        assert sorted(flat(on_ranks(stream, 5))) == expected


def test_workers_and_configs(tmp_path, light_workers):
    (data := tmp_path / "data").mkdir()
    expected = write_numbers(data, 4, 3)
    (tmp_path / "a.toml").write_text(f"[read]\nurls = '{data}'\nformat = '{__name__}:numbers'")
    assert sorted(loader.from_config(tmp_path / "a.toml").parallel(2)) == expected


def test_a_resume_notices_changes(tmp_path):
    write_numbers(tmp_path, 1, 5)
    length = 5
    stream = loader.read(tmp_path, format=lambda file: range(length))
    consume(stream, 3)
    state, length = saved(stream), 2
    with pytest.raises(loader.StateError, match="not deterministic"):
        list(resumed(stream, state))
    with pytest.raises(loader.StateError, match="format changed"):
        list(resumed(loader.read(tmp_path, format=numbers), state))
    write_numbers(tmp_path, 1, 6)
    with pytest.raises(loader.StateError, match="file has changed"):
        list(resumed(stream, state))


@pytest.mark.parametrize("mode", ["ok", "503", "reset"])
def test_h5py_fetches_only_what_it_needs(site, mode):
    write_scans(site.folder / "a.h5", range(5), padding=8 << 20)
    stream = loader.read(url := site.url("a.h5", mode), format=scans)
    assert list(stream) == [{"id": n, "name": url} for n in range(5)]
    assert site.stats()["bytes_sent"] < 1 << 20
    assert "parse" in str(stream.stats()) and "fetch" in str(stream.stats())


def test_the_cache(site, tmp_path_factory):
    write_scans(site.folder / "a.h5", range(2), padding=1 << 20)
    cache = tmp_path_factory.mktemp("cache")
    stream = loader.read(site.url("a.h5"), format=scans, cache=cache, columns=["id"])
    assert list(stream) == [{"id": 0}, {"id": 1}]
    site.reset()
    assert list(stream) == [{"id": 0}, {"id": 1}] and site.stats()["bytes_sent"] == 0


@pytest.mark.parametrize("mode", ["ok", "norange", "chunked", "pipe"])
@pytest.mark.parametrize("size", [0, 1000, 128 << 10, 900_001])
def test_the_file_acts_as_any_other(site, mode, size):
    (site.folder / "a").write_bytes(data := random.Random(0).randbytes(size))

    def probe(file):
        rng = random.Random(1)
        for _ in range(20):
            file.seek(rng.randrange(size + 10))
            yield file.read(rng.choice([1, 5000, 300_000])), file.readline(), file.tell()
        yield file.seek(-min(size, 3), io.SEEK_END), file.read(), file.seek(0), file.read()

    url = f"pipe:cat {site.folder}/a" if mode == "pipe" else site.url("a", mode)
    assert list(loader.read(url, format=probe)) == list(probe(io.BytesIO(data)))


def test_reading_on_takes_few_requests_and_going_back_needs_ranges(site):
    (site.folder / "a").write_bytes(bytes(8 << 20))

    def twice(file):
        for _ in range(2):
            yield sum(map(len, iter(lambda: file.read(4096), b"")))
            file.seek(0)

    assert list(loader.read(site.url("a"), format=twice, connections=1)) == [8 << 20] * 2
    assert site.stats()["requests"] < 12
    assert list(loader.read(site.url("a"), format=twice, max_buffer_bytes=1 << 22)) == [8 << 20] * 2
    stream = loader.read(site.url("a", "norange"), format=twice, max_buffer_bytes=1 << 20)
    records, error = until_error(stream, loader.FetchError)
    assert records == [8 << 20] and "cache=DIR" in error.cause


def test_an_error_in_the_function_names_the_shard(tmp_path):
    (tmp_path / "a").write_text("1\n2\nthree\n")
    (tmp_path / "b").write_text("4\n")
    records, error = until_error(loader.read(tmp_path, format=numbers), loader.FormatError)
    assert (records, error.shard, error.position) == ([1, 2], str(tmp_path / "a"), "record 3")
    assert "numbers() raised ValueError" in error.cause and type(error.__cause__) is ValueError
    with pytest.warns(UserWarning, match="the rest of a damaged shard"):
        assert list(loader.read(tmp_path, format=numbers, on_error="skip")) == [1, 2, 4]
    with pytest.raises(loader.FormatError, match="must yield records, not return dict"):
        list(loader.read(tmp_path, format=lambda file: {"a": 1}, on_error="skip"))


def test_a_data_frame_is_not_taken_for_its_rows(tmp_path):
    (tmp_path / "a").write_text("x,y\n1,2\n")
    with pytest.raises(loader.FormatError, match="must yield records, not return DataFrame"):
        list(loader.read(tmp_path, format=pytest.importorskip("pandas").read_csv))


@pytest.mark.parametrize("is_swallowed", [False, True])
def test_a_fetch_error_stays_one(site, is_swallowed):
    write_scans(site.folder / "a.h5", range(5), padding=1 << 20)

    def reader(file):
        (site.folder / "a.h5").unlink()
        with suppress(*[Exception] * is_swallowed):
            yield from scans(file)
        yield "nothing"

    stream = loader.read(site.url("a.h5?sig=secret"), format=reader, on_error="skip")
    records, error = until_error(stream, loader.FetchError)
    assert not records and "404" in error.cause and "secret" not in str(error)


@pytest.mark.parametrize("use_async", [False, True])
def test_leaving_with_many_shards_open(site, use_async):
    before = our_threads()
    for n in range(24):
        write_scans(site.folder / f"{n}.h5", range(10), padding=100_000)
    urls = site.url("{0..23}.h5")
    stream = loader.read(
        urls, format=scans, cycle_length=20, num_parallel_calls=3, max_buffer_bytes=1
    )
    assert len(consume(stream, 30, use_async=use_async)) == 30
    assert our_threads() <= before


def test_leaving_while_the_function_waits_for_bytes(site):
    before, threads, is_reading = our_threads(), [], threading.Event()
    (site.folder / "a").write_bytes(b"a")
    (site.folder / "b").write_bytes(bytes(1 << 20))

    def reader(file):
        if file.name.endswith("a"):
            yield is_reading.wait(30)
            return
        try:
            threads.append(threading.get_ident())
            is_reading.set()
            yield file.read()
        finally:
            threads.append(threading.get_ident())

    stream = loader.read([site.url("a"), site.url("b", "stall")], format=reader)
    assert consume(stream, 1) == [True]
    assert threads == [threads[0]] * 2 and our_threads() <= before


@pytest.mark.parametrize(("size", "most"), [(1, 5000), (1 << 20, 40)])
def test_the_queue_is_bounded(tmp_path, size, most):
    write_numbers(tmp_path, 2, 1)
    made = itertools.count()

    def endless(file):
        while True:
            if file.name.endswith("csv"):  # the shard that is opened early, and never reached
                next(made)
            yield bytes(size)

    assert sum(1 for _ in loader.read(tmp_path, format=endless).take(5 * most)) == 5 * most
    assert next(made) < most


@pytest.mark.parametrize("use_async", [False, True])
def test_the_loop_may_wait_for_a_lock_that_the_function_holds_while_it_fetches(site, use_async):
    lock, is_held = threading.Lock(), threading.Event()
    is_wanted = threading.Event()

    def locking(file):
        yield 1
        with lock:
            is_held.set()
            assert is_wanted.wait(20)
            size = len(file.read())
        yield size

    def also_locking(record):
        assert is_held.wait(20)
        is_wanted.set()
        assert lock.acquire(timeout=20)
        lock.release()
        return record

    (site.folder / "a.bin").write_bytes(bytes(500_000))
    before = our_threads()
    stream = loader.read(site.url("a.bin", "503"), format=locking).map(also_locking)
    assert consume(stream, use_async=use_async) == [1, 500_000]
    assert stream.stats().retries == 2 and our_threads() <= before


async def test_h5py_may_be_used_on_the_loop(site):
    for n in range(3):
        write_scans(site.folder / f"{n}.h5", range(20 * n, 20 * n + 20), padding=300_000)
    found = []
    async for record in loader.read(site.url("{0..2}.h5"), format=scans, cycle_length=3):
        with h5py.File(site.folder / "0.h5") as data:
            found.append(record["id"] + int(data["id"][0]))
    assert sorted(found) == [*range(60)]
