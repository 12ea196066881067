import asyncio
import os
import socket
import ssl
import subprocess
import sys
import time
import traceback
import tracemalloc
from email.utils import formatdate

import pytest
import trustme

import faultserver
import loader
from conftest import Site
from loader.stores import client, clock, window
from servers import answering, send, send_file
from support import (
    COMPRESS,
    KINDS,
    consume,
    encode,
    ids,
    resumed,
    saved,
    until_error,
    write,
    write_shards,
)

NAMES = ["a.tar", "a.jsonl.gz", "a.parquet"]


@pytest.mark.parametrize("kind", [*KINDS, "jsonl.gz"])
def test_nginx_gives_what_the_disk_gives_and_resumes(tmp_path, nginx_url, kind):
    write_shards(tmp_path, kind, [200, 0, 300], pad=500, group=50)
    expected = ids(loader.read(tmp_path).shuffle(buffer_size=30))
    stream = loader.read(f"{nginx_url}/{{000..002}}.{kind}").shuffle(buffer_size=30)
    first = consume(stream, 333)
    assert ids([*first, *resumed(stream, saved(stream))]) == expected


def test_names_with_spaces_and_accents(tmp_path, nginx_url):
    write(tmp_path / "é +1.jsonl", [1])
    assert ids(loader.read([f"{nginx_url}/é +1.jsonl", f"{nginx_url}/%C3%A9%20%2B1.jsonl"])) == [
        1,
        1,
    ]


def test_a_signed_url_is_sent_byte_for_byte():
    target, seen = "/a%3Db/../x.jsonl?sig=a%2Fb%2B%7E&k=", []
    with answering(lambda h: (seen.append(h.path), send(h, b"1\n"))) as base:
        assert list(loader.read(base + target)) == [1]
    assert seen == [target]


def test_https_needs_a_trusted_certificate(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with answering(lambda handler: send(handler, b"1\n2\n"), tls) as base:
        assert (
            "certificate" in until_error(loader.read(f"{base}/a.jsonl"), loader.FetchError)[1].cause
        )
        code = f"import loader; print(list(loader.read('{base}/a.jsonl')))"
        env = {**os.environ, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"[1, 2]\n"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "mode",
    sorted(set(faultserver.MODES) - {"404", "403", "html", "changed"}),
)
def test_a_fault_that_passes_loses_nothing(site, mode, name):
    write(site.folder / name, range(500), pad=3000, group=200)
    assert ids(loader.read(site.url(name, mode), read_timeout=0.5)) == list(range(500))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("mode", "cause"),
    [("404", "HTTP 404"), ("403", "HTTP 403"), ("html", "HTML page"), ("changed", "changed")],
)
def test_a_fault_that_stays_is_an_error_after_the_good_records(site, mode, cause, name):
    write(site.folder / name, range(500), pad=3000, group=50)
    stream = loader.read([site.url(name), site.url(name, mode)])
    records, error = until_error(stream, loader.FetchError)
    assert ids(records) == [*range(500), *range(len(records) - 500)]
    assert error.shard == site.url(name, mode) and cause in error.cause


def test_a_server_that_always_breaks_off_gives_what_it_sent():
    data = encode("jsonl", range(100))
    cut = data.index(b'{"id": 60,') + 3
    with answering(
        lambda handler: send(handler, data[:cut], 200, {"Content-Length": len(data)})
    ) as base:
        records, error = until_error(loader.read(f"{base}/a.jsonl", retries=2), loader.FetchError)
    assert ids(records) == list(range(60))
    assert error.position == f"byte {cut}" and "connection broke" in error.cause


def test_a_lasting_503_is_named():
    with answering(lambda handler: handler.send_error(503)) as base:
        _, error = until_error(loader.read(f"{base}/a.tar", retries=2), loader.FetchError)
    assert error.cause == "HTTP 503 Service Unavailable (tried 3 times)"


def test_a_silent_server_and_a_closed_port():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.tar"
        stream = loader.read(url, read_timeout=0.1, retries=1)
        assert "timed out" in until_error(stream, loader.FetchError)[1].cause
    assert "cannot connect" in until_error(stream, loader.FetchError)[1].cause


def test_parquet_without_ranges_must_fit_the_budget(site):
    write(site.folder / "a.parquet", range(500), pad=1000)
    stream = loader.read(site.url("a.parquet", "norange"), max_buffer_bytes=100_000)
    assert "cache=" in until_error(stream, loader.FetchError)[1].cause


