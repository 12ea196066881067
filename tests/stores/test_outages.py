"""Servers that go away, rate limits and renewed tokens, on a fast clock."""

import multiprocessing
import random
import socket

import pytest

import loader
from loader.stores import hub as hub_store
from servers import answering, send, send_file
from support import encode, ids, until_error, write

ALL = list(range(60))


@pytest.mark.parametrize("how", ["drop", 522])
def test_five_minutes_in_the_middle_of_a_shard(site, caplog, how):
    write(site.folder / "a.tar", ALL, pad=60_000)
    records = iter(loader.read(site.url("a.tar") + "?token=hunter", max_buffer_bytes=1))
    first = next(records)
    site.go_away(300, how)
    assert ids([first, *records]) == ALL
    assert "a.tar, byte " in caplog.text and "waiting" in caplog.text
    assert "answers again" in caplog.text and "hunter" not in caplog.text


def test_only_a_stream_that_has_read_waits_and_not_for_ever(site):
    write(site.folder / "a.jsonl", [1])
    stream, counted = (loader.read(site.url("a.jsonl"), retries=n) for n in (None, 2))
    assert ids(stream) == ids(counted) == [1]
    site.go_away(1e6, 503)
    assert "in over 10 minutes" in until_error(stream, loader.FetchError)[1].cause
    assert "(tried 3 times)" in until_error(counted, loader.FetchError)[1].cause
    new = loader.read(site.url("a.jsonl"))
    assert "(tried 8 times)" in until_error(new, loader.FetchError)[1].cause


def test_a_wrong_url_after_a_good_one_is_no_outage(site):
    write(site.folder / "a.jsonl", [1])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/a.jsonl"
        for url, end in {nowhere: "(tried 8 times)", site.url("a.jsonl", "403"): "dden"}.items():
            _, error = until_error(loader.read([site.url("a.jsonl"), url]), loader.FetchError)
            assert error.cause.endswith(end)


def test_the_workers_of_a_later_epoch_wait(tmp_path):
    failures = [0]

    def respond(handler):
        failures[0] -= 1
        return send(handler, b"", 503) if failures[0] >= 0 else send_file(handler, b"1\n")

    with answering(respond) as base:
        forked = loader.read(f"{base}/a.jsonl")
        for failures[0] in (0, 20):
            worker = multiprocessing.get_context("fork").Process(target=list, args=[forked])
            worker.start()
            worker.join()
            assert worker.exitcode == 0
        spawned = loader.read(f"{base}/a.jsonl").parallel(1)
        for failures[0] in (0, 20):
            assert list(spawned) == [1]


def test_fetch_waits_only_where_links_are_not_expected_to_die():
    requests = []

    def respond(handler):
        requests.append(handler.path)
        return send(handler, b"", 503) if 1 < len(requests) < 20 else send_file(handler, b"x")

    with answering(respond) as base:
        rows = loader.from_items([{"url": "a"}, {"url": "b"}])
        assert len(list(rows.fetch("url", "data", base=base, concurrency=1))) == 2
        requests.clear()
        with pytest.warns(UserWarning, match="tried 3 times"):
            list(rows.fetch("url", "data", base=base, concurrency=1, on_error="skip"))
        assert len(requests) == 4


def test_a_rate_limit_is_logged_and_spends_no_retry(hub, caplog):
    hub.push("me/x", {"a.jsonl": "1\n"})
    hub.throttled, hub.window_left, state = 9, 20, random.getstate()
    assert list(loader.read("hf://datasets/me/x", retries=0)) == [1]
    assert "429" in caplog.text and "waiting 21 s" in caplog.text and random.getstate() == state


def test_a_rate_limit_that_never_ends(hub, monkeypatch):
    monkeypatch.setenv("SHARDLOADER_TEST_CLOCK_SPEED", "100000")
    hub.push("me/x", {"a.jsonl": "1\n"})
    hub.throttled, hub.window_left = 1000, 299
    _, error = until_error(loader.read("hf://datasets/me/x"), loader.FetchError)
    assert "after 30 minutes" in error.cause


@pytest.mark.parametrize(
    ("late", "access"), [(0, "private"), (3, "private"), (3, "gated"), (100, "private")]
)
def test_a_token_that_is_renewed_during_a_pass(hub, monkeypatch, caplog, late, access):
    hub.push("me/x", {"a.tar": encode("tar", ALL, pad=60_000)}, access=access)
    monkeypatch.setattr(hub_store, "_saved_token", lambda: hub.token)
    records = iter(loader.read("hf://datasets/me/x", max_buffer_bytes=1))
    first = next(records)
    saved = iter([hub.token] * late)
    monkeypatch.setattr(hub_store, "_saved_token", lambda: next(saved, "renewed"))
    hub.token, hub.signature = "renewed", 1
    if late == 100:
        with pytest.raises(loader.FetchError, match=r"your token is valid.*tried 8 times"):
            list(records)
    else:
        assert ids([first, *records]) == ALL
    assert "renewed" not in caplog.text and "goodtoken" not in caplog.text


@pytest.mark.parametrize("method", ["interleave", "flat_map"])
def test_the_inner_streams_of_a_later_epoch_wait(site, method):
    write(site.folder / "a.jsonl", [1])
    stream = getattr(loader.from_items([site.url("a.jsonl")]), method)(loader.read)
    assert ids(stream) == [1]
    site.go_away(100, 503)
    assert ids(stream) == [1]


@pytest.mark.parametrize("how", ["drop", 503])
def test_the_target_of_a_redirect_is_waited_for_only_if_it_has_answered(site, how):
    def respond(handler):
        if handler.path == "/here.jsonl":
            return send_file(handler, encode("jsonl", [0]))
        return send(handler, b"", 302, {"Location": site.url("a.jsonl")})

    write(site.folder / "a.jsonl", [1])
    with answering(respond) as base:
        stream = loader.read([f"{base}/here.jsonl", f"{base}/there.jsonl"])
        site.go_away(1e6, how)
        assert until_error(stream, loader.FetchError)[1].cause.endswith("(tried 8 times)")
        site.go_away(0)
        assert ids(stream) == [0, 1]
        site.go_away(100, how)
        assert ids(stream) == [0, 1]
