"""Servers that refuse, shorten or mislabel ranges. None may end a file early in silence."""

import re
import threading
import time

import pytest

import loader
from loader.stores import ranges, window
from servers import answering, send, send_file
from support import consume, encode, flat, ids, on_ranks, resumed, saved, until_error

TAG = {"ETag": '"1"'}
QUIRKS = ["strict", "strict and mute", "strict and sizeless", "no open end", "no range at all"]
QUIRKS += ["short", "short and sizeless", "200 for a range", "200 with a false range"]


def quirky(quirk, data):
    def respond(handler):
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", handler.headers.get("Range", ""))):
            return send_file(handler, data)
        first, last = asked.groups()
        start = int(first) if first else len(data) - int(last)
        stop = int(last) + 1 if first and last else len(data)
        is_outside = not 0 <= start < stop <= len(data)
        if quirk.startswith("200") and data:
            start, stop = max(0, start), min(stop, len(data))
            span = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
            return send(handler, data if "false" in quirk else data[start:stop], 200, TAG | span)
        refuses = {"no open end": is_outside or not last, "no range at all": True}
        if refuses.get(quirk, is_outside and "strict" in quirk):
            told = {"Content-Range": f"bytes */{len(data)}"} if quirk == "strict" else {}
            return send(handler, b"", 416, told)
        most = 5000 if "short" in quirk else None
        return send_file(handler, data, size="*" if "sizeless" in quirk else None, most=most)

    return answering(respond)


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "_FIRST_RANGE", 20_000)


@pytest.mark.parametrize("quirk", QUIRKS)
class TestEveryRecordComes:
    @pytest.mark.parametrize("count", [4, 150])
    @pytest.mark.parametrize("kind", ["jsonl", "parquet"])
    def test_when_read_resumed_and_cached(self, tmp_path, quirk, kind, count):
        with quirky(quirk, encode(kind, range(count), pad=500, group=50)) as base:
            for cache in (None, tmp_path, tmp_path):
                stream = loader.read(f"{base}/a.{kind}", retries=0, cache=cache)
                assert ids(stream) == list(range(count))
                for stop in (count // 2, count):
                    first = consume(stream, stop)
                    assert ids([*first, *resumed(stream, saved(stream))]) == list(range(count))

    @pytest.mark.filterwarnings("ignore:.*by stride")
    @pytest.mark.parametrize("count", [4, 150])
    @pytest.mark.parametrize("kind", ["jsonl", "parquet"])
    def test_when_split(self, quirk, kind, count):
        with quirky(quirk, encode(kind, range(count), pad=count * 3, group=50)) as base:
            stream = loader.read(f"{base}/a.{kind}", retries=0).reshard(3)
            assert sorted(flat(map(ids, on_ranks(stream, 2)))) == list(range(count))

    def test_of_an_empty_file(self, tmp_path, quirk):
        with quirky(quirk, b"") as base:
            for cache in (None, tmp_path, tmp_path):
                assert list(loader.read(f"{base}/a.jsonl", retries=0, cache=cache)) == []
            assert list(loader.read(f"{base}/a.jsonl", retries=0).reshard()) == []


@pytest.mark.parametrize("quirk", ["strict", "strict and mute", "short"])
def test_a_file_that_has_shrunk_is_refused_on_resume(quirk):
    data = bytearray(encode("jsonl", range(50)))
    with quirky(quirk, data) as base:
        consume(stream := loader.read(f"{base}/a.jsonl"), 40)
        state = saved(stream)
        for size in (100, 0):
            del data[size:]
            assert until_error(resumed(stream, state), loader.StateError)[0] == []


def test_a_server_that_refuses_everything_is_an_error():
    with answering(lambda handler: send(handler, b"", 416)) as base:
        assert "HTTP 416" in until_error(loader.read(f"{base}/a.jsonl"), loader.FetchError)[1].cause


def test_a_range_with_no_body_is_not_an_empty_file():
    span = {"Content-Range": "bytes 0-99/*"}
    with answering(lambda handler: send(handler, b"", 206, span)) as base:
        _, error = until_error(loader.read(f"{base}/a.jsonl", retries=1), loader.FetchError)
    assert "ended early" in error.cause


def test_a_range_that_passes_for_the_whole_file():
    data = b"1\n" * 30_000

    def respond(handler):
        first, last = handler.headers.get("Range", "bytes=0-")[6:].split("-")
        send(handler, data[int(first) : int(last or len(data)) + 1])

    with answering(respond) as base:
        assert len(list(loader.read(f"{base}/a.jsonl"))) == 30_000


def test_a_server_that_ignores_one_range_of_several(monkeypatch):
    monkeypatch.setattr(window.Window, "ahead", lambda self, **_: 1 << 20)
    monkeypatch.setattr(ranges, "_SHORTEST_PARALLEL_RANGE", 1)
    data, has_ignored = encode("jsonl", range(150), pad=500), threading.Event()

    def respond(handler):
        if not handler.headers["Range"].startswith("bytes=0-"):
            send(handler, data, 200, TAG)
            return has_ignored.set()
        span = {"Content-Range": f"bytes 0-19999/{len(data)}", "Content-Length": 20_000}
        send(handler, data[:1000], 206, TAG | span)
        has_ignored.wait(5)
        time.sleep(0.05)
        handler.wfile.write(data[1000:20_000])

    with answering(respond) as base:
        assert ids(loader.read(f"{base}/a.jsonl", connections=2)) == list(range(150))


def test_a_head_of_no_length_does_not_empty_a_cached_file(tmp_path):
    def respond(handler):
        send_file(handler, b"" if handler.command == "HEAD" else b"1\n2\n")

    with answering(respond) as base:
        stream = loader.read(f"{base}/a.jsonl", cache=tmp_path)
        assert [*stream, *stream] == [1, 2, 1, 2]
