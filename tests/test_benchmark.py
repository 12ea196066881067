"""The benchmark's check that all loaders give the same records."""

import json
import sys

import pytest

from benchmark import contestant
from support import tar_bytes, write_shards


@pytest.fixture
def checked(monkeypatch, capsys):
    def checked(name, workload, paths):
        arguments = ["check", name, workload, "0 workers", *map(str, paths)]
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
