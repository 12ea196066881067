"""`distribute`: who reads what."""

import json
import os
import random
from collections import Counter

import pytest

import loader
from support import (
    KINDS,
    all_ids,
    consume,
    flat,
    id_of,
    ids,
    on_ranks,
    resumed,
    saved,
    write_shards,
)

STRIDE = "ignore:.*by stride"


def shards_of(records):
    return {number // 1000 for number in ids(records)}


@pytest.mark.filterwarnings(STRIDE, "ignore:reshard leaves")
@pytest.mark.parametrize("seed", range(60))
def test_every_record_comes_once_on_any_layout(seed, tmp_path, recut, light_workers):
    rng = random.Random(seed)
    recut(seed)
    lengths = [rng.choice([0, 1, 5, 30, 60]) for _ in range(rng.choice([1, 2, 3, 9]))]
    write_shards(tmp_path, rng.choice([*KINDS, "jsonl.gz"]), lengths)
    stream = loader.read(tmp_path)
    if not seed % 8:
        stream = loader.from_items([{"id": n} for n in all_ids(lengths)])
    if rng.random() < 0.4:
        stream = stream.reshard(rng.choice([None, 2, 5]))
    found = []
    for number, rank in enumerate(on_ranks(stream, rng.randint(1, 5), epoch=rng.randrange(3))):
        # Ranks may differ in their seeds, and in their counts of workers.
        rank = rank.shuffle(buffer_size=7, seed=number) if seed % 2 else rank
        found += ids(rank.parallel(workers) if (workers := rng.randrange(4)) else rank)
    assert sorted(found) == all_ids(lengths)


def test_one_rank_has_the_order_of_a_stream_that_is_not_distributed(tmp_path):
    write_shards(tmp_path, "tar", [20] * 4)
    stream = loader.read(tmp_path).shuffle(buffer_size=9).repeat(2)
    assert ids(stream.distribute()) == ids(stream) == ids(stream.parallel(1))


def test_six_shards_on_four_ranks_are_fetched_and_mapped_once(site):
    paths = write_shards(site.folder, "tar", [100] * 6, pad=1000)
    calls = []
    stream = loader.read(site.url("{000..005}.tar")).map(lambda r: calls.append(0) or r)
    assert sorted(flat(map(ids, on_ranks(stream.shuffle(), 4)))) == all_ids([100] * 6)
    assert len(calls) == 600
    assert site.stats()["bytes_sent"] == sum(path.stat().st_size for path in paths)


def test_a_rank_with_one_large_shard_does_not_fetch_it_twice(tmp_path, light_workers):
    write_shards(tmp_path, "csv", [900, 9, 9, 9])
    shares = [ids(rank.parallel(2)) for rank in on_ranks(loader.read(tmp_path), 2)]
    assert sorted(map(len, shares)) == [27, 900]  # and no warning of a stride


def test_shares_are_balanced_by_bytes_and_dealt_anew(tmp_path):
    lengths = [800, 400, 390, 300, 210, 200, *[50] * 14]
    write_shards(tmp_path, "jsonl", lengths, pad=100)
    groupings = set()
    for epoch in range(6):
        shares = [list(rank) for rank in on_ranks(loader.read(tmp_path), 3, epoch)]
        assert max(map(len, shares)) - min(map(len, shares)) <= 60
        groupings.add(frozenset(frozenset(shards_of(share)) for share in shares))
    assert len(groupings) == 6


def test_even_two_shards_change_hands_each_epoch_and_pass(tmp_path):
    write_shards(tmp_path, "tar", [30, 1])
    first = loader.read(tmp_path).distribute(0, 2)
    assert [first.set_epoch(n) or shards_of(first) for n in range(3)] == [{0}, {1}, {0}]
    assert sorted(ids(first.repeat(2))) == all_ids([30, 1])


def test_the_deal_ignores_the_seed_and_where_distribute_stands(tmp_path):
    write_shards(tmp_path, "jsonl", [5] * 12)
    stream = loader.read(tmp_path)
    early, late = stream.distribute(1, 3).shuffle(seed=1), stream.shuffle(seed=2).distribute(1, 3)
    assert ids(early) != ids(late) and shards_of(early) == shards_of(late)


def test_ranks_draw_their_own_random_numbers():
    stream = loader.from_items([0] * 20).map(lambda _, rng: rng.random(), with_rng=True)
    assert len(set(flat(on_ranks(stream, 2)))) == 20


def test_a_rank_with_an_empty_share_goes_on_to_the_next_pass():
    endless = loader.from_items([7, 8]).repeat()
    assert [len(consume(rank, 6)) for rank in on_ranks(endless, 5)] == [6] * 5
    assert list(loader.from_items([]).repeat().distribute(0, 2)) == []


def odd(record):
    return id_of(record) % 2


SELECTIONS = {
    "plain": lambda s: s,
    "mapped": lambda s: s.map(lambda r: {"id": id_of(r)}),
    "filtered": lambda s: s.skip(1).filter(odd).map(lambda r: r),
    "doubled": lambda s: s.flat_map(lambda r: [r, {"id": -1 - id_of(r)}]),
}


@pytest.mark.filterwarnings(STRIDE, "ignore:a skip that follows", "ignore:reshard leaves")
@pytest.mark.parametrize("seed", range(60))
def test_a_held_out_split_is_the_same_on_every_layout(seed, tmp_path, light_workers):
    rng = random.Random(seed)
    lengths = [rng.choice([0, 6, 40]) for _ in range(rng.choice([1, 2, 6]))]
    write_shards(tmp_path, rng.choice([*KINDS, "jsonl.gz"]), lengths)
    source = loader.read(tmp_path, cycle_length=rng.choice([None, 3]))
    source = rng.choice([source, source, source.reshard(3)])
    if seed % 10 == 0:
        source = loader.from_items([{"id": n} for n in all_ids(lengths)])
    prepare = rng.choice(list(SELECTIONS.values()))
    everything, count = ids(prepare(source)), rng.choice([0, 1, 7, 17, 45, 999])
    workers, is_early = rng.randrange(3), rng.random() < 0.5

    def found(select):
        records = []
        for rank in on_ranks(source, rng.randint(1, 4), epoch=rng.randrange(2)):
            rank = prepare(rank)
            rank = select(rank.parallel(workers) if workers and is_early else rank)
            rank = rank.shuffle(buffer_size=3)
            rank = rank.parallel(workers) if workers and not is_early else rank
            records += consume(rank, 3)
            records += resumed(rank, saved(rank))
        return sorted(ids(records))

    assert found(lambda s: s.take(count)) == sorted(everything[:count])
    assert found(lambda s: s.skip(count)) == sorted(everything[count:])
    assert found(lambda s: s.skip(2).take(count)) == sorted(everything[2 : 2 + count])


@pytest.mark.parametrize("shards", [1, 8])
def test_a_skip_costs_each_rank_only_the_skipped_records(site, shards):
    paths = write_shards(site.folder, "jsonl", [40_000 // shards] * shards, step=40_000, pad=1000)
    calls = []
    stream = loader.read([site.url(p.name) for p in paths], prefetch_input_elements=0)
    stream = stream.map(lambda r: calls.append(0)).skip(10)
    assert sum(len(list(rank)) for rank in on_ranks(stream, 4)) == len(calls) == 39_990
    assert site.stats()["bytes_sent"] < 1.4 * sum(path.stat().st_size for path in paths)


def test_a_selection_that_costs_more_or_cannot_agree_says_so(tmp_path):
    with pytest.warns(UserWarning, match="every rank and worker fetches"):
        assert list(loader.from_items([[1, 2, 3]]).flat_map(list).skip(1).distribute(1, 2)) == [3]
    unordered = loader.read(write_shards(tmp_path, "jsonl", [3, 3]), deterministic=False)
    assert sorted(flat(map(ids, on_ranks(unordered, 2)))) == all_ids([3, 3])
    with pytest.raises(ValueError, match="ranks and workers cannot agree"):
        list(unordered.take(2).distribute(0, 2))


@pytest.mark.parametrize("workers", [0, 2, 3, 4])
def test_a_take_after_repeat_counts_for_the_rank(tmp_path, workers, light_workers):
    write_shards(tmp_path, "jsonl", [70, 20, 300, 45, 9])
    for rank in on_ranks(loader.read(tmp_path).repeat().take(4000).batch(20), 2):
        batches = rank.parallel(workers) if workers else rank
        assert [len(batch["id"]) for batch in batches] == [20] * 200


def test_so_does_a_skip_after_a_shuffle(light_workers):
    for rank in on_ranks(loader.from_items(range(100)).shuffle().skip(11), 2):
        assert len(list(rank)) == len(list(rank.parallel(3))) == 39


SLURM_TASK = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "9", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"WORLD_SIZE": "1"}, [0, 1, 2, 3]),
        ({"RANK": "1", "WORLD_SIZE": "2", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, [1, 3]),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}, [2]),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, [0, 2]),
        (
            {"SLURM_PROCID": "3", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "9", "SLURM_STEP_ID": "0"},
            [3],
        ),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "9"}, [0, 1, 2, 3]),
        ({**SLURM_TASK, "SLURM_STEP_ID": "4294967290"}, [0, 1, 2, 3]),
        ({**SLURM_TASK, "SLURM_STEP_ID": "4294967291"}, [0, 1, 2, 3]),
        ({**SLURM_TASK, "SLURM_PTY_PORT": "4000"}, [0, 1, 2, 3]),
        ({**SLURM_TASK, "SLURM_PTY_PORT": "4000", "RANK": "1", "WORLD_SIZE": "2"}, [1, 3]),
        ({"WORLD_SIZE": "2", "LOCAL_RANK": "1", "NODE_RANK": "0"}, [1, 3]),
        ({"WORLD_SIZE": "4", "LOCAL_RANK": "1", "NODE_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, [3]),
    ],
)
def test_the_rank_comes_from_the_environment(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert list(loader.from_items(range(4)).distribute()) == expected
    assert list(loader.from_items(range(4)).distribute(2, 3)) == [2]


def test_the_later_tasks_of_a_step_with_a_terminal_warn(monkeypatch):
    monkeypatch.setattr(os, "environ", {**SLURM_TASK, "SLURM_PROCID": "1", "SLURM_PTY_PORT": "9"})
    with pytest.warns(UserWarning, match="srun --pty"):
        assert list(loader.from_items(range(4)).distribute()) == [1]


def test_without_rank_the_rank_is_settled_when_iteration_starts(monkeypatch):
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "4", "LOCAL_RANK": "1", "NODE_RANK": "1"})
    stream = loader.from_items(range(4)).distribute()
    with pytest.raises(ValueError, match="do not name a rank"):
        iter(stream)
    os.environ["RANK"] = "3"
    assert list(stream) == [3]


