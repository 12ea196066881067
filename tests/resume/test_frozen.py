"""States that earlier releases wrote, and the orders that they stand for. Never regenerate."""

import json
import os
import shutil
from pathlib import Path

import pytest

import loader
from loader.plan.dealing import Consumer, Manifest, Piece, Rotation
from servers import answering, send_file
from support import consume, flat, id_of, ids, on_ranks, resumed, saved

FROZEN = Path(__file__).parents[1] / "frozen"
pytestmark = pytest.mark.filterwarnings("ignore:.*by stride", "ignore:reshard leaves")


@pytest.fixture
def urls(site):
    """The frozen shards. Served, so that their paths are fixed."""
    folder = site.folder.parent / "frozen"
    shutil.copytree(FROZEN / "shards", folder, dirs_exist_ok=True)
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    return [f"{site.base}/ok/frozen/{name}" for name in sorted(os.listdir(folder))]


def format_1_pipeline(urls):
    stream = loader.read(urls, block_length=2).filter(lambda r: ids([r])[0] % 7)
    stream = stream.shuffle(buffer_size=8, seed=11, max_buffer_input_shards=4).skip(2)
    stream = stream.map(lambda r, rng: ids([r])[0], with_rng=True).flat_map(lambda n: [n, -n])
    stream = stream.repeat(2).take(280).batch(5, collate=list)
    stream.set_epoch(2)
    return stream


def test_states_of_format_1_still_give_their_order(urls):
    frozen = json.loads((FROZEN / "format-1.json").read_text())
    assert list(format_1_pipeline(urls)) == frozen["batches"]
    for stop, state in frozen["states"].items():
        stream = resumed(format_1_pipeline(urls), state)
        migrated = saved(stream)
        assert list(stream) == list(resumed(stream, migrated)) == frozen["batches"][int(stop) :]


def test_format_1_moves_to_another_layout_after_one_step(urls):
    frozen = json.loads((FROZEN / "format-1-plain.json").read_text())
    stream = loader.read(urls).shuffle(buffer_size=8, max_buffer_input_shards=2).map(id_of)
    rank = stream.distribute(0, 2)
    for state in (frozen["state"], saved(resumed(stream, frozen["state"]))):
        with pytest.raises(loader.StateError, match="take a step"):
            rank.load_state_dict([state])
    first = consume(resumed(stream, [frozen["state"]]), 1)
    rest = flat(resumed(rank, [saved(stream)]) for rank in on_ranks(stream, 2))
    assert sorted(first + rest) == sorted(frozen["rest"])


def format_2_runs(urls):
    """By name, a stream and the runs whose states it loads. Each takes a few steps at first."""
    rows = loader.read(urls).reshard(2).shuffle(buffer_size=6, max_buffer_input_shards=2).map(id_of)
    packed = rows.repeat(2).map(lambda n: {"t": [n] * (1 + n % 2)}).pack(3, "t")
    packed = packed.map(lambda row: row["t"].tolist()).batch(2, collate=list).take(60)
    held_out = loader.read(urls[:3]).skip(4).map(id_of)
    numbers = loader.from_items(range(-30, 0)).take(20).shuffle().repeat()
    mixed = loader.mix([held_out, numbers], [2, 1], seed=4).repeat(2).batch(3, collate=list)
    old, new = on_ranks(packed.parallel(2), 2, epoch=3), on_ranks(packed, 3)
    return {
        **{f"old {rank}": (stream, []) for rank, stream in enumerate(old)},
        **{f"new {rank}": (stream, ["old 0", "old 1"]) for rank, stream in enumerate(new)},
        "mixed": (on_ranks(mixed.parallel(2), 2, epoch=1)[1], []),
    }


def deals_by_size():
    sizes = [n * n * 7919 % 1000 for n in range(1, 14)]
    manifests = [
        Manifest([*map(Piece, range(n))], sizes, lambda shard: shard != 2) for n in (2, 3, 13)
    ]
    shares = (
        manifest.share(Consumer(rank, 4, 1, 2), Rotation.of(epoch, (epoch,)))
        for manifest in manifests
        for epoch in (0, 1)
        for rank in range(4)
    )
    return [" ".join(f"{piece.shard}{piece.cuts}" for piece in share) for share in shares]


def test_states_of_format_2_still_give_their_order(urls, light_workers):
    frozen = json.loads((FROZEN / "format-2.json").read_text())
    assert deals_by_size() == frozen["deals"]
    for name, (stream, before) in format_2_runs(urls).items():
        if before:
            stream.load_state_dict([frozen[each]["state"] for each in before])
        assert list(stream) == frozen[name]["batches"]
        assert list(resumed(stream, frozen[name]["state"])) == frozen[name]["batches"][5:]


def drawn(number, rng):
    return [number, int(rng.integers(1000))]


def runs_with_inner_seeds(urls):
    """Like `format_2_runs`. In format 2, the streams within each of these share their seeds."""

    def inner(number):
        items = loader.from_items(range(10 * number, 10 * number + 7)).shuffle(buffer_size=4)
        return loader.mix([items, loader.from_items([-1, -2])], stop="all").map(
            drawn, with_rng=True
        )

    nested = loader.from_items(range(12)).interleave(inner, 2).repeat(2).batch(3, collate=list)
    sources = [loader.read(url).map(id_of).map(drawn, with_rng=True) for url in urls[:2]]
    mixed = loader.mix(sources, stop="all").map(drawn, with_rng=True).batch(2, collate=list)
    old, new = on_ranks(nested.parallel(2), 2, epoch=1), on_ranks(nested, 3)
    return {
        "nested": (nested, []),
        "mixed": (mixed, []),
        **{f"old {rank}": (stream, []) for rank, stream in enumerate(old)},
        **{f"new {rank}": (stream, ["old 0", "old 1"]) for rank, stream in enumerate(new)},
    }


def test_states_of_format_2_keep_the_seeds_of_their_inner_streams(urls, light_workers):
    frozen = json.loads((FROZEN / "format-2-inner-seeds.json").read_text())
    for name, (stream, before) in runs_with_inner_seeds(urls).items():
        batches = frozen[name]["batches"]
        start = [frozen[each]["state"] for each in before] or frozen[name]["start"]
        assert list(resumed(stream, start)) == batches
        assert consume(resumed(stream, frozen[name]["state"]), 2) == batches[5:7]
        assert list(resumed(stream, saved(stream))) == batches[7:]


def built_table(cache, monkeypatch, requests):
    """Fetched through a proxy, so that the shard's URL is fixed."""

    def respond(handler):
        requests.append((handler.command, handler.headers["Range"]))
        send_file(handler, b'{"id": 0, "tags": ["a"], "text": "\xc3\xa9"}\n{"id": 1, "tags": []}\n')

    with answering(respond) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        url = "http://127.0.0.1:9/a.jsonl"
        return loader.load_dataset("json", data_files=url, split="train", cache_dir=cache)


def test_a_table_of_format_1_opens_without_being_built_again(tmp_path, monkeypatch):
    cache, requests = shutil.copytree(FROZEN / "table-1", tmp_path / "cache"), []
    rows = list(built_table(cache, monkeypatch, requests))
    assert rows == [{"id": 0, "tags": ["a"], "text": "é"}, {"id": 1, "tags": [], "text": None}]
    assert requests == [("HEAD", None)]
