"""Long text is joined and picked as views, and nobody outside a block can tell."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats import arrow_views
from loader.formats.arrow_block import ArrowBlock
from loader.records import concat
from support import plain

KINDS = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]


def random_block(rng, schema):
    count = rng.choice([0, 1, 9, 40])
    # A view holds up to 12 bytes itself, and a column of only those has no buffer to point into.
    lengths = rng.choice([[0], [0, 12], [None], *[[None, 5, 13, 400], [400]] * 4])
    texts = [n and "é".join(rng.choices("abc", k=n))[:n] for n in rng.choices(lengths, k=count)]
    texts = ["" if text == 0 else text for text in texts]
    numbers = [rng.randrange(99) for _ in texts]
    columns = [numbers, texts, [[text] for text in texts], [f"{n:0300}" for n in numbers]]
    return ArrowBlock(pa.record_batch(columns, schema=schema))


def buffers_of(block):
    return {buffer.address for buffer in block._batch["text"].buffers()[2:]}


def long_block(count, start=0):
    texts = [f"{number:02000}" for number in range(start, start + count)]
    return ArrowBlock(pa.record_batch({"text": texts}))


@pytest.mark.parametrize("seed", range(40))
def test_any_steps_give_the_rows_and_types_of_a_copy(monkeypatch, seed):
    monkeypatch.setattr(arrow_views, "_LONG_JOIN", 1)
    monkeypatch.setattr(arrow_views, "_LONG_VALUE", 1)
    rng = random.Random(seed)
    text = pa.field("text", rng.choice(KINDS), metadata={"a": "note"})
    fixed = pa.field("fixed", rng.choice(KINDS), nullable=False)
    schema = pa.schema([("id", pa.int64()), text, ("nested", pa.list_(pa.string())), fixed])
    pool = [(block := random_block(rng, schema), block.rows()) for _ in range(8)]
    viewed = 0
    for _ in range(80):
        block, rows = rng.choice(pool)
        order = np.array(rng.sample(range(len(rows)), len(rows)), np.int64)
        some, start = order[: rng.randint(0, len(rows))], rng.randint(0, len(rows))
        match rng.choice(["join", "join", "slice", "take", "picked", "permuted", "pickle"]):
            case "join":
                blocks, lists = zip(*rng.choices(pool, k=3), strict=True)
                block, rows = concat(blocks), [row for each in lists for row in each]
            case "slice":
                block, rows = block.slice(start, start + 30), rows[start : start + 30]
            case "pickle":
                block = pickle.loads(pickle.dumps(block))
            case step:
                indices = order if step == "permuted" else some
                block, rows = getattr(block, step)(indices), [rows[n] for n in indices]
        batch = block.batch()
        batch.validate(full=True)
        assert batch.schema.equals(schema, check_metadata=True)
        assert block.rows() == batch.to_pylist() == rows
        assert plain(block.columns()) == plain(ArrowBlock(batch).columns())
        assert block.kind == ArrowBlock(batch).kind
        assert abs(block.nbytes - batch.nbytes) <= 10 * len(rows) + 32
        for change in (
            lambda it: it.with_layout({"b": 3, "id": 0, "a": 1}),
            lambda it: it.with_layout({"id": 0}),
            lambda it: it.reshaped({"text": 7, "more": "x"}, ["fixed", "more", "text"]),
        ):
            assert change(block).batch().equals(change(ArrowBlock(batch)).batch(), True)
        viewed += bool(block._views)
        pool += [(block, rows)] * (len(rows) < 300)
    assert viewed


def test_only_taking_rows_copies_their_text():
    parts = [long_block(600), long_block(600, 600)]
    whole, stored = concat(parts), buffers_of(parts[0]) | buffers_of(parts[1])
    assert buffers_of(whole.picked(np.array([700, 3]))) == stored
    assert not buffers_of(whole.take(np.array([700, 3]))) & stored
    assert len(pickle.dumps(whole.slice(0, 2))) < 10_000


def test_a_join_does_not_hold_on_to_much_more_than_its_rows():
    parts = [long_block(1000).slice(0, 20) for _ in range(40)]
    assert concat(parts)._batch.get_total_buffer_size() < 2 * 40 * 20 * 2000


def test_a_join_of_very_many_parts_is_copied():
    parts = [long_block(20) for _ in range(100)]
    assert concat(parts[:50])._views and not concat(parts)._views


def test_a_join_that_could_not_be_copied_later_is_copied_at_once(monkeypatch):
    monkeypatch.setattr(arrow_views, "_MOST_BYTES", 3 << 20)
    half = concat([long_block(600), long_block(600)])
    assert half._views and not concat([half, half])._views


@pytest.mark.parametrize("buffer_size", [100, 6000])
def test_a_shuffle_of_long_text_is_as_it_is_without_views(tmp_path, monkeypatch, buffer_size):
    for shard in range(4):
        batch = long_block(3000, 3000 * shard).batch()
        pq.write_table(pa.table(batch), tmp_path / f"{shard}.parquet", row_group_size=500)
    stream = loader.read(tmp_path).shuffle(buffer_size=buffer_size, seed=1).batch(256)
    with_views = list(stream)
    monkeypatch.setattr(arrow_views, "long_columns", lambda *_: [])
    assert with_views == list(stream)
    assert sorted(int(text) for batch in with_views for text in batch["text"]) == [*range(12_000)]


def test_a_few_rows_of_two_large_blocks_are_copied_once_and_hold_on_to_neither(monkeypatch):
    halves = [concat([long_block(600, start), long_block(600, start + 600)]) for start in (0, 1200)]
    copied, copy = [], arrow_views.Views.copied
    monkeypatch.setattr(arrow_views.Views, "copied", lambda *it: copied.append(it[1]) or copy(*it))
    whole = concat([halves[0].slice(1195, 1200), halves[1].slice(0, 5)])
    assert list(map(len, copied)) == [10]
    assert whole._batch.get_total_buffer_size() < 2 * 10 * 2000
    assert whole.rows() == long_block(10, 1195).rows()
