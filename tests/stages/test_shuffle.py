import heapq
import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import chisquare

import loader
from loader.formats.arrow_block import ArrowBlock
from loader.stages.parts.shuffle_order import Evictions, Keys
from loader.stages.parts.shuffle_pool import ShufflePool
from support import consume, ids, write_shards


def shuffled(count, **options):
    return list(loader.from_items(range(count)).shuffle(**options))


def test_a_buffer_of_one_changes_nothing():
    assert shuffled(3000, buffer_size=1, seed=5) == list(range(3000))


@pytest.mark.parametrize("buffer_size", [4, 1000])
async def test_a_buffer_that_holds_everything_is_uniform(buffer_size):
    passes = loader.from_items(range(4)).shuffle(buffer_size=buffer_size).repeat(2400)
    counts = Counter([tuple(order) async for order in passes.batch(4, collate=list)])
    assert set(counts) == set(itertools.permutations(range(4)))
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_across_seeds_each_record_is_equally_likely_in_each_place():
    counts = np.zeros((10, 10))
    for seed in range(500):
        counts[range(10), shuffled(10, buffer_size=10, seed=seed)] += 1
    assert chisquare(counts.ravel(), ddof=18).pvalue > 0.001


def test_the_first_batch_comes_from_the_first_buffer():
    stream = loader.from_items(range(10_000))
    firsts = [consume(stream.shuffle(buffer_size=100, seed=s).batch(10), 1)[0] for s in range(200)]
    assert 100 <= np.max(firsts) <= 109 and len(np.unique(firsts)) > 100


def test_no_record_lingers():
    order = np.array(shuffled(20_000, buffer_size=100))
    delay = np.arange(20_000) - order
    assert sorted(order) == list(range(20_000))
    assert delay.max() < 300 and delay.std() > 40


def test_the_epoch_is_added_to_the_seed(tmp_path):
    write_shards(tmp_path, "jsonl", [9] * 12)

    def order(seed, epoch):
        stream = loader.read(tmp_path).shuffle(buffer_size=5, seed=seed)
        stream.set_epoch(epoch)
        return ids(stream.map(dict))

    assert order(0, 0) == order(0, 0) != order(0, 1)
    assert order(2, 3) == order(5, 0)


def test_each_pass_has_a_new_order():
    first, second = loader.from_items(range(50)).shuffle().repeat(2).batch(50, collate=list)
    assert first == shuffled(50) != second and sorted(second) == list(range(50))


def test_shards_of_one_class_each_are_mixed_from_the_first_batch(tmp_path):
    write_shards(tmp_path, "tar", [600] * 10)
    batches = loader.read(tmp_path).shuffle().decode().to_tuple("cls").batch(64, drop_last=True)
    classes = [len(set(labels // 1000)) for (labels,) in batches]
    assert classes[0] >= 9 and np.mean(classes) > 9.8


def test_shards_are_permuted_and_interleaved(tmp_path):
    write_shards(tmp_path, "jsonl", [2] * 12)

    def shards(stream, **options):
        return [n // 1000 for n in ids(stream.map(dict).shuffle(buffer_size=1, **options))]

    one_by_one = shards(loader.read(tmp_path, cycle_length=1))
    assert one_by_one[::2] == one_by_one[1::2] != list(range(12))
    by_threes = shards(loader.read(tmp_path), max_buffer_input_shards=3)
    assert by_threes[:3] == by_threes[3:6] == one_by_one[:6:2]


def test_it_does_not_reach_above_take_skip_or_batch(tmp_path):
    write_shards(tmp_path, "jsonl", [10] * 5)
    stream = loader.read(tmp_path)
    assert sorted(ids(stream.take(15).shuffle())) == ids(stream)[:15]
    assert sorted(ids(stream.skip(15).shuffle())) == ids(stream)[15:]
    batches = stream.batch(4, collate=ids)
    assert sorted(batches.shuffle()) == list(batches)


@pytest.mark.parametrize("size", [1, 2, 3, 10, 100, 1000, 20_000])
@pytest.mark.parametrize("first", [0, 25_000])
def test_planned_evictions_are_those_of_a_heap(size, first):
    keys, count = Keys(size + first, size), 60_000
    entries = list(zip(keys.of(np.arange(count)).tolist(), range(count), strict=True))
    heap = sorted(entries[:size])
    expected = [heapq.heapreplace(heap, entry)[1] for entry in entries[size:]]
    expected = expected[max(0, first - size) :]
    evictions, rng, found = Evictions(keys, first), random.Random(size), []
    while len(found) < len(expected):
        found += evictions.take(rng.choice([1, 7, 900, 9000])).tolist()
    assert found[: len(expected)] == expected


@pytest.mark.parametrize(("budget", "longest"), [(256 << 20, 4096), (1 << 20, 2048)])
def test_rounds_of_columns_grow_as_far_as_the_budget_allows(budget, longest):
    block = ArrowBlock(pa.record_batch({"text": ["x" * 100] * 4096}))
    pool, rounds, count = ShufflePool(1000, 1, budget), [], 0
    pool.add(np.arange(10), block.slice(0, 10))
    for _ in range(8):
        rounds.append(length := pool.round)
        pool.add(np.arange(count, count + length) + 10, block.slice(0, length))
        assert len(pool.remove(np.arange(count, count + length))) == length
        count += length
    assert rounds == sorted(rounds) and (rounds[0], rounds[-1]) == (2048, longest)
    assert rounds[1] < 3000
