"""Against a real MinIO, and small mocks for what it never does."""

import json
import os
import shutil
import socket
import subprocess
import time
import traceback
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import botocore.session
import numpy as np
import pytest
from botocore.config import Config

import loader
from conftest import missing_program
from loader.stores import Stores
from loader.stores.base import StoreOptions
from loader.stores.s3 import _Object
from servers import answering, send, send_file
from support import COMPRESS, consume, encode, ids, on_ranks, resumed, saved, until_error

KEY, SECRET, REGION = "test-key", "test-secret-" + "value", "eu-west-2"
INSTALLED = Path(__file__).resolve().parents[2] / ".venv-minio/bin"
pytestmark = pytest.mark.usefixtures("aws")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    program = shutil.which("minio", path=INSTALLED) or shutil.which("minio")
    if not program:
        missing_program("MinIO is not installed (conda-forge: minio-server)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    home = tmp_path_factory.mktemp("minio")
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "MINIO_UPDATE": "off"}
    env |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_SITE_REGION": REGION}
    env |= {"MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    command = [program, "server", "--quiet", "--address", address, home / "data"]
    with subprocess.Popen(command, env=env) as process:
        try:
            while True:
                assert process.poll() is None
                try:
                    urllib.request.urlopen(f"http://{address}/minio/health/cluster").close()
                    break
                except urllib.error.HTTPError as not_yet:
                    not_yet.close()
                except OSError:
                    pass
                time.sleep(0.05)
            client = botocore.session.get_session().create_client(
                "s3",
                REGION,
                endpoint_url=f"http://{address}",
                aws_access_key_id=KEY,
                aws_secret_access_key=SECRET,
                config=Config(signature_version="s3v4"),
            )
            with closing(client):
                for bucket in ("data", "public"):
                    client.create_bucket(Bucket=bucket)
                yield client
        finally:
            process.kill()


@pytest.fixture
def put(minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.meta.endpoint_url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_REGION", REGION)
    return lambda key, data, bucket="data", **more: minio.put_object(
        Bucket=bucket, Key=key, Body=data, **more
    )


def test_over_a_thousand_keys(put):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: put(f"many/{n:04} +.jsonl", b"%d\n" % n), range(1050)))
    assert list(loader.read("s3://data/many/*.jsonl")) == list(range(1050))


@pytest.mark.filterwarnings("ignore:fetch.name. skips")
def test_fetch_takes_each_name_as_a_key(put):
    files = {"a b+%20.wav": b"1", "*[x]{1,2}.wav": b"2", "q?a#b.wav": b"3", "é/empty": b""}
    for name, data in files.items():
        put(f"clips/{name}", data)
    put("outside", b"4")
    rows = loader.from_items(
        [{"name": n} for n in (*files, "gone", "../outside", "s3://data/outside")]
    )
    stream = rows.fetch("name", "data", base="s3://data/clips", on_error="skip")
    assert {row["name"]: row["data"] for row in stream} == files
    assert stream.stats()["skipped_by_cause"]["not allowed"] == 2


def test_names_folders_globs_and_braces(put):
    for number, key in enumerate(["a.jsonl", "b.jsonl", "deep/c.jsonl"]):
        put(f"tree/{key}", b"%d" % number)
    for key in ("tree/_SUCCESS", "tree/README.md", "tree/empty/", "tree-2/x.jsonl"):
        put(key, b"")
    for pattern, expected in {
        "tree": [0, 1, 2],
        "tree/": [0, 1, 2],
        "tree/*": [0, 1],
        "tree/**/*.jsonl": [0, 1, 2],
        "tree/*/?.jsonl": [2],
        "tree/{b,a}.jsonl": [1, 0],
    }.items():
        assert list(loader.read(f"s3://data/{pattern}")) == expected, pattern
    assert "s3://data/tree/*.tar" in str(
        until_error(loader.read("s3://data/tree/*.tar"), loader.FetchError)[1]
    )


def test_awkward_keys(put):
    names = sorted(["a b", "a+b", "100%", "%20", "café", "a=b&c", "a#b", "what?", "[1]", "~'"])
    for name in names:
        put(f"odd/{name}.jsonl", json.dumps(name).encode())
    assert sorted(loader.read("s3://data/odd/*.jsonl")) == names
    assert [next(iter(loader.read(f"s3://data/odd/{name}.jsonl"))) for name in names] == names


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_resume_cache_and_a_replaced_object(put, kind, tmp_path):
    put(f"big.{kind}", encode(kind, range(300), pad=20_000, group=50))
    stream = loader.read(f"s3://data/big.{kind}")
    first = consume(stream, 200)
    state = saved(stream)
    assert ids([*first, *resumed(stream, state)]) == list(range(300))
    cached = loader.read(f"s3://data/big.{kind}", cache=tmp_path / "cache")
    assert ids(cached) == ids(cached) == list(range(300))
    put(f"big.{kind}", encode(kind, range(1, 301), pad=20_000, group=50))
    assert until_error(resumed(stream, state), loader.StateError)[0] == []
    assert ids(cached) == list(range(1, 301))


def test_stored_gzip_an_empty_object_and_a_presigned_url(put, minio):
    put("stored a+b.jsonl.gz", COMPRESS["gz"](b"1\n2\n"), ContentEncoding="gzip")
    put("empty.jsonl", b"")
    signed = minio.generate_presigned_url(
        "get_object", {"Bucket": "data", "Key": "stored a+b.jsonl.gz"}
    )
    urls = ["s3://data/stored a+b.jsonl.gz", "s3://data/empty.jsonl", signed]
    assert list(loader.read(urls)) == [1, 2, 1, 2]


