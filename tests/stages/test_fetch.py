import asyncio
import errno
import gzip
import os
import socket
import zlib

import pytest

import linkserver
import loader
from loader.stages.parts import call_window
from loader.stores import local
from support import assert_reads_and_resumes, consume, resumed, saved, until_error

pytestmark = pytest.mark.filterwarnings("ignore:fetch.url. skips")


@pytest.fixture
def server():
    with linkserver.serve() as server:
        yield server


def fetching(server, paths, **options):
    rows = loader.from_items([{"id": n, "url": str(path)} for n, path in enumerate(paths)])
    return rows.fetch("url", "data", base=server.url, **options)


def ids(stream):
    return [row["id"] for row in stream]


def test_it_keeps_the_order_and_resumes(server):
    paths = ["slow/0.01/a", "b", "status/404", "size/0", "e"]
    bodies = {0: b"/slow/0.01/a", 1: b"/b", 3: b"", 4: b"/e"}
    expected = [{"id": n, "url": paths[n], "data": data} for n, data in bodies.items()]
    assert_reads_and_resumes(fetching(server, paths, on_error="skip"), expected)
    assert consume(fetching(server, paths, on_error="skip"), use_async=True) == expected


def test_a_slow_link_holds_up_no_other(server):
    """The first answer comes only once all the others have been asked for."""
    stream = fetching(server, ["after/300/a", *range(299)], concurrency=4)
    assert ids(stream) == list(range(300))
    assert server.most_at_once["all"] <= 4


def test_the_window_is_bounded_and_a_look_costs_little(server, monkeypatch):
    assert len(consume(fetching(server, range(5000), concurrency=2), 3)) == 3
    assert len(server.requests) < 100
    monkeypatch.setattr(call_window, "_WIDEST", 30)
    server.requests.clear()
    stream = fetching(server, ["after/100/a", *range(299)], concurrency=4, timeout=0.3)
    until_error(stream, loader.FetchError)
    assert len({request.path for request in server.requests}) == 30


@pytest.mark.parametrize("sent", ["size", "gzip"])
@pytest.mark.parametrize("sizes", [[300_000] * 60, [10] * 20 + [300_000] * 40])
async def test_bodies_stay_within_the_budget(server, read, monkeypatch, sizes, sent):
    peaks, hold = [], call_window.CallWindow._hold
    monkeypatch.setattr(
        call_window.CallWindow, "_hold", lambda w, *a: (hold(w, *a), peaks.append(w._held))
    )
    lines = "slow/0.1/a\n" + "".join(f"{sent}/{size}\n" for size in sizes)
    rows = read("a.txt", lines, max_buffer_bytes=2_000_000)
    lengths = []
    async for row in rows.fetch("text", "data", base=server.url, concurrency=16):
        lengths.append(len(row["data"]))
        await asyncio.sleep(0.001)
    assert lengths[1:] == sizes
    assert 600_000 < max(peaks) < 1_000_000 + 2 * 300_000 + 10_000


