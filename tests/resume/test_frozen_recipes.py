"""States of format 3 and of `to_dataloader`, and tables of format 2. Never regenerate them."""

import json
import os
import shutil
import zlib
from pathlib import Path

import pytest

import loader
import loader.hf
from servers import answering, send_file
from support import flat, id_of, ids, resumed

FROZEN = Path(__file__).parents[1] / "frozen"
STEPS = 3
pytestmark = pytest.mark.filterwarnings("ignore:.*by stride", "ignore:fetch.* skips")


@pytest.fixture
def base(site):
    """The frozen files. Served, so that their paths and versions are fixed."""
    folder = site.folder.parent / "frozen-3"
    for part in ("shards", "more-shards"):
        shutil.copytree(FROZEN / part, folder, dirs_exist_ok=True)
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    return f"{site.base}/ok/frozen-3"


def document(record):
    number = id_of(record)
    return {"t": [number] * (1 + number % 5), "u": [1] * (1 + number % 5), "id": number}


def words(file):
    yield from (word.decode(errors="replace") for word in file.read().split())


def as_lists(batch):
    return {name: column.tolist() for name, column in batch.items()}


def checksum(row):
    return zlib.crc32(row["png"].tobytes())


def streams(base):
    def documents(name):
        return loader.read(f"{base}/{name}").shuffle(buffer_size=4, seed=2).map(document)

    sources = {"a": documents("0.tar").repeat(), "b": documents("5.parquet").repeat()}
    joined = loader.concat([documents("1.jsonl.gz"), documents("2.csv")])
    packed = loader.mix(sources, {"a": 2, "b": 1}, seed=5).pack(6, ["t", "u"], pad=0)
    reweighed = loader.mix({**sources, "c": documents("3.txt")}, {"a": 0, "b": 1, "c": 1}, seed=5)
    names = loader.from_items([{"name": f"{n % 3}.png"} for n in range(12)])
    crops = loader.Image("raw", size=4, crop="random", flip=True, seed=3)
    found = {
        "plain": loader.read([f"{base}/0.tar", f"{base}/2.csv"]).shuffle(buffer_size=5).map(id_of),
        "named mix": packed.map(as_lists).take(12),
        "new weights": reweighed.pack(6, ["t", "u"], pad=0).map(as_lists).take(12),
        "whole documents": joined.pack(8, "t", split=False, buffer_size=5).map(as_lists),
        "by length": joined.batch_by_length("t", 9, buffer_size=7, collate=ids, seed=1),
        "by key": joined.batch_by_key(lambda row: row["id"] % 3, 3, buffer_size=6, collate=ids),
        "split": joined.split([0.4, 0.6], key="id", seed=1)[1].map(id_of),
        "split twice": joined.split([0.8, 0.2], key="id")[0].split([0.5, 0.5], key="id")[0],
        "filters": loader.read(f"{base}/5.parquet", filters=[("id", "!=", 5003)]).map(id_of),
        "tokens": loader.read(f"{base}/tokens.bin", format=loader.Tokens("uint16", 3))
        .shuffle(buffer_size=3)
        .map(as_lists),
        "zip": loader.read(f"{base}/tables.zip").shuffle(buffer_size=3).map(id_of),
        "function": loader.read(f"{base}/3.txt", format=words),
        "crops": names.fetch("name", "png", base=base, on_error="skip").decode(crops).map(checksum),
    }
    rows = loader.hf.load_dataset(
        "json", data_files=[f"{base}/1.jsonl.gz"] * 3, split="train", streaming=True
    )
    found["hf"] = rows.shuffle(seed=1, buffer_size=4).map(dict, batched=True, batch_size=2).take(20)
    return found


def on_partitions(base, ranks):
    rows = loader.read([f"{base}/0.tar", f"{base}/5.parquet"]).shuffle(buffer_size=3)
    batches = rows.batch(2, collate=ids)
    return [batches.distribute(rank, ranks, partitions=4) for rank in range(ranks)]


def training(base):
    rows = loader.read(f"{base}/1.jsonl.gz").shuffle(buffer_size=4)
    return rows.batch(3, collate=ids).to_dataloader()


def frozen(name):
    return json.loads((FROZEN / "format-3.json").read_text())[name]


def test_states_of_format_3_still_give_their_order(base):
    for name, stream in streams(base).items():
        run = frozen(name)
        if name == "new weights":
            stream.load_state_dict(frozen("named mix")["state"])
        assert list(stream) == run["records"], name
        assert list(resumed(stream, run["state"])) == run["records"][STEPS:], name


def test_partitions_of_format_3_move_to_another_layout(base):
    run, [alone] = frozen("partitions"), on_partitions(base, 1)
    assert list(alone) == run["records"]
    assert (
        list(resumed(alone, run["states"])) == run["records"][4:]
    )  # Two ranks had taken two steps.


def test_a_state_of_to_dataloader_still_loads(base):
    run, batches = frozen("to_dataloader"), training(base)
    batches.load_state_dict(run["state"])
    assert batches.epoch == 1 and flat([batches, batches]) == run["rest"]


def built_table(cache, monkeypatch, requests):
    """Fetched through a proxy, so that the shards' URLs are fixed."""

    def respond(handler):
        requests.append(handler.command)
        send_file(handler, (FROZEN / "more-shards" / handler.path.rpartition("/")[2]).read_bytes())

    with answering(respond) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        files = {"json": "calls.jsonl", "parquet": "{cats,cars}.parquet"}
        return [
            loader.load_dataset(kind, data_files=f"http://127.0.0.1:9/{name}", cache_dir=cache)
            for kind, name in files.items()
        ]


def test_tables_of_format_2_open_without_being_built_again(tmp_path, monkeypatch):
    cache, requests = shutil.copytree(FROZEN / "table-2", tmp_path / "cache"), []
    calls, labels = (splits["train"] for splits in built_table(cache, monkeypatch, requests))
    assert list(calls) == [{"calls": [{"city": "Oslo"}, {"days": 2}]}]
    assert labels.decode(class_names=True)["label"] == ["cat", "car"]
    assert set(requests) == {"HEAD"}


def test_notes_of_format_1_open_a_table_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    cache = shutil.copytree(FROZEN / "notes-1", tmp_path / "cache")
    assert loader.load_dataset("owner/name", cache_dir=cache)["test"]["id"] == [1, 2]
