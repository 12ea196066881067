import gc
import json
import os
import random
import urllib.request
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import fake_hub
import faultserver
import loader
import nginx
import torchrun
from loader.formats import FORMATS, arrow_views
from loader.formats.parquet import ParquetShard
from loader.plan import stage
from loader.shards import source
from loader.shards.readers import parquet_chunks, reading
from loader.stages.parts import pacing, shuffle_pool
from loader.stores import clock, ranges, window
from loader.workers import parcels, process
from run import OFFLINE

os.environ.update(OFFLINE)
CLOCK_SPEED = 1000


def pytest_collection_finish():
    gc.freeze()  # or every collection would go through all of torch and datasets


@dataclass
class Site:
    """A test's own folder on the fault server."""

    base: str
    folder: Path

    def url(self, name, mode="ok"):
        return f"{self.base}/{mode}/{self.folder.name}/{name}"

    def stats(self):
        with urllib.request.urlopen(f"{self.base}/_stats") as response:
            return json.load(response)

    def reset(self):
        urllib.request.urlopen(f"{self.base}/_reset").close()

    def go_away(self, seconds, how="drop"):
        urllib.request.urlopen(f"{self.base}/_outage?seconds={seconds}&how={how}").close()


@pytest.fixture(scope="session")
def fault_server(tmp_path_factory):
    with faultserver.serve(tmp_path_factory.getbasetemp(), clock_speed=CLOCK_SPEED) as base:
        yield base


@pytest.fixture
def site(fault_server, tmp_path):
    site = Site(fault_server, tmp_path)
    site.reset()
    yield site
    site.go_away(0)


def missing_program(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture
def nginx_url(tmp_path):
    if not nginx.PROGRAM:
        missing_program("nginx is not installed (Debian: nginx-light)")
    with nginx.serve(tmp_path) as url:
        yield url


@pytest.fixture
def read(tmp_path):
    def read(name, data, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return loader.read(tmp_path / name, **options)

    return read


@pytest.fixture
def public():
    folder = Path(__file__).resolve().parents[2] / "shared/public"
    if not folder.is_dir():
        pytest.skip("other people's test files are not beside this checkout, in ../shared/public")
    return folder


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A wait of ten minutes takes 0.6 s. The user's own logins and authorities stay out."""
    monkeypatch.setenv(clock.SPEED, str(CLOCK_SPEED))
    monkeypatch.setenv("NETRC", os.devnull)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def recut(monkeypatch):
    """A function that changes every size by which bytes and records are cut into chunks."""
    decode = ParquetShard.decode

    def recut(seed):
        rng = random.Random(seed)
        for parser in filter(None, (format.parser for format in FORMATS.values())):
            monkeypatch.setattr(parser, "slice_bytes", rng.choice([37, 211, 512, 1500, 1 << 20]))
        monkeypatch.setattr(pacing, "CHUNK_RECORDS", rng.choice([1, 3, 10, 1024]))
        monkeypatch.setattr(shuffle_pool, "CHUNK_RECORDS", rng.choice([1, 5, 1024]))
        monkeypatch.setattr(ranges, "_FIRST_RANGE", rng.choice([300, 1 << 20]))
        monkeypatch.setattr(ranges, "_SHORTEST_PARALLEL_RANGE", 1)
        ahead = rng.choice([0, 4000, 1 << 20])
        monkeypatch.setattr(window.Window, "ahead", lambda self, **_: ahead)
        block_bytes = rng.choice([40, 300, 1 << 20])
        monkeypatch.setattr(
            ParquetShard,
            "decode",
            lambda self, group, pieces, _: decode(self, group, pieces, block_bytes),
        )
        monkeypatch.setattr(window.Window, "request_bytes", rng.choice([0, 2000, 1 << 20]))
        monkeypatch.setattr(parquet_chunks, "_ENOUGH_ROWS", rng.choice([1, 7, 2048]))
        monkeypatch.setattr(arrow_views, "_LONG_JOIN", rng.choice([1, 1 << 20]))
        monkeypatch.setattr(arrow_views, "_LONG_VALUE", 1)

    return recut


@pytest.fixture
def crowded(monkeypatch):
    """Have the sources of even a small mix read in bursts of a few bytes, one at a time."""
    monkeypatch.setattr(source, "_MANY_SHARDS", 1)
    monkeypatch.setattr(reading, "_MOST_SHORT_READS", 1)
    monkeypatch.setattr(window, "_SHORTEST_READ", 700)
    monkeypatch.setattr(source, "DEFAULT_BUDGET", 1 << 20)
    monkeypatch.setattr(stage, "DEFAULT_BUDGET", 1)


@pytest.fixture
def light_workers(monkeypatch):
    """Run the workers of `parallel` as tasks, for tests that start hundreds. They still pickle."""
    monkeypatch.setattr(process, "run", lambda order, pool: parcels.parcels(order))
    uncaught = SimpleNamespace(catch_warnings=lambda record: nullcontext([]))
    monkeypatch.setattr(parcels, "warnings", uncaught)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """No credentials and no configuration, until a test sets some."""
    for name in list(os.environ):
        if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))


@pytest.fixture
def hub(monkeypatch):
    """An empty stand-in for the Hub, with nobody logged in."""
    with fake_hub.serve() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        yield hub


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The data that a test file's real ranks read."""
    return torchrun.write_data(tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def two(request, folder):
    """What the test file's `two_ranks` returns on each rank."""
    return torchrun.run(request.module.two_ranks, 2, folder)


@pytest.fixture(scope="module")
def three(request, two, folder):
    """What its `three_ranks` returns. That runs second, as it resumes what `two` has saved."""
    return torchrun.run(request.module.three_ranks, 3, folder)
