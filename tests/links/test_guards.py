"""Names from the data reach only what is allowed. Every server here is our own, on loopback."""

import socket

import pytest

import linkserver
import loader
from loader.links import addresses
from loader.links.addresses import is_public

KEY = {"X-Key": "secret"}


def fetched(*names, **options):
    rows = loader.from_items([{"url": name} for name in names])
    return [row["data"] for row in rows.fetch("url", "data", retries=0, **options)]


def refusal(name, **options):
    with pytest.raises(loader.FetchError) as caught:
        fetched(name, **options)
    return str(caught.value)


@pytest.fixture
def private():
    with linkserver.serve() as server:
        yield server


@pytest.fixture
def dns(monkeypatch):
    """Each name has a list of answers, of which the last stays. All others are unknown."""
    real, answers = socket.getaddrinfo, {}

    def look_up(host, port, *rest):
        if host in answers:
            host = answers[host].pop(0) if len(answers[host]) > 1 else answers[host][0]
        return real(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


@pytest.fixture
def stranger(monkeypatch, dns):
    """A server on another loopback address, which passes for a public one."""
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.2")
    dns["pictures.test"] = ["127.0.0.2"]
    with linkserver.serve("127.0.0.2") as server:
        server.url = f"http://pictures.test:{server.port}"
        yield server


def test_which_addresses_are_public():
    inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1"
    inner += " :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::10.0.0.1"
    wrapped = "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::"
    assert not any(map(is_public, f"{inner} {wrapped}".split()))
    assert all(map(is_public, ["1.2.3.4", "2a00::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"]))


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "inner.test", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
)
def test_this_machine_is_refused_by_any_name(private, dns, host):
    dns["inner.test"] = ["127.0.0.1"]
    assert "not " in refusal(f"http://{host}:{private.port}/a")
    assert not private.requests


def test_a_name_whose_address_changes_is_judged_as_it_is_connected_to(private, stranger, dns):
    dns["turncoat.test"] = ["127.0.0.2", "127.0.0.1"]
    assert fetched(f"http://turncoat.test:{stranger.port}/a") == [b"/a"]
    assert "not public" in refusal(f"http://turncoat.test:{private.port}/a")
    assert not private.requests


def test_each_redirect_is_judged(private, stranger):
    inner = f"{private.url}/inner"
    assert "not public" in refusal(f"{stranger.url}/to?url={inner}")
    assert "not allowed" in refusal(f"{stranger.url}/to?url=file:///a")
    assert not private.requests
    assert "not public" in refusal(f"{private.url}/ok/to?url={inner}", allow=f"{private.url}/ok")
    assert [request.path for request in private.requests] == ["/ok/to"]


def test_headers_go_only_to_what_is_allowed(private, stranger):
    options = {"allow": [private.url, f"{stranger.url}/ours"], "headers": KEY}
    assert fetched(f"{private.url}/to?url={stranger.url}/a", **options) == [b"/a"]
    assert fetched(f"{stranger.url}/ours-too", **options) == [b"/ours-too"]
    assert ["X-Key" in request.headers for request in private.requests] == [True]
    assert ["X-Key" in request.headers for request in stranger.requests] == [False, False]


@pytest.mark.parametrize(
    "path", ["/data2/a", "/data/../a", "/data/%2e%2e/a", "/data/..%2fa", "/data/..;/a", "/a?/data/"]
)
def test_an_allowed_folder_cannot_be_left(private, path):
    assert "not allowed" in refusal(private.url + path, allow=f"{private.url}/data")
    assert not private.requests


def test_a_relative_name_is_text_under_its_base(private):
    names = ["a b#c?d.wav", "100%25/x", "{1..2}*", "pipe:ls", "x/../é"]
    found = fetched(*names, base=f"{private.url}/data?sig=1")
    assert found == [f"/data/{name}".encode() for name in [*names[:-1], "é"]]
    assert {request.query_string for request in private.requests} == {"sig=1"}
    for name in ("../a", "%2e%2e/a", "a/../../a", "..\\a", f"//127.0.0.1:{private.port}/a"):
        assert "not allowed" in refusal(name, base=f"{private.url}/data")
    assert len(private.requests) == len(names)


def test_local_files_stay_under_their_folders(tmp_path):
    (base := tmp_path / "base").mkdir()
    (outside := tmp_path / "base2").mkdir()
    (outside / "key").write_text("key")
    (base / "link").symlink_to(outside)
    (tmp_path / "alias").symlink_to(base)
    for name in ("pipe:touch ran", "*", "~"):
        (base / name).write_text(name)
        assert fetched(name, base=tmp_path / "alias") == [name.encode()]
    assert fetched(str(base / "*"), base=base) == [b"*"]
    for name in ("../base2/key", "link/key", str(outside / "key"), (outside / "key").as_uri()):
        assert "not allowed" in refusal(name, base=base)
    assert "needs base=" in refusal("key")
    assert "not allowed" in refusal(str(outside / "key"))
    assert fetched("link/key", str(outside / "key"), base=base, allow=[outside]) == [b"key"] * 2


def test_stores_with_credentials_must_be_allowed(hub):
    for name in ("s3://bucket/key", "hf://datasets/a/b/c", "ftp://files.test/a"):
        assert "not allowed" in refusal(name, allow=["s3://bucket/other", "hf://datasets/a/other"])
    assert not hub.requests


def test_behind_a_proxy_the_name_is_checked_first(private, stranger, dns, monkeypatch):
    monkeypatch.setenv("http_proxy", private.url)
    monkeypatch.setenv("no_proxy", "")
    dns["inner.test"] = ["127.0.0.1"]
    assert "not public" in refusal(f"http://inner.test:{private.port}/a")
    assert not private.requests
    assert fetched(f"{stranger.url}/a") == [b"/a"]
    assert (len(private.requests), len(stranger.requests)) == (1, 0)


def test_a_stranger_gets_few_connections_and_holds_up_no_other(private, stranger):
    slow = [f"{stranger.url}/slow/0.05/{n}" for n in range(48)]
    ours = [f"{private.url}/after/20/{n}" for n in range(20)]
    assert len(fetched(*slow, *ours, allow=private.url, concurrency=40)) == 68
    assert 1 < stranger.most_at_once["all"] <= 16


def test_no_secret_is_shown(private, dns):
    for url in (f"{private.url}/status/404", "http://unknown.test/a", "http://[bad/a", "s3://b/a"):
        name = url.replace("://", "://me:secret@") + "?sig=secret"
        assert "secret" not in refusal(name, allow=private.url, headers=KEY)
    assert "unknown host" in refusal("http://unknown.test/a")
