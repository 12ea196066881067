import os
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

import faultserver
import loader
from support import KINDS, consume, encode, ids, resumed, saved, until_error, write, write_shards

NAMES = ["a.tar", "a.jsonl.gz", "a.parquet"]


@contextmanager
def answering(respond, tls=None):
    """A server whose every GET is `respond(handler)`."""
    methods = {"do_GET": respond, "log_message": lambda *_: None}
    handler = type("Handler", (BaseHTTPRequestHandler,), methods)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def send(handler, body, length=None):
    handler.send_response(200)
    handler.send_header("Content-Length", str(length or len(body)))
    handler.end_headers()
    handler.wfile.write(body)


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
    with answering(lambda handler: send(handler, data[:cut], len(data))) as base:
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
    assert "max_buffer_bytes" in until_error(stream, loader.FetchError)[1].cause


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
