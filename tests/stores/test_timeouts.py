"""`read_timeout` measures the source's silence, not the time in which the loop is blocked."""

import asyncio
import socket
import ssl
import threading
import time

import aiohttp.connector
import pytest
import trustme

import loader
from loader.runtime.loop_thread import new_loop
from servers import answering, send
from support import encode, ids, until_error

SECONDS = 0.3
LOOPS = pytest.mark.parametrize("loop", [asyncio.new_event_loop, new_loop], ids=["asyncio", "uv"])
OPTIONS = {"read_timeout": SECONDS, "retries": 0}


def beside(blocking, stream, loop):
    """The records, while another task calls `blocking(turn)` at each turn of the loop."""

    async def block():
        for turn in range(1 << 30):
            blocking(turn)
            await asyncio.sleep(0)

    async def collect():
        blocker = asyncio.create_task(block())
        try:
            return [record async for record in stream]
        finally:
            blocker.cancel()

    with asyncio.Runner(loop_factory=loop) as runner:
        return runner.run(collect())


@LOOPS
@pytest.mark.parametrize("command", ["sleep 0.1; echo 2", "echo 2; exec sleep 0.1 >&-"])
def test_a_command_that_goes_on_meanwhile(loop, command):
    stream = loader.read(f"pipe:{command}", format="jsonl", **OPTIONS)
    began = time.monotonic()

    def blocking(turn):
        if 0.05 < time.monotonic() - began < 2 * SECONDS:
            time.sleep(2 * SECONDS)

    assert beside(blocking, stream, loop) == [2]


@pytest.mark.parametrize("late", ["head", "body"])
def test_a_server_that_answers_during_a_slow_function(late):
    is_asked, is_blocked = threading.Event(), threading.Event()

    def respond(handler):
        if handler.path == "/1.jsonl":
            is_asked.wait(5)
            return send(handler, b"1\n")
        if late == "body":
            send(handler, b"", 200, {"Content-Length": 2})
        is_asked.set()
        is_blocked.wait(5)
        return handler.wfile.write(b"2\n") if late == "body" else send(handler, b"2\n")

    def slow(record):
        is_blocked.set()
        time.sleep(2 * SECONDS * (record == 1))
        return record

    with answering(respond) as base:
        assert list(loader.read(f"{base}/{{1,2}}.jsonl", **OPTIONS).map(slow)) == [1, 2]


@LOOPS
def test_connecting_while_every_turn_of_the_loop_outlasts_the_timeout(monkeypatch, loop):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trusting := ssl.create_default_context())
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    monkeypatch.setattr(asyncio.constants, "SSL_HANDSHAKE_TIMEOUT", 0.01)
    with answering(lambda handler: send(handler, b"1\n"), tls) as base:
        stream = loader.read(f"{base}/a.jsonl", read_timeout=0.02, retries=0)
        assert beside(lambda turn: time.sleep(0.03), stream, loop) == [1]


@LOOPS
def test_silence_times_out_on_a_busy_loop_too(loop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for url in (f"http://127.0.0.1:{silent.getsockname()[1]}/a.tar", "pipe:sleep 100"):
            stream = loader.read(url, read_timeout=0.05, retries=0)
            with pytest.raises(loader.FetchError, match=r"0\.05 s"):
                beside(lambda turn: time.sleep(0.005), stream, loop)


@pytest.mark.parametrize(
    ("url", "status"), [("{}/a.jsonl", 200), ("{}/a.jsonl", 404), ("hf://datasets/a/b", 200)]
)
def test_a_body_that_falls_silent_times_out(monkeypatch, url, status):
    def respond(handler):
        send(handler, encode("jsonl", range(90)), status, {"Content-Length": 99_999})
        handler.rfile.read(1)

    with answering(respond) as base:
        monkeypatch.setenv("HF_ENDPOINT", base)
        stream = loader.read(url.format(base), anonymous=True, **OPTIONS)
        records, error = until_error(stream, loader.FetchError)
    assert "timed out" in error.cause and ids(records) in ([], list(range(90)))