def test_secrets_stay_out_of_records_states_and_errors(site):
    write(site.folder / "a.tar", range(3))
    secret = "hunter" + "2"

    def signed(url):
        return url.replace("://", f"://user:{secret}@") + f"?token={secret}"

    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", handler.path)
        handler.end_headers()

    stream = loader.read(signed(site.url("a.tar")))
    assert {record["__url__"] for record in stream} == {site.url("a.tar")}
    shown = [saved(stream), stream, vars(stream)]
    with answering(redirect) as base:
        for url in (site.url("a.tar", "403"), site.url("a.tar", "503"), f"{base}/loop.tar"):
            _, error = until_error(loader.read(signed(url), retries=0), loader.FetchError)
            shown += [error, traceback.format_exception(error)]
    assert secret not in repr(shown)


@pytest.fixture
def eager(monkeypatch):
    """Use several connections at once, however fast the link."""
    init = window.Window.__init__

    def with_connections(self, **options):
        init(self, **options)
        self.connections = 8
        self.consumed(1 << 30)

    monkeypatch.setattr(window.Window, "__init__", with_connections)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mode", sorted(set(faultserver.MODES) - {"404", "403", "html"}))
def test_every_mode_with_several_ranges_at_once(site, eager, mode, name):
    write(site.folder / name, range(400), pad=20_000, group=150)
    stream = loader.read(site.url(name, mode), read_timeout=1, max_buffer_bytes=24 << 20)
    if mode == "changed":
        records, error = until_error(stream, loader.FetchError)
        assert ids(records) == list(range(len(records))) and "changed" in error.cause
    else:
        assert list(stream.remove_columns("__url__")) == list(
            loader.read(site.folder / name).remove_columns("__url__")
        )


def test_a_slow_link_is_read_through_several_ranges_and_each_byte_once(site):
    path = write(site.folder / "a.tar", range(300), pad=60_000)
    assert ids(loader.read(site.url("a.tar", "wan"))) == list(range(300))
    stats = site.stats()
    assert stats["peak_concurrent"] >= 4 and stats["bytes_sent"] == path.stat().st_size


@pytest.mark.parametrize("kind", ["tar", "jsonl.gz", "parquet"])
def test_a_small_shard_takes_one_request(site, kind):
    write_shards(site.folder, kind, [50] * 3)
    assert len(list(loader.read(site.url(f"{{000..002}}.{kind}")))) == 150
    assert site.stats()["requests"] == 3


@pytest.mark.parametrize("mode", ["ok", "wan"])
def test_a_few_records_fetch_little(site, mode):
    write(site.folder / "a.tar", range(700), pad=60_000)
    stream = loader.read([site.url("a.tar", mode)] * 9)

    def fetched():
        site.reset()
        assert len(list(stream.take(5))) == 5
        return site.stats()["bytes_sent"]

    # While a busy machine holds up the first shard, those that were opened ahead fill their queues.
    assert any(fetched() < 8 << 20 for _ in range(3))


