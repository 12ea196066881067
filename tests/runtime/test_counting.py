import random

import pytest

import loader
from support import consume, ids, saved, write, write_shards

STEPS = [
    lambda stream, n: stream.take(n),
    lambda stream, n: stream.skip(n),
    lambda stream, n: stream.shuffle(buffer_size=n + 1),
    lambda stream, n: stream.repeat(n % 3),
    lambda stream, n: stream.repeat().take(n),
    lambda stream, n: stream.repeat().batch(2, collate=len).skip(1).take(n),
    lambda stream, n: stream.batch(n % 5 + 1, drop_last=n % 2, collate=len),
    lambda stream, n: stream.map(repr).prefetch(2),
]


def test_the_count_follows_from_the_sources_through_the_stages_that_keep_it():
    for seed in range(100):
        rng, read = random.Random(seed), []
        stream = loader.from_items(range(rng.choice([0, 1, 17, 40]))).map(read.append)
        for step in rng.choices(STEPS, k=3):
            stream = step(stream, rng.randrange(20))
        count = stream.count()
        assert not read and type(count) is int and count == len(list(stream)), seed


def test_parquet_is_counted_from_its_footers(site):
    paths = write_shards(site.folder, "parquet", [300, 0, 200], pad=2000, group=100)
    stream = loader.read([site.url(path.name) for path in paths])
    assert stream.shuffle().batch(32).count() == 16 and stream.reshard().count() == 500
    assert site.stats()["bytes_sent"] < sum(path.stat().st_size for path in paths) / 3
    assert loader.read(site.url(paths[0].name, "norange")).count() == 300


def test_the_rest_is_counted_by_reading(tmp_path):
    stream = loader.read(write_shards(tmp_path, "jsonl", [30, 20]))
    assert stream.count() == stream.distribute(1, 4).count() == 50
    assert stream.filter(lambda row: row["id"] % 2).count() == 25
    assert loader.from_items(range(5)).flat_map(range).count() == 10
    assert loader.from_items(iter(range(7))).count() == 7
    assert loader.Dataset.from_dict({"a": [1, 2, 3]}).to_iterable_dataset(2).count() == 3


def test_each_workers_short_batch_is_counted(light_workers):
    items = loader.from_items(range(9))
    assert items.parallel(3).count() == 9 and items.parallel(3).batch(2).count() == 5
    assert items.batch(2).parallel(3).count() == len(list(items.batch(2).parallel(3))) == 6


def test_skipped_damage_is_not_counted(tmp_path):
    write(tmp_path / "a.parquet", range(10))
    (tmp_path / "b.parquet").write_bytes(b"cut")
    with pytest.raises(loader.FormatError, match=r"b\.parquet"):
        loader.read(tmp_path).count()
    with pytest.warns(UserWarning, match=r"b\.parquet"):
        assert loader.read(tmp_path, on_error="skip").count() == 10


def test_the_count_is_of_the_streams_epoch():
    stream = loader.from_items(range(200)).map(lambda _, rng: rng.random() < 0.5, with_rng=True)
    stream, counts = stream.filter(bool), set()
    for epoch in range(4):
        stream.set_epoch(epoch)
        counts.add(count := stream.count())
        assert count == len(list(stream))
    assert len(counts) > 1


def test_an_endless_stream_has_no_count():
    with pytest.raises(ValueError, match="endless"):
        loader.from_items([1]).repeat().batch(2).count()


def test_counting_leaves_the_state_and_the_stats_alone(tmp_path):
    stream = loader.read(write(tmp_path / "a.jsonl", range(20)))
    consume(stream, 5)
    state, stats = saved(stream), dict(stream.stats())
    assert stream.count() == 20 and saved(stream) == state and dict(stream.stats()) == stats
    stream.load_state_dict(state)
    assert stream.count() == 20 and ids(stream) == list(range(5, 20))


@pytest.mark.parametrize("partitions", [None, 4])
def test_it_adds_up_what_all_ranks_give(partitions, light_workers):
    items = loader.from_items([{"t": [n] * (n % 5)} for n in range(50)])
    for stream in (
        items.skip(3).shuffle().repeat(2),
        items.batch(8),
        items.shuffle().take(9).parallel(2),
        items.pack(16, "t"),
        items.repeat(4).map(lambda _, rng: rng.random() < 0.5, with_rng=True).filter(bool),
        loader.concat([items.batch(7), items]),
    ):
        ranks = [stream.distribute(rank, 2, partitions=partitions) for rank in range(2)]
        assert ranks[1].count() == sum(1 for rank in ranks for _ in rank)


def test_a_concat_is_counted_without_reading():
    unread = loader.from_items(range(5)).map(lambda _: 1 / 0)
    assert loader.concat([unread, unread.repeat(2)]).count() == 15
