"""The sources of one iteration share a budget, threads and connections."""

import os
import threading

import pytest

import loader
from servers import answering, send_file
from support import all_ids, consume, ids, until_error, write_shards


def open_files():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("kind", ["tar", "jsonl.gz", "parquet"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_very_many_open_shards_hold_few_files_and_threads(tmp_path, nginx_url, kind, is_remote):
    [path] = write_shards(tmp_path, kind, [600], pad=4000, group=10)
    source = loader.read([f"{nginx_url}/{path.name}" if is_remote else path] * 10)
    files, threads = open_files(), threading.active_count()
    records = iter(loader.mix([source.shuffle(buffer_size=2)] * 30))
    assert len(consume(records, 900)) == 900
    assert open_files() - files < 100 and threading.active_count() - threads < 20


@pytest.mark.parametrize("mode", [None, "ok", "reset-once", "chunked", "norange"])
@pytest.mark.parametrize("kind", ["tar", "csv.gz", "parquet"])
def test_short_reads_give_every_record(site, crowded, kind, mode):
    paths = write_shards(site.folder, kind, [40, 0, 25], pad=100)
    source = loader.read([site.url(p.name, mode) if mode else p for p in paths], cycle_length=3)
    assert sorted(ids(loader.mix([source] * 2, stop="all"))) == sorted(all_ids([40, 0, 25]) * 2)


def test_a_failure_in_a_short_read_is_told(site, crowded):
    [path] = write_shards(site.folder, "tar", [9])
    mixed = loader.mix([loader.read(path), loader.read(site.url("missing.tar"))], stop="all")
    assert "404" in until_error(mixed, loader.FetchError)[1].cause


def test_sources_with_other_headers_keep_their_own():
    seen = {}

    def respond(handler):
        seen[handler.path] = handler.headers["X-Key"]
        send_file(handler, b"1\n")

    with answering(respond) as base:
        sources = [loader.read(f"{base}/{key}.jsonl", headers={"X-Key": key}) for key in "ab"]
        assert list(loader.mix(sources, stop="all")) == [1, 1]
    assert seen == {"/a.jsonl": "a", "/b.jsonl": "b"}


def test_the_sources_of_a_mix_list_a_repository_once_and_at_one_commit(hub):
    hub.push("org/data", {f"{n}.jsonl": f"{n}\n" for n in range(4)})
    sources = [loader.read(f"hf://datasets/org/data/{n}*.jsonl") for n in range(4)]
    assert sorted(loader.mix(sources, stop="all")) == [0, 1, 2, 3]
    asked = [path for _, path, _ in hub.requests]
    assert [sum(f"/{kind}/" in path for path in asked) for kind in ("revision", "tree")] == [1, 1]
