"""What AWS does and MinIO does not, against small mocks."""

import json
import threading
from contextlib import closing
from urllib.parse import parse_qsl, unquote, urlsplit

import botocore.session
import pytest
from botocore import UNSIGNED
from botocore.config import Config

import loader
from loader.stores import aws as settings
from servers import answering, send, send_file
from support import until_error

pytestmark = pytest.mark.usefixtures("aws")


def error(handler, code, status=400):
    send(handler, b"<Error><Code>%b</Code></Error>" % code.encode(), status)


@pytest.mark.parametrize(
    "config",
    [
        "endpoint_url = https://store.test:9000\ns3 =\n addressing_style = virtual",
        "endpoint_url = http://127.0.0.1:9000\ns3 =\n addressing_style = virtual",
        "endpoint_url = https://store.test",
        "s3 =\n addressing_style = path",
        "s3 =\n use_accelerate_endpoint = true",
        "use_fips_endpoint = true\nuse_dualstack_endpoint = true",
    ],
)
def test_a_bucket_has_the_url_that_botocore_gives_it(tmp_path, config):
    """The client is stopped before it sends anything."""

    def stop(request, **_):
        raise KeyboardInterrupt(request.url)

    (tmp_path / "config").write_text(f"[default]\nregion = us-west-2\n{config}\n")
    session = botocore.session.get_session()
    with closing(session.create_client("s3", config=Config(signature_version=UNSIGNED))) as client:
        client.meta.events.register("before-send", stop)
        for bucket in ("plain", "with.dot")[
            : 1 if "accelerate" in config or "127" in config else 2
        ]:
            with pytest.raises(KeyboardInterrupt) as stopped:
                client.get_object(Bucket=bucket, Key="a")
            ours = settings.Account(True).bucket_url(bucket, "us-west-2")
            assert f"{ours}/a" == str(stopped.value)


def test_a_region_that_only_head_bucket_tells(monkeypatch):
    def respond(handler):
        if handler.command == "HEAD":
            return send(handler, b"", 400, {"x-amz-bucket-region": "af-south-1"})
        if "/af-south-1/" in handler.headers["Authorization"]:
            return send_file(handler, b"1")
        return error(handler, "IllegalLocationConstraintException")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with answering(respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        assert list(loader.read("s3://bucket/a.jsonl", retries=0)) == [1]


def test_credentials_are_kept_and_then_asked_for_until_they_come(monkeypatch, caplog):
    issued, valid = ["OLD", None, OSError("no answer"), *[None] * 10, "NEW"], ["OLD"]

    def get_credentials(_):
        if isinstance(key := issued.pop(0), OSError):
            raise key
        return key and botocore.credentials.Credentials(key, "secret")

    def respond(handler):
        signers.append(handler.headers["Authorization"])
        is_valid = f"={valid[0]}/" in signers[-1]
        return send_file(handler, b"1") if is_valid else error(handler, "ExpiredToken")

    signers = []
    monkeypatch.setattr(botocore.session.Session, "get_credentials", get_credentials)
    with answering(respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        stream = loader.read("s3://bucket/a.jsonl")
        assert list(stream) == list(stream) == [1] and len(issued) == 13
        valid[0] = "NEW"
        assert list(stream) == [1] and all(signers)
    assert "cannot get AWS credentials" in caplog.text


def test_a_key_that_was_replaced_or_revoked(monkeypatch, tmp_path):
    def save(key):
        text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = s\n"
        (tmp_path / "credentials").write_text(text)

    def respond(handler):
        is_valid = f"={valid}/" in handler.headers["Authorization"]
        return send_file(handler, b"1") if is_valid else error(handler, "InvalidAccessKeyId", 403)

    with answering(respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        stream = loader.read("s3://bucket/a.jsonl")
        for valid in ("OLD", "NEW"):
            save(valid)
            assert list(stream) == [1]
        valid = None
        assert "(tried 8 times)" in until_error(stream, loader.FetchError)[1].cause


class Bucket:
    """ListObjectsV2, where a folder counts as one of a page's 100 keys."""

    def __init__(self):
        self.keys, self.listed, self.meeting = [], [], {}

    def respond(self, handler):
        url = urlsplit(handler.path)
        if not (query := dict(parse_qsl(url.query, keep_blank_values=True))):
            return send_file(handler, json.dumps(unquote(url.path).removeprefix("/b/")).encode())
        self.listed.append(prefix := query["prefix"])
        if barrier := self.meeting.pop(prefix, None):
            barrier.wait(20)
        names = {key for key in self.keys if key.startswith(prefix)}
        if "delimiter" in query:
            names = {key[: key.find("/", len(prefix)) + 1 or None] for key in names}
        start = int(query.get("continuation-token", 0))
        body = "".join(
            f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            if name.endswith("/")
            else f"<Contents><Key>{name}</Key></Contents>"
            for name in sorted(names)[start : start + 100]
        )
        if start + 100 < len(names):
            body += "<IsTruncated>true</IsTruncated>"
            body += f"<NextContinuationToken>{start + 100}</NextContinuationToken>"
        return send(handler, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def first_of(self, pattern):
        return next(iter(loader.read(f"s3://b/{pattern}", retries=0)))


@pytest.fixture
def bucket(monkeypatch):
    with answering((bucket := Bucket()).respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        yield bucket


def test_a_glob_lists_only_what_it_may_match_and_side_by_side(bucket):
    wanted = [f"year=2024/{month}/part-0.jsonl" for month in "abc"]
    junk = ("year=2023/a/part-", "year=2024/a/logs/", "year=2024/b/other-")
    bucket.keys = [*wanted, *(f"{start}{n}.jsonl" for start in junk for n in range(500))]
    inner = [key.removesuffix("0.jsonl") for key in wanted]
    bucket.meeting = dict.fromkeys(inner, threading.Barrier(3))
    assert list(loader.read("s3://b/year=2024/*/part-*.jsonl", retries=0)) == wanted
    assert sorted(bucket.listed) == ["year=2024/", *inner]


def test_large_folders_are_listed_side_by_side(bucket):
    bucket.keys = [f"{top}/{f}/{n}.jsonl" for top in ("d", "d2") for f in "ab" for n in range(150)]
    bucket.meeting = dict.fromkeys(["d/a/", "d/b/"], threading.Barrier(2))
    assert bucket.first_of("d") == "d/a/0.jsonl"
    assert not bucket.meeting and not any(prefix.startswith("d2") for prefix in bucket.listed)


@pytest.mark.parametrize("pattern", ["d/", "d/**/*.jsonl", "d/*/a.jsonl"])
def test_many_small_folders_do_not_cost_a_request_each(bucket, pattern):
    bucket.keys = [f"d/{n}/a.jsonl" for n in range(300)]
    assert bucket.first_of(pattern) == "d/0/a.jsonl" and len(bucket.listed) <= 6