def test_bad_ranks_are_refused_at_the_call(monkeypatch):
    stream = loader.from_items(range(4))
    for arguments in [(2, 2), (-1, 2), (0, 0), (1, None), (None, 2)]:
        with pytest.raises(ValueError):
            stream.distribute(*arguments)
    with pytest.raises(TypeError):
        stream.distribute("0", 2)
    with pytest.raises(ValueError, match="already"):
        stream.distribute(0, 2).batch(2).distribute(0, 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK=''"):
        stream.distribute()


def test_a_stream_that_is_not_distributed_warns_once(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RANK": "1", "WORLD_SIZE": "2"})
    stream = loader.from_items(range(4))
    assert list(stream.distribute(0, 1)) == [0, 1, 2, 3]
    with pytest.warns(UserWarning, match="one of 2 ranks") as caught:
        assert list(stream) == list(stream) == [0, 1, 2, 3]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_shard_that_changes_size_would_change_the_deal(tmp_path):
    paths = write_shards(tmp_path, "jsonl", [9] * 6)
    stream = loader.read(tmp_path).distribute(0, 2)
    consume(stream, 1)
    paths[-1].write_text("{}\n" * 999)
    with pytest.raises(loader.StateError, match="dealt by size"):
        stream.load_state_dict(saved(stream))


def test_the_state_of_one_rank_in_1024_over_100_000_shards_is_small(site):
    [path] = write_shards(site.folder, "jsonl", [3])
    stream = loader.read(site.url(path.name) + "?copy={1..100000}").distribute(0, 1024).shuffle()
    assert Counter(ids(stream)) == dict.fromkeys(range(3), 98)
    assert len(json.dumps(stream.state_dict())) < 2000
