"""`distribute(partitions=)`: one global sequence, whatever the ranks and workers."""

import asyncio
import random
import threading
from itertools import zip_longest

import pytest

import loader
from support import (
    SEEDS,
    all_ids,
    consume,
    flat,
    id_of,
    on_ranks,
    plain,
    resumed,
    saved,
    until_error,
    write_shards,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(by stride|are uneven|cannot be dealt)")
GAP = object()


def in_turn(sequences):
    return [
        item for turn in zip_longest(*sequences, fillvalue=GAP) for item in turn if item is not GAP
    ]


def ranks(stream, count, partitions, workers=0):
    stream = stream.parallel(workers) if workers else stream
    return [stream.distribute(rank, count, partitions=partitions) for rank in range(count)]


def tokens(number):
    return {"input_ids": [number] * (1 + number % 5)}


def generate(shards):
    yield from range(100 * shards[0], 100 * shards[0] + 3 + shards[0])


def random_stream(rng, folder):
    def source(name):
        (folder / name).mkdir()
        lengths = [rng.choice([0, 5, 12, 30]) for _ in range(rng.randint(1, 9))]
        write_shards(folder / name, rng.choice(["parquet", "jsonl", "tar"]), [*lengths, 9])
        return loader.read(folder / name).map(id_of)

    stream = rng.choice(
        [
            lambda: source("a"),
            lambda: source("a").skip(3),
            lambda: loader.Stream.from_generator(generate, {"shards": [*range(9)]}),
            lambda: loader.mix([source("a"), source("b").shuffle(buffer_size=3)], stop="all"),
            lambda: loader.mix({"a": source("a").repeat(2), "b": source("b").repeat(2)}),
            lambda: loader.concat([source("a"), loader.from_items(range(20))]),
        ]
    )()
    steps = [
        lambda s: s.shuffle(buffer_size=rng.choice([2, 7])),
        lambda s: s.filter(lambda n: n % 3),
        lambda s: s.repeat(2),
        lambda s: s.skip(1),
        lambda s: s.take(25),
        lambda s: s.map(lambda n, g: n + int(g.integers(9)), with_rng=True, num_parallel_calls=2),
    ]
    for step in rng.sample(steps, rng.randint(0, 3)):
        stream = step(stream)
    stream = rng.choice([stream, stream.map(tokens).pack(7, "input_ids")])
    return rng.choice([stream, stream.batch(3), stream.batch(2).map(repr)])


@pytest.mark.filterwarnings("ignore:take.* and skip")
@pytest.mark.parametrize("seed", range(30 * SEEDS))
def test_any_chain_of_layouts_gives_the_global_sequence(seed, tmp_path, recut, light_workers):
    rng = random.Random(seed)
    stream, partitions = random_stream(rng, tmp_path), rng.choice([1, 4, 6])
    sequences = [plain(list(rank)) for rank in on_ranks(stream, partitions)]
    expected, even = in_turn(sequences), partitions * min(map(len, sequences))
    divisors = [n for n in range(1, partitions + 1) if not partitions % n]
    done, states = 0, None
    for _ in range(3):
        recut(rng.random())
        team = ranks(stream, count := rng.choice(divisors), partitions, rng.randrange(4))
        steps = rng.randint(0, (even - done) // count)
        got = [consume(resumed(rank, states) if states else rank, steps) for rank in team]
        for step in zip(*plain(got), strict=True):
            assert sorted(map(repr, step)) == sorted(map(repr, expected[done : done + count]))
            done += count
        states = [saved(rank) for rank in team]
    [last] = ranks(stream, 1, partitions, rng.randrange(4))
    stop = rng.randint(0, len(expected) - done)
    rest = consume(resumed(last, states), stop, use_async=True)
    [other] = ranks(stream, 1, partitions, rng.randrange(4))
    assert plain(rest + list(resumed(other, saved(last)))) == expected[done:]


def test_a_run_goes_from_two_ranks_to_eight_to_one_to_four_in_real_workers(tmp_path):
    write_shards(tmp_path, "parquet", [40] * 16)
    sources = [loader.read(tmp_path).map(id_of).shuffle(seed=n).repeat() for n in range(2)]
    stream = loader.mix(sources).map(tokens).pack(8, "input_ids").batch(2)
    expected = plain(consume(stream.distribute(0, 1, partitions=8), 64))
    got, states = [], None
    for count, workers in [(2, 2), (8, 0), (1, 3), (4, 0)]:
        team = ranks(stream, count, 8, workers)
        got += in_turn(consume(resumed(r, states) if states else r, 16 // count) for r in team)
        states = [saved(rank) for rank in team]
    assert plain(got) == expected


@pytest.mark.parametrize(
    "after", [lambda s: s.batch(3), lambda s: s.filter(lambda n: n % 3).take(4).map(str)]
)
def test_the_steps_after_parallel_are_each_partitions_own(after, light_workers):
    stream = loader.from_items(range(99))
    [alone], [with_workers] = ranks(after(stream), 1, 4), ranks(after(stream.parallel(3)), 1, 4)
    assert plain(list(with_workers)) == plain(list(alone))


def test_a_last_map_after_parallel_stays_in_this_process():
    lock, seen = threading.Lock(), []  # A lock cannot be sent to a worker.
    stream = loader.from_items(range(9)).parallel(2).map(lambda n: lock and seen.append(n))
    list(stream.distribute(0, 1, partitions=4))
    assert sorted(seen) == list(range(9))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_comes_in_its_turn(workers, light_workers):
    stream = loader.from_items(range(40)).map(lambda n: n + 0 // (n - 22))
    order = in_turn(list(rank) for rank in on_ranks(loader.from_items(range(40)), 4))
    [rank] = ranks(stream, 1, 4, workers)
    assert until_error(rank, ZeroDivisionError)[0] == order[: order.index(22)]


def test_ranks_that_do_not_divide_the_partitions_warn_and_read_everything(tmp_path):
    write_shards(tmp_path, "jsonl", [20] * 8)
    stream = loader.read(tmp_path).shuffle(buffer_size=5).map(id_of)
    old = ranks(stream, 2, 8)
    seen = flat(consume(rank, 7) for rank in old)
    for rank in ranks(stream, 3, 8):
        with pytest.warns(UserWarning, match="3 ranks do not divide partitions=8"):
            seen += resumed(rank, [saved(each) for each in old])
    assert sorted(seen) == all_ids([20] * 8)


@pytest.mark.parametrize("is_async", [False, True])
def test_partitions_share_the_calls_of_a_map(is_async):
    threads, busy, peaks = set(), [], []

    async def waits(n):
        busy.append(n)
        await asyncio.sleep(0.001)
        peaks.append(len(busy))
        return busy.pop()

    function = waits if is_async else lambda n: threads.add(threading.current_thread())
    stream = loader.from_items(range(160)).map(function, num_parallel_calls=3).batch(2)
    assert len(list(stream.distribute(0, 1, partitions=16))) == 80
    assert 1 <= (max(peaks) if is_async else len(threads)) <= 3


def test_stats_add_up_the_sources_of_all_partitions(light_workers):
    stream = loader.mix({name: loader.from_items([name] * 8).repeat() for name in "ab"})
    [rank] = ranks(stream, 1, 4, workers=2)
    seen = consume(rank, 50)
    assert rank.stats()["sources"] == {name: seen.count(name) for name in "ab"}


def test_what_partitions_refuse():
    stream = loader.from_items(range(99))
    with pytest.raises(ValueError, match="5 ranks cannot share partitions=4"):
        stream.distribute(0, 5, partitions=4)
    with pytest.raises(ValueError, match="partitions must be at least 1"):
        stream.distribute(partitions=0)
    with pytest.raises(ValueError, match="shuffle cannot follow parallel"):
        list(stream.distribute(partitions=4).parallel(2).shuffle())
    consume(rank := stream.distribute(0, 2, partitions=4), 3)
    for other, words in [
        (
            stream.distribute(0, 2, partitions=8),
            "with partitions=4, and this stream has partitions=8",
        ),
        (stream.distribute(0, 2), "this stream has no partitions"),
        (stream.distribute(0, 1, partitions=4), "list of all ranks' states"),
    ]:
        with pytest.raises(loader.StateError, match=words):
            other.load_state_dict(saved(rank))
    with pytest.raises(loader.StateError, match="saved with no partitions"):
        rank.load_state_dict(saved(stream.distribute(0, 2)))
