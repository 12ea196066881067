"""`pack`."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.stages import pack
from support import consume, plain, resumed, saved, until_error


def packed(documents, length, **options):
    return loader.from_items([{"t": tokens} for tokens in documents]).pack(length, "t", **options)


def token_by_token(documents, length):
    tokens = [(number, token) for number, document in enumerate(documents) for token in document]
    for start in range(0, len(tokens), length):
        row = tokens[start : start + length]
        runs = [len(list(run)) for _, run in itertools.groupby(row, lambda pair: pair[0])]
        yield {
            "t": ("int64", [token for _, token in row]),
            "segment_ids": ("int64", [n for n, run in enumerate(runs, 1) for _ in range(run)]),
            "position_ids": ("int64", [place for run in runs for place in range(run)]),
        }


@pytest.mark.parametrize("seed", range(30))
def test_rows_and_resumes_match_a_plain_loop(seed, tmp_path, recut, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(pack, "_CHUNK_TOKENS", rng.choice([1, 20, 1 << 17]))
    length, tokens = rng.choice([1, 4, 7, 500]), itertools.count()
    sizes = rng.choices([0, 0, 1, 3, 4, 8, 30], k=rng.choice([0, 1, 25, 25]))
    documents = [list(itertools.islice(tokens, size)) for size in sizes]
    if seed % 2:
        kind = rng.choice([pa.list_(pa.uint16()), pa.large_list(pa.int32())])
        table = pa.table({"t": pa.array(documents, kind)})
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=6)
        source = loader.read(tmp_path).shuffle(buffer_size=rng.choice([1, 5]))
    else:
        forms = [list, tuple, np.array, lambda d: np.array(d, np.uint16)]
        source = loader.from_items([{"t": rng.choice(forms)(d), "x": 1} for d in documents])
    stream = source.pack(length, "t")
    expected = list(token_by_token([list(map(int, record["t"])) for record in source], length))
    states = [saved(stream)]
    for row, wanted in zip(stream, expected, strict=True):
        assert plain(row) == wanted
        states.append(saved(stream))
    for stop in rng.sample(range(len(states)), min(6, len(states))):
        recut(rng.random())
        assert plain(list(resumed(stream, states[stop]))) == expected[stop:]
        assert saved(stream) == states[-1]


def test_padding_the_last_row_lets_batches_stack():
    [batch] = packed([[5, 6, 7], [8, 9]], 4, pad=-1).batch(2)
    assert batch["t"].tolist() == [[5, 6, 7, 8], [9, -1, -1, -1]]
    assert batch["segment_ids"].tolist() == [[1, 1, 1, 2], [1, 0, 0, 0]]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        ({"t": "text"}, TypeError),
        ({"t": [1.5]}, TypeError),
        ({"t": [[1], [2]]}, TypeError),
        ({"t": None}, TypeError),
        ({"t": [1, None]}, TypeError),
        ({"t": [2**63]}, OverflowError),
        ({"u": [1]}, KeyError),
        ([1], TypeError),
    ],
)
def test_a_bad_document_is_named_after_the_whole_rows_before_it(bad, kind):
    stream = loader.from_items([{"t": [1, 2]}, {"t": [3, 4, 5]}, bad]).pack(2, "t")
    rows, error = until_error(stream, kind)
    assert [row["t"].tolist() for row in rows] == [[1, 2], [3, 4]]
    assert "in pack, on the record from item 2" in error.__notes__


def test_a_null_in_parquet_is_not_read_as_a_token(tmp_path):
    pq.write_table(pa.table({"t": [[1], [2, None]]}), tmp_path / "a.parquet")
    _, error = until_error(loader.read(tmp_path).pack(9, "t"), TypeError)
    assert "a.parquet, row 2" in error.__notes__[0]


def test_a_document_that_has_shrunk_or_another_length_is_refused():
    stream = packed([range(9)], 4)
    consume(stream, 2)
    assert until_error(resumed(packed([range(5)], 4), saved(stream)), loader.StateError)[0] == []
    with pytest.raises(loader.StateError, match="another pipeline"):
        packed([range(9)], 3).load_state_dict(saved(stream))


def test_bad_arguments():
    stream = loader.from_items([])
    for length, field, kind in [
        (0, "t", ValueError),
        (4, 0, TypeError),
        (4, "segment_ids", ValueError),
    ]:
        with pytest.raises(kind):
            stream.pack(length, field)