async def test_memory_levels_off_behind_a_slow_consumer(site, eager):
    write(site.folder / "a.tar", range(150), pad=60_000)
    budget = 32 << 20
    stream = loader.read([site.url("a.tar")] * 200, cycle_length=2, max_buffer_bytes=budget)
    tracemalloc.start()
    try:
        async for sample in stream.take(1500):
            await asyncio.sleep(0.05 if sample["cls"] == b"20" else 0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 4 < peak < budget


def test_a_signed_url_that_expires_is_resolved_again(tmp_path):
    write(tmp_path / "a.tar", range(100), pad=60_000)
    with faultserver.serve(tmp_path, signed_ttl=0.5) as base:
        iterator = iter(loader.read(f"{base}/redirect/a.tar", max_buffer_bytes=1))
        first = next(iterator)
        time.sleep(0.6)
        assert ids([first, *iterator]) == list(range(100))
        assert Site(base, tmp_path).stats()["faults"] >= 1


def test_retry_after_is_honoured_with_few_requests(monkeypatch):
    monkeypatch.setenv(clock.SPEED, "1")
    times = []

    def respond(handler):
        times.append(time.monotonic())
        send(handler, b"1\n", *([429, {"Retry-After": "0.2"}] if len(times) <= 3 else []))

    with answering(respond) as base:
        assert list(loader.read(f"{base}/a.jsonl")) == [1]
    assert len(times) == 4 and times[3] - times[0] > 0.59


def test_the_ways_to_ask_for_a_pause():
    assert client.asked_pause({"RateLimit": '"resolvers";r=0;t=41', "Retry-After": "2"}) == 42
    assert client.asked_pause({"RateLimit": '"api";r=10;t=41', "Retry-After": "2"}) == 2
    assert 50 < client.asked_pause({"Retry-After": formatdate(time.time() + 60, usegmt=True)}) <= 60
    assert client.asked_pause({"Retry-After": "soon"}) == client.asked_pause({}) == 0
    with answering(lambda handler: send(handler, b"", 503, {"Retry-After": 86400})) as base:
        assert "86400 s" in until_error(loader.read(f"{base}/a.tar"), loader.FetchError)[1].cause


def test_a_third_shard_that_is_down_for_good():
    def respond(handler):
        send(handler, *([b"", 503] if "2" in handler.path else [b"1\n"]))

    with answering(respond) as base:
        records, error = until_error(loader.read(f"{base}/{{0..3}}.jsonl"), loader.FetchError)
    assert records == [1, 1] and error.shard == f"{base}/2.jsonl" and "503" in error.cause


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("quirk", ["weak", "short", "sizeless", "no suffix"])
def test_servers_with_odd_ranges(tmp_path, name, quirk):
    data = write(tmp_path / name, range(300), pad=9000, group=100).read_bytes()

    def respond(handler):
        if quirk == "no suffix" and "=-" in handler.headers.get("Range", ""):
            del handler.headers["Range"]
        options = {
            "weak": {"headers": {"ETag": 'W/"1"'}},
            "short": {"most": 300_000},
            "sizeless": {"size": "*", "most": 700_000} if name != "a.parquet" else {},
        }
        send_file(handler, data, **options.get(quirk, {}))

    with answering(respond) as base:
        stream = loader.read(f"{base}/{name}", max_buffer_bytes=1 << 20)
        first = consume(stream, 170)
        assert ids([*first, *resumed(stream, saved(stream))]) == list(range(300))


def test_credentials_do_not_follow_a_redirect_to_another_origin():
    seen = []

    def respond(handler):
        seen.append((handler.path, handler.headers["X-Key"], handler.headers["Authorization"]))
        target = {"/a.jsonl": "/moved", "/moved": f"{other}/signed?s=a%2Fb"}.get(handler.path)
        send(handler, *([b"", 302, {"Location": target}] if target else [b"1\n"]))

    headers = {"X-Key": "k", "Authorization": "Bearer t"}
    with answering(respond) as base, answering(respond) as other:
        assert list(loader.read(f"{base}/a.jsonl", headers=headers)) == [1]
        assert list(loader.read(f"{base}/a.jsonl".replace("://", "://user:word@"))) == [1]
    assert seen[:2] == [("/a.jsonl", "k", "Bearer t"), ("/moved", "k", "Bearer t")]
    assert seen[3][2].startswith("Basic ")
    assert seen[2] == seen[5] == ("/signed?s=a%2Fb", None, None)


@pytest.mark.parametrize("headers", [{"A": "x\r\nHost: y"}, {"A: secret": ""}, {"Range": "0-"}])
def test_a_header_stays_one_header(headers):
    with pytest.raises(ValueError, match="header") as caught:
        loader.read("http://127.0.0.1/a.tar", headers=headers)
    assert "secret" not in str(caught.value) and "Host" not in str(caught.value)


def test_a_proxy_from_the_environment(monkeypatch):
    with (
        answering(lambda handler: send(handler, f'"{handler.path}"'.encode())) as proxy,
        answering(lambda handler: send(handler, b'"direct"')) as base,
    ):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert list(loader.read(f"{base}/a.jsonl")) == [f"{base}/a.jsonl"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert list(loader.read(f"{base}/a.jsonl")) == ["direct"]


def test_a_file_stored_with_content_encoding_gzip_is_inflated_once():
    data, asked = COMPRESS["gz"](b"1\n2\n"), set()

    def respond(handler):
        asked.add(handler.headers["Accept-Encoding"])
        send_file(handler, data, {"Content-Encoding": "gzip"})

    with answering(respond) as base:
        assert list(loader.read(f"{base}/a.jsonl{{,.gz}}")) == [1, 2, 1, 2]
    assert asked == {"identity"}


def test_a_break_just_after_the_last_byte_is_no_changed_file():
    data = encode("jsonl", range(50))

    def respond(handler):
        if not handler.headers["Range"].startswith("bytes=0-"):
            return send_file(handler, data)
        span = f"Content-Range: bytes 0-{len(data) - 1}/{len(data)}"
        head = f'HTTP/1.1 206 OK\r\nETag: "1"\r\n{span}\r\nTransfer-Encoding: chunked\r\n\r\n'
        handler.wfile.write(head.encode() + b"%x\r\n" % len(data) + data + b"\r\n")

    with answering(respond) as url:
        assert ids(loader.read(f"{url}/a.jsonl")) == list(range(50))
