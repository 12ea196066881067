"""Resuming on another layout."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import loader
from support import (
    KINDS,
    SEEDS,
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

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*by stride", "ignore:.*nothing left", "ignore:reshard leaves"
)


def random_stages(rng):
    """Stages that keep every id, and how many times over."""
    size, shards = rng.choice([1, 4, 25]), rng.choice([1, 2, 10])

    def shuffle(s, seed):
        return s.shuffle(buffer_size=size, seed=seed, max_buffer_input_shards=shards)

    def packed(s, _):
        documents = s.map(lambda n: {"t": [n, -1, -1][: 1 + n % 3]})
        return documents.pack(5, "t").flat_map(lambda row: [n for n in row["t"].tolist() if n >= 0])

    stages = rng.choices(
        [
            shuffle,
            shuffle,
            shuffle,
            packed,
            lambda s, _: s.flat_map(lambda n: [n, None]).filter(lambda n: n is not None),
            lambda s, _: s.map(lambda batch: batch, batched=True, batch_size=6),
            lambda s, seed: s.map(lambda n, _: n, with_rng=True, seed=seed),
            lambda s, _: s.prefetch(5),
        ],
        k=rng.randint(0, 3),
    )
    if (times := rng.choice([1, 1, 3])) > 1:
        stages.insert(rng.randint(0, len(stages)), lambda s, _: s.repeat(times))
    return stages, times


@pytest.mark.parametrize("seed", range(50 * SEEDS))
def test_a_chain_of_layouts_gives_every_record_once(seed, tmp_path, recut, light_workers):
    rng = random.Random(seed)
    lengths = [rng.choice([0, 2, 9, 25]) for _ in range(rng.choice([1, 3, 8, 20]))]
    kind = rng.choice([*KINDS, "jsonl.gz"])
    write_shards(tmp_path, f"{kind}.zip" if seed % 4 == 1 and kind in KINDS else kind, lengths)
    source = loader.read(tmp_path, cycle_length=rng.choice([None, None, 3]))
    source = rng.choice([source, source, source, source.reshard(3)])
    if seed % 10 == 0:
        source = loader.from_items([{"id": n} for n in all_ids(lengths)])
    (stages, times), seeds_by_rank, epoch = random_stages(rng), rng.random() < 0.5, rng.randrange(3)

    def build(rank, ranks, workers, size):
        stream = source.distribute(rank, ranks).map(id_of)
        for stage in stages:
            stream = stage(stream, rank * seeds_by_rank)
        if workers and size % 2:
            return stream.parallel(workers).batch(size, collate=list)
        stream = stream.batch(size, collate=list)
        return stream.parallel(workers) if workers else stream

    seen, states, ranks = [], None, 0
    for steps in [*(rng.choice([0, 1, 3, 10]) for _ in range(rng.randint(1, 4))), 10**9]:
        recut(rng.random())
        ranks = ranks if ranks and rng.random() < 0.3 else rng.randint(1, 4)
        size, new_states = rng.randint(1, 4), []
        for rank in range(ranks):
            layout = rank, ranks, rng.randrange(3), size
            stream = build(*layout)
            stream.load_state_dict(states) if states else stream.set_epoch(epoch)
            seen += flat(consume(stream, rng.randrange(3)))
            stream = resumed(build(*layout), saved(stream))  # on its own, on the same layout
            seen += flat(consume(stream, steps))
            new_states.append(saved(stream))
        states = rng.sample(new_states, ranks)
    assert Counter(seen) == dict.fromkeys(all_ids(lengths), times)


def stopped(streams, steps):
    return flat(flat(consume(stream, steps)) for stream in streams), list(map(saved, streams))


@pytest.mark.parametrize("ranks", [2, 3])
def test_four_ranks_stop_at_step_40_and_fewer_go_on(site, ranks):
    paths = write_shards(site.folder, "tar", [60] * 48, pad=1000)
    records = loader.read(site.url("{000..047}.tar"), prefetch_input_elements=0)
    records = records.shuffle(buffer_size=20, max_buffer_input_shards=2)
    seen, states = stopped(on_ranks(records.batch(8, collate=ids), 4), 40)
    site.reset()
    rest = [list(resumed(rank, states)) for rank in on_ranks(records.batch(5, collate=ids), ranks)]
    assert sorted(seen + flat(flat(rest))) == all_ids([60] * 48)
    assert all(len(batch) == 5 for batches in rest for batch in batches[:-1])
    assert max(map(len, rest)) < 1.3 * min(map(len, rest))
    assert site.stats()["bytes_sent"] < 0.7 * sum(path.stat().st_size for path in paths)


def test_with_real_workers_and_from_a_stream_that_was_not_shared(tmp_path):
    write_shards(tmp_path, "parquet", [30] * 9)
    stream = loader.read(tmp_path, cycle_length=2).shuffle(buffer_size=9).batch(4, collate=ids)
    seen, states = stopped([stream], 5)
    more, states = stopped([resumed(stream.parallel(3), states)], 11)
    rest = [flat(resumed(rank, states)) for rank in on_ranks(stream, 2)]
    assert sorted(seen + more + flat(rest)) == all_ids([30] * 9) and all(rest)


def test_the_list_on_the_same_layout_is_an_exact_resume(light_workers):
    numbers = loader.from_items(range(90)).shuffle(buffer_size=9)
    streams = on_ranks(loader.mix([numbers, numbers]).batch(3, collate=list).parallel(2), 2)
    expected = [list(stream) for stream in streams]
    _, states = stopped(streams, 4)
    assert [list(resumed(s, states[::-1])) for s in streams] == [each[4:] for each in expected]


def test_started_passes_are_finished_and_a_final_take_keeps_counting(tmp_path, light_workers):
    write_shards(tmp_path, "jsonl", [10] * 12)
    stream = loader.read(tmp_path).shuffle(buffer_size=5).repeat().batch(5, collate=ids).take(90)
    seen, states = stopped(on_ranks(stream.parallel(2), 2), 17)
    rest = [list(resumed(rank, states)) for rank in on_ranks(stream.parallel(3), 3)]
    assert list(map(len, rest)) == [73] * 3
    counts = Counter(seen + flat(flat(rest)))
    assert sorted(counts) == all_ids([10] * 12) and min(counts.values()) >= 9


def test_a_consumer_left_with_nothing_warns_or_starts_the_next_pass(tmp_path):
    write_shards(tmp_path, "tar", [9, 9])
    stream = loader.read(tmp_path).batch(1, collate=ids)
    _, states = stopped(on_ranks(stream, 2), 1)
    with pytest.warns(UserWarning, match="rank 2, worker 0 has nothing left"):
        assert list(resumed(stream.distribute(2, 3), states)) == []
    _, states = stopped(on_ranks(stream.repeat(), 2), 1)
    assert len(consume(resumed(stream.repeat().distribute(2, 3), states), 30)) == 30


def test_each_cut_job_ends_with_at_most_one_short_row(tmp_path):
    write_shards(tmp_path, "jsonl", [11] * 9)
    stream = loader.read(tmp_path).map(lambda r: {"t": [r["id"]] * 3}).pack(8, "t")
    stream = stream.map(lambda row: row["t"].tolist())
    seen, states = stopped(on_ranks(stream, 3), 2)
    rest = list(resumed(stream.distribute(0, 1), states))
    assert sorted(seen + flat(rest)) == np.repeat(all_ids([11] * 9), 3).tolist()
    assert sum(len(row) < 8 for row in rest) <= 3 + 1


def test_the_state_stays_small_after_a_change(site):
    [path] = write_shards(site.folder, "jsonl", [9])
    stream = loader.read(site.url(path.name) + "?copy={1..20000}").shuffle(buffer_size=9).batch(1)
    _, states = stopped(on_ranks(stream, 8), 1)
    _, states = stopped([resumed(stream.distribute(0, 6), states)], 1)
    assert len(json.dumps(states[0])) < 6000


def test_one_state_on_another_layout_is_refused(light_workers):
    numbers = loader.from_items(range(50)).batch(2)
    stream = numbers.distribute(0, 2)
    consume(stream, 3)
    for other in (numbers, numbers.distribute(1, 2), numbers.distribute(0, 3), stream.parallel(2)):
        with pytest.raises(loader.StateError, match=r"of rank 0 of 2, .* list of all ranks"):
            other.load_state_dict(saved(stream))


def test_equal_states_of_ranks_that_split_a_model_count_once():
    numbers = loader.from_items(range(50)).shuffle()
    first, second = on_ranks(numbers, 2)
    seen = consume(first, 3) + consume(second, 3)
    states = [saved(first), saved(second)] * 2
    assert sorted(seen + flat(resumed(r, states) for r in on_ranks(numbers, 3))) == [*range(50)]


def test_a_list_that_is_not_one_job_is_refused():
    numbers = loader.from_items(range(50)).shuffle().batch(2)
    _, (first, second) = stopped(on_ranks(numbers, 2), 1)
    _, (_, further) = stopped(on_ranks(numbers, 2), 2)
    _, (_, later) = stopped(on_ranks(numbers, 2, epoch=1), 1)
    _, (_, other, _) = stopped(on_ranks(numbers, 3), 1)
    for states, cause in [
        ([first], "has 0 for rank 1"),
        ([first, first], "has 0 for rank 1"),
        ([first, second, further], "has 2 for rank 1"),
        ([first, later], "different epochs"),
        ([first, other], "different counts of ranks"),
        ([first, None], "not a state"),
    ]:
        with pytest.raises(loader.StateError, match=cause):
            numbers.distribute(0, 3).load_state_dict(states)
    for other in (loader.from_items(range(50)).shuffle(seed=1).batch(2), numbers.shuffle()):
        with pytest.raises(loader.StateError, match="another pipeline"):
            other.distribute(0, 3).load_state_dict([first, second])


@pytest.mark.parametrize(
    "build",
    [
        lambda s: loader.mix([s, s]),
        lambda s: s.take(30),
        lambda s: s.skip(3),
        lambda s: s.shuffle().skip(3),
        lambda s: s.shuffle().take(9).repeat(),
        lambda s: s.repeat(2).repeat(2),
        lambda s: s.parallel(2).shuffle(),
    ],
)
def test_what_cannot_be_dealt_again_is_refused(build, light_workers):
    stream = build(loader.from_items(range(50))).batch(2, collate=list)
    _, states = stopped(on_ranks(stream, 2), 1)
    with pytest.raises(loader.StateError, match="only on the same ranks and workers"):
        stream.distribute(0, 3).load_state_dict(states)


def test_so_is_a_state_that_was_shuffled_after_parallel(light_workers):
    numbers = loader.from_items(range(50))
    _, states = stopped([numbers.parallel(2).shuffle().batch(2)], 1)
    with pytest.raises(loader.StateError, match="may follow parallel"):
        numbers.shuffle().parallel(2).batch(2).load_state_dict(states)
