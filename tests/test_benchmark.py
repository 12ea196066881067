"""The benchmark's workloads on tiny data, and its check that all give the same records."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nginx
from benchmark import contestant, data, gap, pipelines, speed
from benchmark.harness import OURS, Bench, Entry
from peers import needs
from support import tar_bytes, write_shards


@pytest.fixture
def checked(monkeypatch, capsys):
    def checked(name, workload, paths, setting="0 workers", mode="check"):
        arguments = [mode, name, workload, setting, *map(str, paths)]
        monkeypatch.setattr(sys, "argv", ["contestant", *arguments])
        contestant.main()
        figures = json.loads(capsys.readouterr().out)
        return figures["count"], figures["total"]

    return checked


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # webdataset leaves its files open
def test_a_peer_agrees_until_one_byte_differs(checked, tmp_path):
    for name, label in (("a.tar", b"7"), ("b.tar", b"8")):
        (tmp_path / name).write_bytes(tar_bytes([("0.cls", b"1"), ("1.cls", label)]))
    ours = checked("shardloader", "tar", [tmp_path / "a.tar"])
    assert ours == checked("webdataset", "tar", [tmp_path / "a.tar"])
    assert ours != checked("webdataset", "tar", [tmp_path / "b.tar"])


def test_rows_and_batches_of_the_same_records_agree(checked, tmp_path):
    rows = checked("shardloader", "jsonl", write_shards(tmp_path, "jsonl", [300, 9]))
    shards = write_shards(tmp_path, "parquet", [300, 9])
    assert rows == checked("shardloader", "parquet batches", shards) and rows[0] == 309


@pytest.fixture
def tars(tmp_path):
    for shard in range(2):
        members = [(f"{shard}{n:03}.jpg", b"%d" % n) for n in range(300)]
        (tmp_path / f"photos-{shard}.tar").write_bytes(tar_bytes(members))
    return sorted(tmp_path.glob("*.tar"))


@pytest.fixture
def documents(tmp_path):
    paths = [tmp_path / f"{shard}.parquet" for shard in range(2)]
    for shard, path in enumerate(paths):
        pq.write_table(pa.table({"text": [f"one two {shard} {n}" for n in range(700)]}), path)
    return paths


def test_tar_batches_hold_the_rows_with_payloads_as_bytes(checked, tars):
    assert checked("shardloader", "tar batches", tars) == checked("shardloader", "tar", tars)
    first, *_ = pipelines.shardloader("tar batches", "defaults")(tars)
    assert [type(payload) for payload in first["jpg"]] == [bytes] * 256


@pytest.mark.parametrize("workload", ["parquet batches", "parquet batches in order"])
def test_the_bare_pyarrow_loop_gives_our_rows(checked, tmp_path, workload):
    shards = write_shards(tmp_path, "parquet", [900, 9, 700])
    ours = checked("shardloader", workload, shards)
    assert ours == checked("pyarrow alone", workload, shards) and ours[0] == 1609


def test_the_heavy_map_gives_the_same_with_workers(checked, documents):
    alone = checked("shardloader", "heavy map", documents, "no workers")
    assert alone == checked("shardloader", "heavy map", documents, "parallel(2)")
    assert alone[0] == 1400 and alone != checked("shardloader", "parquet", documents)


@needs("datasets")
def test_packed_rows_hold_the_tokens_of_the_tokenizer_alone(checked, documents):
    data.write_tokenizer(documents[0])
    count, total = checked("tokenizer alone", "tokens", documents)
    assert count > pipelines.ROW_TOKENS and count % pipelines.ROW_TOKENS
    for name in ("shardloader", "datasets", "tokenizer alone"):
        assert checked(name, "tokens", documents) == (count, total)
        assert checked(name, "tokens", documents, mode="time")[0] == count


def test_there_is_a_gap_between_each_two_epochs(tars):
    [seconds] = gap.gaps(1, tars)
    assert seconds > 0


@pytest.mark.skipif(not nginx.PROGRAM, reason="nginx is not installed")
def test_the_https_race_prints_rows_of_a_table(tars, tmp_path, capsys):
    speed.speed(Bench(tmp_path, "unused", "", "", "", rounds=1), ["https"])
    header, _, ours, bare = capsys.readouterr().out.splitlines()
    assert ours.startswith("| JPEGs in order, HTTPS | shardloader | ")
    assert bare.startswith("| | aiohttp alone, ")
    assert header.count("|") == ours.count("|") == bare.count("|")


def test_a_race_stops_if_a_contestant_gives_other_records(tars, tmp_path):
    entries = [OURS, Entry(OURS.loader, OURS.setting, own_copy=(str(tars[1]),))]
    with pytest.raises(SystemExit, match="did not give the same records"):
        Bench(tmp_path, "unused", "", "", "", rounds=1).race("tar", [str(tars[0])], entries)