def test_a_wrong_secret_and_other_refusals(put, monkeypatch):
    put("a.jsonl", b"1")

    def cause(url):
        _, error = until_error(loader.read(url), loader.FetchError)
        assert error.shard == url and SECRET not in repr(traceback.format_exception(error))
        return error.cause

    assert "NoSuchKey" in cause("s3://data/none.tar")
    assert "bucket does not exist" in cause("s3://absent/*.tar")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "x")
    assert "secret key is wrong" in cause("s3://data/a.jsonl")
    assert "secret key is wrong" in cause("s3://data/*.jsonl")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "cannot get AWS credentials" in cause("s3://data/a.jsonl")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "set up AWS credentials" in cause("s3://data/a.jsonl")


def test_a_public_bucket_needs_no_credentials(put, minio, monkeypatch):
    put("a.jsonl", b"1", "public")
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    rule["Resource"] = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    minio.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert list(loader.read("s3://public/*.jsonl", anonymous=True)) == [1]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert list(loader.read("s3://public")) == [1]


def test_a_profile_with_its_endpoint_and_the_wrong_region(put, minio, monkeypatch, tmp_path):
    put("a.jsonl", b"1")
    for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_PROFILE", "mine")
    (tmp_path / "config").write_text(
        f"[profile mine]\nregion = ap-south-1\nendpoint_url = {minio.meta.endpoint_url}\n"
        f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    assert list(loader.read(["s3://data/a.jsonl", "s3://data/a.json*"] * 2)) == [1] * 4


def test_a_301_with_no_location_and_a_garbled_listing(monkeypatch):
    listings = [
        b"<ListBucketResult><Contents><Key>a.jsonl</Key></Contents></ListBucketResult>",
        b"<Li",
    ]

    def respond(handler):
        if "/us-west-2/" not in handler.headers["Authorization"]:
            body = b"<Error><Code>PermanentRedirect</Code></Error>"
            return send(handler, body, 301, {"x-amz-bucket-region": "us-west-2"})
        return send_file(handler, listings.pop() if "list-type" in handler.path else b"1")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with answering(respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", base)
        assert list(loader.read("s3://bucket/*.jsonl")) == [1]


@pytest.mark.parametrize("source", ["process", "file"])
def test_credentials_that_expire_in_the_middle_of_a_shard(monkeypatch, tmp_path, source):
    data, served = encode("tar", range(100), pad=50_000), []

    def issue(key):
        if source == "file":
            text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = s\n"
            return (tmp_path / "credentials").write_text(text)
        soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
        issued = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": soon}
        (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/issued\n")
        return (tmp_path / "issued").write_text(json.dumps(issued))

    def respond(handler):
        key = handler.headers["Authorization"].split("Credential=")[1].split("/")[0]
        if served and key == "OLD":
            return send(handler, b"<Error><Code>ExpiredToken</Code></Error>", 400)
        if not served:
            issue("NEW")
        served.append((key, handler.headers["Range"]))
        return send_file(handler, data)

    issue("OLD")
    with answering(respond) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        assert ids(loader.read("s3://bucket/a.tar", max_buffer_bytes=1)) == list(range(100))
    assert served[0] == ("OLD", "bytes=0-1048575") and served[1][0] == "NEW"
    assert served[1][1].startswith("bytes=1048576-")


async def test_the_addresses_of_aws_itself(monkeypatch):
    """Only the URLs are worked out. No request is made."""
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-north-1")
    async with Stores(StoreOptions.of(anonymous=True)) as stores:
        urls = [await _Object(stores["s3"], b, "a b+", {}).url() for b in ("plain", "with.dot")]
    assert list(map(str, urls)) == [
        "https://plain.s3.eu-north-1.amazonaws.com/a%20b%2B",
        "https://s3.eu-north-1.amazonaws.com/with.dot/a%20b%2B",
    ]


def test_the_config_for_s3_images_and_a_folder_of_pictures(put, minio, tmp_path):
    minio.create_bucket(Bucket="your-bucket")
    samples = [{"png": np.full((4, 4, 3), n, np.uint8), "cls": n} for n in range(70)]
    for path in map(Path, loader.write(samples, tmp_path / "%d.tar", max_count=35)):
        put(f"images/{path.name}", path.read_bytes(), "your-bucket")
    batches = list(loader.from_config(INSTALLED.parent.parent / "configs/s3-images.toml"))
    assert sorted(n for _, labels in batches for n in labels) == list(range(70))
    assert all((images[:, 0, 0, 0] == labels).all() for images, labels in batches)

    for name, sample in zip(["cat/a b.png", "dog/a.png"], loader.read(tmp_path), strict=False):
        put(f"pets/{name}", sample["png"])
    put("pets/metadata.csv", b"file_name,age\ncat/a b.png,3\ndog/a.png,4\n")
    pets = loader.read("s3://data/pets/").decode()
    assert [(r["label"], r["age"], r["image"][0, 0, 0]) for r in pets] == [(0, 3, 0), (1, 4, 1)]


def test_a_listing_tells_the_sizes_that_balance_the_shares(put):
    for name, length in zip("abcd", [10, 10, 10, 40], strict=True):
        put(f"uneven/{name}.jsonl", encode("jsonl", range(length)))
    assert [len(list(rank)) for rank in on_ranks(loader.read("s3://data/uneven/"), 2)] == [40, 30]
