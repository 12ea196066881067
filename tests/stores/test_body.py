"""Long ranges, whose bytes go past aiohttp, on both kinds of loop and with or without TLS."""

import asyncio
import random
import ssl
import time
from contextlib import aclosing

import pytest
import trustme

from loader.errors import FetchError
from loader.stats.tally import Tally
from loader.stores import Stores, body
from loader.stores.base import StoreOptions
from loader.util.tasks import new_loop
from servers import answering, send_file

DATA = random.Random(0).randbytes(9_000_001)


@pytest.fixture(params=["http", "https"])
def tls(request, tmp_path, monkeypatch):
    if request.param == "http":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture(params=[new_loop, asyncio.new_event_loop], ids=["ours", "asyncio"])
def download(request):
    """Add the fragments of a file to a list, and return the count of retries."""

    async def read(url, fragments, *, pause=0, enough=None, retries=5, read_timeout=30):
        options = StoreOptions.of(read_timeout, retries)
        async with Stores(options, tally := Tally()) as stores:
            file = stores["http"].file(stores["http"].address(url), None)
            async with aclosing(file.read(0, len(DATA))) as source:
                async for fragment in source:
                    fragments.append(fragment)
                    if enough and sum(map(len, fragments)) > enough:
                        break
                    await asyncio.sleep(pause)
        return tally.counts.retries

    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda *arguments, **options: runner.run(read(*arguments, **options))


@pytest.fixture
def taken_over(monkeypatch):
    receivers, make = [], body._Receiver
    monkeypatch.setattr(body, "_Receiver", lambda *given: receivers.append(1) or make(*given))
    return receivers


class Dribble:
    """A handler's output, in pieces of random sizes. It calls `fault` after `good` bytes."""

    def __init__(self, output, good=None, fault=None):
        self._output, self._good, self._fault = output, good, fault
        self._random = random.Random(1)

    def __getattr__(self, name):
        return getattr(self._output, name)

    def write(self, data):
        is_body, at = not data.startswith(b"HTTP"), 0
        data, is_cut = (data[: self._good], len(data) > self._good) if self._good else (data, False)
        while at < len(data):
            size = self._random.choice([1, 700, 70_000, 1_500_000])
            at += self._output.write(data[at : at + size])
            time.sleep(0.001 * self._random.randrange(2))
        if is_body and is_cut:
            self._fault()


def serving(tls, ports=None, *, most=None, stays=True, **faults):
    def respond(handler):
        if ports is not None:
            ports.append(handler.client_address[1])
        handler.protocol_version, handler.close_connection = "HTTP/1.1", not stays
        output, handler.wfile = handler.wfile, Dribble(handler.wfile, **faults)
        send_file(handler, DATA, {} if stays else {"Connection": "close"}, most=most)
        handler.wfile = output

    return answering(respond, tls)


def hang_up():
    raise ConnectionError


@pytest.mark.parametrize("pause", [0, 0.01])
def test_every_byte_comes_and_the_connection_is_used_again(tls, download, taken_over, pause):
    fragments, ports = [], []
    with serving(tls, ports, most=3_000_001) as base:
        assert download(f"{base}/a", fragments, pause=pause, retries=0) == 0
    assert b"".join(fragments) == DATA
    assert set(map(type, fragments)) == {bytes}
    assert len(ports) == 3 > len(set(ports)) == 1 <= len(taken_over)


def test_a_server_that_hangs_up_after_each_answer_is_left_to_aiohttp(tls, download, taken_over):
    with serving(tls, stays=False) as base:
        download(f"{base}/a", fragments := [])
    assert b"".join(fragments) == DATA
    assert not taken_over


@pytest.mark.parametrize("download", [asyncio.new_event_loop], indirect=True)
def test_another_kind_of_loop_is_left_to_aiohttp(download, taken_over, monkeypatch):
    monkeypatch.setattr(asyncio, "SelectorEventLoop", type("Unlike", (), {}))
    with serving(None) as base:
        download(f"{base}/a", fragments := [])
    assert b"".join(fragments) == DATA
    assert not taken_over


def test_a_hang_up_after_a_whole_range_is_no_break(download, taken_over):
    def respond(handler):
        handler.protocol_version = "HTTP/1.1"
        handler.wfile = Dribble(handler.wfile)
        send_file(handler, DATA, most=3_000_001)

    with answering(respond) as base:
        assert download(f"{base}/a", fragments := [], pause=0.02, retries=0) == 0
    assert b"".join(fragments) == DATA
    assert taken_over


@pytest.mark.parametrize("fault", [hang_up, lambda: time.sleep(2)], ids=["cut", "stall"])
def test_a_range_that_breaks_off_goes_on_at_the_right_byte(tls, download, taken_over, fault):
    with serving(tls, good=3_333_333, fault=fault) as base:
        assert download(f"{base}/a", fragments := [], read_timeout=0.5) >= 2
    assert b"".join(fragments) == DATA
    assert taken_over


def test_the_bytes_before_a_cut_come_before_its_error(download, taken_over):
    fragments = []
    with (
        serving(None, good=3_333_333, fault=hang_up) as base,
        pytest.raises(FetchError, match=r"byte 3333333.*the connection broke"),
    ):
        download(f"{base}/a", fragments, pause=0.01, retries=0)
    assert b"".join(fragments) == DATA[:3_333_333]
    assert taken_over


def test_nothing_is_received_until_it_is_asked_for(download, monkeypatch):
    def updated(receiver, nbytes):
        turns.add(receiver.is_asked)
        update(receiver, nbytes)

    async def asked(receiver, seconds):
        receiver.is_asked = True
        try:
            return await read(receiver, seconds)
        finally:
            receiver.is_asked = False

    turns, update, read = set(), body._Receiver.buffer_updated, body._Receiver.read
    monkeypatch.setattr(body._Receiver, "buffer_updated", updated)
    monkeypatch.setattr(body._Receiver, "read", asked)
    with serving(None) as base:
        download(f"{base}/a", fragments := [], pause=0.01)
    assert b"".join(fragments) == DATA
    assert turns == {True}


def test_leaving_in_the_middle_logs_nothing(tls, download, taken_over, caplog):
    with serving(tls) as base:
        download(f"{base}/a", fragments := [], pause=0.01, enough=4_000_000)
    assert DATA.startswith(b"".join(fragments))
    assert taken_over
    assert not caplog.records
