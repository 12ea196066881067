"""`mix`."""

import json
import pickle
import random
import subprocess
import sys
from collections import Counter

import pytest

import loader
from support import all_ids, consume, flat, ids, on_ranks, resumed, saved, until_error, write_shards


def endless(value):
    return loader.from_items([value] * 100).repeat()


def test_weights_set_the_proportions_and_stats_counts_what_was_handed_out():
    stream = loader.mix(map(endless, range(3)), [6, 3, 1]).prefetch(999)
    assert stream.stats() == {"records": 0, "skipped": 0, "sources": [0, 0, 0]}
    counts = Counter(consume(stream, 20_000))
    assert [counts[n] / 20_000 for n in range(3)] == pytest.approx([0.6, 0.3, 0.1], abs=0.015)
    assert stream.stats() == {
        "records": 20_000,
        "skipped": 0,
        "sources": [counts[n] for n in range(3)],
    }
    assert str(stream.stats()).splitlines()[2].split() == ["source", "0", f"{counts[0]:,}"]


def test_counts_are_gathered_over_workers_and_passes_and_survive_a_resume():
    streams = [loader.from_items([n] * 30) for n in range(2)]
    stream = loader.mix(streams, [1, 3]).repeat().batch(7, collate=list).parallel(2)
    seen = flat(consume(stream, 20))
    seen += flat(consume(resumed(stream, saved(stream)), 11))
    assert stream.stats() == {
        "records": 11,
        "skipped": 0,
        "sources": [seen.count(0), seen.count(1)],
    }


def test_the_seed_and_the_epoch_decide_the_draws():
    def draws(seed, epoch):
        stream = loader.mix([endless(0), endless(1)], seed=seed)
        stream.set_epoch(epoch)
        return consume(stream, 99)

    assert draws(0, 0) == draws(0, 0)
    assert draws(1, 0) != draws(0, 0) != draws(0, 1)


def test_stopping_at_the_first_or_after_all():
    streams = [loader.from_items(range(10)), loader.from_items(range(100, 1100))]
    first, everything = list(loader.mix(streams)), list(loader.mix(streams, stop="all"))
    assert [n for n in first if n < 100] == list(range(10)) and len(first) < 50
    assert everything[: len(first)] == first
    assert sorted(everything, key=lambda n: n >= 100) == flat(streams)
    assert len(list(loader.mix(streams, [1e30, 1e-30], stop="all"))) == 1010


def test_ten_repeated_rows_have_a_new_order_on_every_pass():
    few, many = loader.from_items(range(10)).shuffle().repeat(), loader.from_items([-1] * 1000)
    rows = [n for n in loader.mix([few, many]) if n >= 0]
    passes = [tuple(rows[start : start + 10]) for start in range(0, 500, 10)]
    assert all(sorted(each) == list(range(10)) for each in passes) and len(set(passes)) == 50


def test_workers_and_ranks_make_different_choices(light_workers):
    stream = loader.mix([endless(0), endless(1)], seed=5).batch(40, collate=tuple).parallel(4)
    assert len(set(flat(consume(rank, 4) for rank in on_ranks(stream, 2)))) == 8


def test_a_mix_within_a_mix_draws_on_its_own():
    counts = Counter(loader.mix([loader.mix([endless(0), endless(1)]), endless(2)]).take(2000))
    assert min(counts[0], counts[1]) > 400


def test_each_stream_is_shared_and_keeps_its_held_out_split(tmp_path, light_workers):
    write_shards(tmp_path, "parquet", [20] * 3)
    items = loader.from_items([{"id": -n} for n in range(1, 50)])
    stream = loader.mix([loader.read(tmp_path).skip(5), items.take(9)], stop="all").shuffle()
    expected = [*range(-9, 0), *all_ids([20] * 3)[5:]]
    assert sorted(flat(map(ids, on_ranks(stream.parallel(2), 3)))) == expected


@pytest.mark.parametrize("seed", range(25))
def test_a_chain_of_stops_gives_the_uninterrupted_order(seed, tmp_path, recut, light_workers):
    rng = random.Random(seed)
    streams = []
    for number in range(rng.randint(1, 3)):
        (folder := tmp_path / str(number)).mkdir()
        write_shards(folder, rng.choice(["parquet", "jsonl"]), [rng.randrange(15) for _ in "ab"])
        streams.append(loader.read(folder).shuffle(buffer_size=4).repeat(rng.randint(1, 3)))
    stream = loader.mix(streams, [rng.random() for _ in streams], stop=rng.choice(["first", "all"]))
    stream = rng.choice([stream, stream.shuffle(buffer_size=5), stream.repeat(2).parallel(2)])
    expected = [(record, saved(stream)) for record in stream]
    state, done = None, 0
    while done < len(expected):
        recut(rng.random())
        records = consume(resumed(stream, state) if state else stream, rng.randint(1, 30))
        assert records == [record for record, _ in expected[done : done + len(records)]]
        state, done = saved(stream), done + len(records)
        assert state == expected[done - 1][1]


def test_saved_in_the_third_pass_and_restored_in_a_new_process():
    streams = [loader.from_items(range(n, n + 10)).shuffle().repeat() for n in (0, 100)]
    stream = loader.mix(streams, seed=3).take(120)
    expected = list(stream)
    consume(stream, 50)
    assert all(20 < count < 30 for count in stream.stats()["sources"])
    code = (
        "import json, pickle, sys; stream = pickle.load(sys.stdin.buffer); "
        "stream.load_state_dict(json.loads(sys.argv[1])); print(list(stream))"
    )
    command = [sys.executable, "-c", code, json.dumps(stream.state_dict())]
    assert json.loads(subprocess.check_output(command, input=pickle.dumps(stream))) == expected[50:]


def test_another_mix_or_a_changed_shard_is_refused_before_any_record(tmp_path):
    [path] = write_shards(tmp_path, "jsonl", [99])
    rows, ones = loader.read(path), endless(1)
    stream = loader.mix([rows, ones], [1, 20])
    consume(stream, 200)
    state = saved(stream)
    for other in (loader.mix([rows, ones]), loader.mix([rows.shuffle(), ones], [1, 20])):
        with pytest.raises(loader.StateError, match="another pipeline"):
            other.load_state_dict(state)
    path.write_text("{}\n" * 999)
    assert until_error(resumed(stream, state), loader.StateError)[0] == []


def test_an_error_comes_in_its_turn_and_names_its_record():
    failing = loader.from_items([1, 1, 1, 0]).map(lambda n: 1 / n)
    records, error = until_error(loader.mix([failing, endless(0)]), ZeroDivisionError)
    assert sum(records) == 3 and "item 3" in error.__notes__[0]
    mixed = loader.mix([loader.from_items([1, 1, 0]), endless(1)]).map(lambda n: 1 / n)
    assert "item 2" in until_error(mixed, ZeroDivisionError)[1].__notes__[0]


def test_bad_arguments():
    one = endless(1)
    for weights in ([1], [1, 0], [1, -1], [1, float("nan")], [1, float("inf")]):
        with pytest.raises(ValueError, match="weight"):
            loader.mix([one, one], weights)
    for streams in ([], [one, one.distribute(0, 2)], [one.parallel(2)]):
        with pytest.raises(ValueError):
            loader.mix(streams)
    for streams in (one, [one, [1, 2]]):
        with pytest.raises(TypeError, match="list of streams"):
            loader.mix(streams)
    with pytest.raises(ValueError, match="first, all"):
        loader.mix([one], stop="all_exhausted")
