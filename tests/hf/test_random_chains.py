"""Seeded random chains of calls give what `datasets` gives, and resume exactly."""

import random

import pytest
from both_sides import LEAKS, assert_resumes, assert_same, source, write_shards
from datasets.table import CastError

import loader.hf
from support import SEEDS

pytestmark = LEAKS
STOPS = ["first_exhausted", "all_exhausted", "all_exhausted_without_replacement"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


def doubled(batch):
    return {name: [value for value in column for _ in range(2)] for name, column in batch.items()}


def unbatched(batch):
    return {name: [value for row in column for value in row] for name, column in batch.items()}


def calls(draw):
    """Return the calls that treat each row alike, and those that depend on the order."""
    n, size, flag = draw.randint(0, 12), draw.randint(1, 6), draw.random() < 0.5
    alike = [
        lambda d: d.map(lambda row, by: {"x": row["x"] + by}, fn_kwargs={"by": n}),
        lambda d: d.map(lambda text: {"text": text + "!"}, input_columns="text"),
        lambda d: d.map(doubled, batched=True, batch_size=size),
        lambda d: d.filter(lambda row: row["id"] % (size + 2)),
        lambda d: d.filter(lambda b: [i % 5 > 0 for i in b["id"]], batched=True, batch_size=size),
        lambda d: d.rename_column("x", "y").rename_columns({"y": "x"}),
        lambda d: d.remove_columns("tokens"),
        lambda d: d.select_columns(["text", "id", "x"]),
        lambda d: d.repeat(2),
    ]
    return alike, [
        lambda d: d.take(n + 8),
        lambda d: d.skip(n // 3),
        lambda d: d.map(lambda row, index: {"x": index / 2}, with_indices=True),
        lambda d: d.filter(lambda row, index: index % 4 != 1, with_indices=True),
        lambda d: d.batch(size, drop_last_batch=flag).map(unbatched, batched=True, batch_size=2),
        lambda d: d.map(
            lambda batch, indices: {"x": [indices[0] / 2] * len(indices)},
            with_indices=True,
            batched=True,
            batch_size=size,
            drop_last_batch=flag,
        ),
        lambda d: d.shard(count := min(2, d.num_shards), n % count, contiguous=flag),
    ]


def chain(library, folder, draw, depth):
    if depth and draw.random() < 0.6:
        parts = [chain(library, folder, draw, depth - 1) for _ in range(draw.randint(2, 3))]
        if draw.random() < 0.3:
            rows = library.concatenate_datasets(parts)
        else:
            rows = library.interleave_datasets(parts, stopping_strategy=draw.choice(STOPS))
    else:
        kind = draw.choice(["parquet", "json", "generator", "memory"])
        rows = source(library, folder, kind, sorted(draw.sample(range(6), draw.randint(1, 6))))
    for _ in range(draw.randint(0, 2 + depth)):
        alike, ordered = calls(draw)
        rows = draw.choice(alike + ordered)(rows)
    return rows


@pytest.mark.parametrize("seed", range(30 * SEEDS))
def test_a_random_chain(data, seed):
    is_shuffled = seed % 3 == 0

    def program(library):
        draw = random.Random(seed)
        rows = chain(library, data, draw, 1)
        if is_shuffled:
            rows = draw.choice(calls(draw)[0])(rows.shuffle(seed, buffer_size=draw.randint(1, 9)))
        if draw.random() < 0.4:
            size, strategy = draw.randint(1, 3), "auto"
            if is_shuffled:  # Which rows are every so many depends on the order.
                size, strategy = min(size, rows.num_shards), "shards"
            split = library.distributed.split_dataset_by_node
            rows = split(rows, draw.randrange(size), size, strategy)
            rows = rows if is_shuffled else draw.choice(calls(draw)[1][:6])(rows)
        rows.set_epoch(draw.choice([0, 0, 1, 2]))
        return rows

    assert_resumes(lambda: program(loader.hf), [random.Random(seed).randint(0, 25)])
    try:
        assert_same(program, in_order=not is_shuffled)
    except CastError as error:
        assert "===MASK===" in str(error)  # `datasets` trips over a column of its own filter.
    except RuntimeError as error:
        assert isinstance(error.__cause__, StopIteration)  # It cannot join an empty data set.