def test_dead_links_are_counted_by_cause(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        paths = ["a", "status/404", "status/404", "status/503", closed, "size/2001", "../b", ""]
        paths += ["endless/500/0", "endless/1/0.02", "gzip/2001", "page/a.jpg", "page/a", "gzip/9"]
        paths += [f"{server.url}/status/429?Retry-After=100"]
        options = {"allow": closed, "max_bytes": 2000, "timeout": 0.4}
        stream = fetching(server, paths, on_error="skip", **options)
        with pytest.warns(UserWarning, match="fetch.url. skips the record from item") as heard:
            bodies = [row["data"] for row in stream]
    assert bodies == [b"/a", b"<html>gone</html>", bytes(9)]
    once = ["HTTP 503", "HTTP 429", "cannot connect", "not allowed", "no name", "timed out"]
    causes = {"too large": 3, "HTTP 404": 2, **dict.fromkeys(once, 1)}
    causes["an HTML page in place of the file"] = 1
    assert stream.stats() == {"records": 3, "skipped": 12, "skipped_by_cause": causes}
    assert len(heard) == len(causes) and "  HTTP 404" in str(stream.stats())


def test_a_compressed_body_comes_whole_or_not_at_all(server):
    two = gzip.compress(b"a") + gzip.compress(b"b")
    bodies = [
        ("gzip", two),
        ("x-gzip", two),
        ("deflate", zlib.compress(b"ab")),
        ("identity", b"ab"),
    ]
    bodies += [("gzip", two[:-1]), ("gzip", b"not compressed"), ("br", b"ab")]
    paths = [f"encoded/{encoding}/{body.hex()}" for encoding, body in bodies]
    assert [row["data"] for row in fetching(server, paths, on_error="skip")] == [b"ab"] * 4


def test_running_out_of_files_is_not_taken_for_a_dead_link(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(local.LocalFile, "_open", refuse)
    with pytest.raises(RuntimeError, match="lower fetch's concurrency"):
        list(loader.from_items([{"url": "a"}]).fetch("url", "b", base=tmp_path, on_error="skip"))


def test_an_error_comes_in_its_turn_and_the_run_can_go_on(server, read):
    rows = read("a.csv", "id,url\n0,slow/0.02/a\n1,status/404\n2,c\n")
    got, error = until_error(stream := rows.fetch("url", "b", base=server.url), loader.FetchError)
    assert ids(got) == [0]
    assert all(part in str(error) for part in ("a.csv", "HTTP 404", "/status/404"))
    lenient = rows.fetch("url", "b", base=server.url, on_error="skip")
    assert ids(resumed(lenient, saved(stream))) == [2]


@pytest.mark.parametrize(
    ("record", "kind", "cause"),
    [({"link": "a"}, ValueError, "'link'"), ({"url": 3}, TypeError, "int"), (3, TypeError, "int")],
)
def test_a_mistake_in_the_pipeline_is_not_skipped(record, kind, cause):
    with pytest.raises(kind, match=cause):
        list(loader.from_items([record]).fetch("url", "data", on_error="skip"))


def test_a_resume_after_links_have_died_and_come_back(server):
    stream = fetching(server, range(12), on_error="skip")
    server.dead = {"/1", "/8"}
    assert ids(consume(stream, 4)) == [0, 2, 3, 4]
    state, shuffled = saved(stream), stream.shuffle(buffer_size=6, max_buffer_input_shards=1)
    consume(shuffled, 1)
    server.dead = set(map("/{}".format, range(0, 12, 3)))
    assert ids(resumed(stream, state)) == [5, 7, 8, 10, 11]
    server.dead = set(map("/{}".format, range(1, 12)))
    with pytest.raises(loader.StateError, match="now drops other records"):
        list(resumed(shuffled, saved(shuffled)))


@pytest.mark.parametrize("mode", ["reset", "503", "norange-reset", "redirect", "chunked"])
def test_it_rides_out_a_bad_network(site, mode):
    (site.folder / "a.bin").write_bytes(data := bytes(range(256)) * 3000)
    [row] = loader.from_items([{"url": "a.bin"}]).fetch(
        "url", "data", base=site.url("", mode), allow=site.base
    )
    assert row["data"] == data


def test_files_on_the_hub(hub):
    hub.push("me/clips", {"a/1.wav": b"one", "a/[2].wav": b"two"})
    rows = loader.from_items([{"path": "1.wav"}, {"path": "[2].wav"}])
    found = rows.fetch("path", "wav", base="hf://datasets/me/clips/a")
    assert [row["wav"] for row in found] == [b"one", b"two"]


def test_workers_and_partitions_count_their_dead_links(server, light_workers):
    paths = [f"status/{404 if n % 5 == 0 else 200}" for n in range(40)]
    stream = fetching(server, paths, on_error="skip", connections_per_host=2)
    for each in (stream.parallel(2), stream.distribute(0, 1, partitions=4)):
        assert sorted(ids(each)) == [n for n in range(40) if n % 5]
        assert each.stats()["skipped_by_cause"] == {"HTTP 404": 8}
