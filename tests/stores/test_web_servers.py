"""Proxies in front of a server, and what other tools take from the environment."""

import base64
import ssl

import pytest
import trustme

import loader
from servers import answering, send, send_file
from support import encode, ids, until_error


def test_cloudflares_errors_pass():
    statuses = [520, 521, 522, 523, 524, 530]
    with answering(lambda h: send(h, b"1\n", statuses.pop() if statuses else 200)) as base:
        assert list(loader.read(f"{base}/a.jsonl")) == [1]


@pytest.mark.parametrize("refusals", [1, 100])
def test_a_new_signature_that_is_refused(refusals):
    signed = []

    def respond(handler):
        if "?" not in handler.path:
            signed.append(f"/cdn?n={len(signed)}")
            return send(handler, b"", 302, {"Location": signed[-1]})
        return send(handler, b"1\n", 403 if len(signed) <= refusals else 200)

    with answering(respond) as base:
        stream = loader.read(f"{base}/a.jsonl")
        if refusals == 1:
            assert list(stream) == [1]
        else:
            assert "403" in until_error(stream, loader.FetchError)[1].cause and len(signed) == 4


@pytest.mark.parametrize(("form", "status"), [("=-", 501), ("=-", 400), ("=", 501)])
def test_a_form_of_range_that_is_refused(form, status):
    data = encode("parquet", range(100), pad=9000, group=50)

    def respond(handler):
        if form in handler.headers.get("Range", ""):
            return send(handler, b"", status)
        return send_file(handler, data) if form == "=-" else send(handler, data)

    with answering(respond) as base:
        assert ids(loader.read(f"{base}/a.parquet", retries=0)) == list(range(100))


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"])
def test_a_bundle_of_authorities(aws, tmp_path, monkeypatch, variable):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    with answering(lambda handler: send(handler, b"1\n"), tls) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        assert list(loader.read("s3://bucket/a.jsonl")) == [1]
        if variable != "AWS_CA_BUNDLE":
            assert list(loader.read(f"{base}/a.jsonl")) == [1]


@pytest.fixture
def logins(tmp_path, monkeypatch):
    """Two servers that answer with the login that they get. `/…/to/URL` redirects."""

    def respond(handler):
        if "/to/" in handler.path:
            return send(handler, b"", 302, {"Location": handler.path.split("/to/")[1]})
        login = base64.b64decode(handler.headers.get("Authorization", " ").split(" ")[1])
        return send(handler, b"<%b>" % login)

    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password word\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with answering(respond) as base, answering(respond) as other:
        yield base, other


def test_netrc_logs_in_where_nothing_else_does(logins, tmp_path, caplog):
    def login(url, **options):
        return next(iter(loader.read(url, **options)))["text"]

    base, other = logins
    assert login(url := f"{base}/a.txt") == "<me:word>"
    assert login(url.replace("://", "://u:p@")) == "<u:p>"
    assert login(url, headers={"authorization": "Basic dTpw"}) == "<u:p>"
    assert login(url, anonymous=True) == login(f"{url}?X-Amz-Signature=1") == "<>"
    assert login(f"{base}/to/{other}/a.txt") == "<>"
    for text in ("default login me password word", "machine 127.0.0.1 hunter"):
        (tmp_path / "netrc").write_text(text)
        assert login(url) == "<>"
    assert "cannot use" in caplog.text and "hunter" not in caplog.text


def test_fetch_logs_in_only_under_its_folders(logins, monkeypatch):
    monkeypatch.setattr("loader.links.addresses.is_public", lambda text: text == "127.0.0.1")
    base, other = logins
    expected = {
        f"{base}/ours/a": b"<me:word>",
        f"{base}/theirs/a": b"<>",
        f"{base}/ours/to/{base}/theirs/a": b"<>",
        f"{base}/theirs/to/{base}/ours/a": b"<>",
        f"{base}/ours/to/{other}/a": b"<>",
    }
    rows = loader.from_items([{"url": url} for url in expected])
    assert {r["url"]: r["x"] for r in rows.fetch("url", "x", base=f"{base}/ours")} == expected
