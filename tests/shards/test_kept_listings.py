"""How few requests the Hub's API gets, and when files are listed again."""

import asyncio
import pickle

import pytest
from torch.utils.data import DataLoader

import fake_hub
import loader
import loader.hf
from support import TORCH_WARNINGS, encode, ids, saved, write

GLOB = "hf://datasets/me/big/*/*.jsonl"


def api_requests(hub):
    return sum("/api/datasets/" in path for _, path, _ in hub.requests)


@pytest.fixture
def big(hub, monkeypatch):
    """It has 25 pages of files, as one of 25,000 has on the real Hub."""
    monkeypatch.setattr(fake_hub, "PAGE", 16)
    card = "---\nconfigs:\n- config_name: c0\n  data_files: c0/*\n- config_name: c1\n"
    files = {f"c{n // 15}/{n:03}.jsonl": encode("jsonl", [n]) for n in range(25 * 15 - 1)}
    hub.push("me/big", {"README.md": f"{card}  data_files: c1/*\n---\n", **files})
    return hub


def test_a_config_lists_only_its_own_folder(big, monkeypatch):
    monkeypatch.setattr(fake_hub, "PAGE", 1000)
    stream = loader.load_dataset("me/big", "c1", split="train", streaming=True)
    assert ids(stream) == ids(stream) == list(range(15, 30))
    assert api_requests(big) == 3


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
def test_workers_and_later_epochs_list_nothing(big):
    dataset = loader.read(GLOB).take(6).to_torch()
    for _ in range(2):
        assert len(list(DataLoader(dataset, batch_size=None, num_workers=2))) == 6
    assert api_requests(big) == 1 + 25


def test_a_listing_is_kept_until_read_is_called_again(hub):
    hub.push("me/big", {"a/0.parquet": encode("parquet", range(20))})
    stream = loader.read(url := "hf://datasets/me/big/a")
    pieces = stream.reshard()
    assert pieces.num_shards == 3
    before = len(hub.requests)
    pieces.load_state_dict(saved(pieces))
    assert (stream.shuffle().num_shards, stream.reshard().num_shards) == (1, 3)
    assert len(hub.requests) == before and stream.reshard(2).num_shards == 2
    hub.push("me/big", {f"a/{n}.parquet": encode("parquet", [n]) for n in range(2)})
    assert (len(ids(stream)), len(ids(loader.read(url)))) == (20, 2)


def test_the_layer_for_datasets_keeps_its_listing(hub):
    hub.push("me/big", {"a/0.parquet": encode("parquet", range(20))})
    files = "hf://datasets/me/big/a/*.parquet"
    rows = loader.hf.load_dataset("parquet", data_files=files, split="train", streaming=True)
    assert ids(rows.reshard()) == list(range(20)) and api_requests(hub) == 2


def list_for_the_job(stream, store):
    async def once_for_all(key, find):
        if key not in store:
            store[key] = await find()
        return store[key]

    asyncio.run(stream._plan.list_ahead(once_for_all))


def test_a_rank_that_has_listed_early_takes_the_listing_of_the_job(hub):
    hub.push("me/big", {"a/0.parquet": encode("parquet", range(20))})
    early, late = (loader.read("hf://datasets/me/big/a").reshard() for _ in range(2))
    assert early.num_shards == 3
    hub.push("me/big", {f"a/{n}.parquet": encode("parquet", [n]) for n in range(2)})
    store = {}
    for rank in (late, early):
        list_for_the_job(rank, store)
    assert ids(early) == ids(late) == [0, 1]


def test_the_password_of_a_mirror_stays_out_of_the_store_of_the_job(big, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", big.url.replace("//", "//me:hunter@"))
    list_for_the_job(loader.read("hf://datasets/me/big/c0"), store := {})
    assert api_requests(big) and b"hunter" not in pickle.dumps(store)


@pytest.mark.parametrize("scheme", ["", "local://"])
def test_a_local_folder_is_listed_for_each_epoch(tmp_path, scheme):
    write(tmp_path / "0.jsonl", [0])
    dataset = loader.read(f"{scheme}{tmp_path}").to_torch()
    assert ids(dataset) == [0]
    write(tmp_path / "1.jsonl", [1])
    assert ids(dataset) == [0, 1]


def test_a_built_table_opens_offline(big, tmp_path, monkeypatch):
    def load(name, **options):
        return loader.load_dataset("me/big", name, cache_dir=tmp_path, **options)

    load("c0")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    big.requests.clear()
    assert load("c0", token="other")["train"]["id"] == list(range(15))
    assert load("c0", split="train[-2:]")["id"] == [13, 14]
    with pytest.raises(loader.FetchError, match="me/big: HF_HUB_OFFLINE is set"):
        load("c1")
    assert not big.requests
