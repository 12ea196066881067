"""States of format 3 and of `to_dataloader`, tables, shards and a config. Never regenerate."""

import json
import os
import shutil
import zlib
from datetime import UTC, datetime
from pathlib import Path

import pytest

import loader
import loader.hf
from servers import answering, send_file
from support import flat, id_of, ids, on_ranks, resumed

FROZEN = Path(__file__).parents[1] / "frozen"
STEPS, MORE = 3, "format-3-more.json"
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


def frozen(name, file="format-3.json"):
    return json.loads((FROZEN / file).read_text())[name]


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


def id_as_tokens(record):
    """This and the next two are for the frozen config."""
    return {"input_ids": document(record)["t"]}


def image_link(record):
    return {"name": f"{id_of(record) % 2}.png"}


def mask_as_tokens(record):
    return {"input_ids": record["mask"].ravel()}


def more_runs(base, folder):
    """By name, a stream and the runs whose states it loads before its first step."""
    rows = loader.read([f"{base}/{name}" for name in ("0.tar", "2.csv", "3.txt", "5.parquet")])
    documents = rows.shuffle(buffer_size=4).repeat(2).map(document)
    batches = documents.batch_by_length("t", 6, buffer_size=5, collate=ids)
    old, new = on_ranks(batches.parallel(2), 2, epoch=1), on_ranks(batches, 3)
    a, b = (
        loader.hf.load_dataset("parquet", data_files=files, split="train", streaming=True)
        for files in (f"{base}/5.parquet", [f"{base}/5.parquet"] * 2)
    )
    numbered = b.map(lambda row, index: {"id": index}, with_indices=True)
    hf = {
        "in turn": loader.hf.interleave_datasets([a, numbered], stopping_strategy="all_exhausted"),
        "by weight": loader.hf.interleave_datasets([a, numbered], [0.3, 0.7], seed=1),
        "joined": loader.hf.concatenate_datasets([a.skip(2), b.shard(2, 1)]).repeat(2),
    }
    config = folder / "config.toml"
    config.write_text((FROZEN / "config.toml").read_text().replace("$BASE", base))
    return {
        **{f"old {rank}": (stream, []) for rank, stream in enumerate(old)},
        **{f"new {rank}": (stream, ["old 0", "old 1"]) for rank, stream in enumerate(new)},
        **{name: (stream.select_columns("id"), []) for name, stream in hf.items()},
        "config": (loader.from_config(config).map(as_lists), []),
    }


def test_states_of_workers_of_joined_rows_and_of_a_config_still_give_their_order(
    base, light_workers, tmp_path
):
    for name, (stream, before) in more_runs(base, tmp_path).items():
        run = frozen(name, MORE)
        if before:
            stream.load_state_dict([frozen(each, MORE)["state"] for each in before])
        assert list(stream) == run["records"], name
        assert list(resumed(stream, run["state"])) == run["records"][STEPS:], name


def write_here(stream):
    """The state has a hash of the absolute path, and this one is the same in any folder."""
    return loader.write(stream, "/proc/self/cwd/%d.jsonl", max_count=4)


def test_the_state_of_a_failed_write_goes_on_with_its_next_shard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader.write([0, 1, 2, 3, -1, -1, -1, -1], "%d.jsonl", max_count=4)
    stream = resumed(loader.from_items(range(10)).map(abs), frozen("write", MORE)["state"])
    assert list(loader.read(write_here(stream), cycle_length=1)) == list(range(10))


def by_steps():
    return loader.from_items(range(14)).shuffle().batch(3, collate=list).to_dataloader(steps=4)


def test_a_state_of_to_dataloader_with_steps_still_loads():
    run, batches = frozen("steps", MORE), by_steps()
    batches.load_state_dict(run["state"])
    assert batches.epoch == 1 and flat([batches, batches]) == run["rest"]


WRITTEN = {
    "rows.parquet": {
        "calls": [{"city": "Oslo"}, {"days": 2}],
        "pairs": [("cat", 2)],
        "when": datetime(2020, 1, 2, tzinfo=UTC),
    },
    "rows.jsonl.lz4": {"text": "é"},
}


def test_written_shards_keep_their_values_and_class_names():
    folder = FROZEN / "written"
    for name, row in WRITTEN.items():
        assert list(loader.read(folder / name)) == [row]
    labels = loader.read(folder / "labels.parquet").decode(class_names=True)
    assert [row["label"] for row in labels] == ["cat"]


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
