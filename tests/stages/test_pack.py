"""`pack`."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.arrow_block import ArrowBlock
from loader.stages import pack
from support import consume, flat, plain, resumed, saved, until_error


def packed(documents, length, **options):
    return loader.from_items([{"t": tokens} for tokens in documents]).pack(length, "t", **options)


def several(documents, length, **options):
    return loader.from_items(documents).pack(length, ["t", "w"], **options)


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
    for length, field, options, kind in [
        (0, "t", {}, ValueError),
        (4, 0, {}, TypeError),
        (4, {"t", "w"}, {}, TypeError),
        (4, [], {}, ValueError),
        (4, ["t", "t"], {}, ValueError),
        (4, "segment_ids", {}, ValueError),
        (4, "t", {"pad": 0.5}, TypeError),
        (4, ["t", "w"], {"pad": "x"}, TypeError),
        (4, ["t", "w"], {"pad": {"t": 0}}, ValueError),
        (4, "t", {"pad": {"t": 0, "w": 0}}, ValueError),
        (4, "t", {"split": "no"}, TypeError),
        (4, "t", {"buffer_size": 0}, ValueError),
    ]:
        with pytest.raises(kind):
            stream.pack(length, field, **options)


@pytest.mark.parametrize("split", [True, False])
def test_several_fields_keep_their_kinds_and_get_their_own_pads(split):
    def document(tokens):
        weights = np.array(tokens, np.float32) / 2
        return {"t": tokens, "l": [-100, *tokens[1:]], "m": [t > 5 for t in tokens], "w": weights}

    documents = [dict.fromkeys("tlmw", ()), document([5, 6, 7]), document([8])]
    pad = {"t": 0, "l": -100, "m": False, "w": 0.25}
    [row] = loader.from_items(documents).pack(5, list(pad), pad=pad, split=split)
    assert plain(row) == {
        "t": ("int64", [5, 6, 7, 8, 0]),
        "l": ("int64", [-100, 6, 7, -100, -100]),
        "m": ("bool", [False, True, True, True, False]),
        "w": ("float32", [2.5, 3, 3.5, 4, 0.25]),
        "segment_ids": ("int64", [1, 1, 1, 2, 0]),
        "position_ids": ("int64", [0, 1, 2, 0, 0]),
    }


@pytest.mark.parametrize("split", [True, False])
def test_integer_columns_of_parquet_never_become_rows(split, tmp_path, monkeypatch):
    tokens = pa.array([[1, 2], [3]], pa.list_(pa.uint16()))
    table = pa.table({"t": tokens, "w": [[-100, 2], [3]], "text": ["a", "b"]})
    pq.write_table(table, tmp_path / "a.parquet")
    monkeypatch.setattr(ArrowBlock, "rows", None)
    [row] = loader.read(tmp_path).pack(4, ["t", "w"], pad=-1, split=split)
    assert plain([row["t"], row["w"]]) == [("int64", [1, 2, 3, -1]), ("int64", [-100, 2, 3, -1])]


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    ("bad", "kind", "cause"),
    [
        ({"t": [1, 2], "w": [1]}, ValueError, "differ in length: {'t': 2, 'w': 1}"),
        ({"t": [1]}, KeyError, "no field 'w'"),
        ({"t": [1], "w": [0.5]}, TypeError, "'w' holds float64 here, but int64"),
        ({"t": [1], "w": ["a"]}, TypeError, "'w' must be a flat sequence of numbers"),
    ],
)
def test_a_bad_field_among_several_is_named(bad, kind, cause, split):
    good = {"t": [1, 2], "w": [1, 1]}
    rows, error = until_error(several([good, good, bad], 2, split=split, buffer_size=2), kind)
    assert len(rows) == 2 and cause in str(error)
    assert "in pack, on the record from item 2" in error.__notes__


def test_parquet_fields_of_unequal_lengths_are_refused_though_their_totals_agree(tmp_path):
    table = pa.table({"t": [[1], [2, 3], [4]], "w": [[1], [2], [3, 4]]})
    pq.write_table(table, tmp_path / "a.parquet")
    _, error = until_error(loader.read(tmp_path).pack(9, ["t", "w"]), ValueError)
    assert "a.parquet, row 2" in error.__notes__[0]


def test_a_pad_that_a_field_cannot_hold_is_refused_before_the_first_row():
    rows, error = until_error(several([{"t": [1, 2], "w": [True] * 2}], 2, pad=-1), ValueError)
    assert rows == [] and "the pad -1 does not fit 'w', which holds bool" in str(error)


def best_fit(documents, length):
    """Give the rows of one window, each as a list of segments, in any order."""
    parts = [d[start : start + length] for d in documents for start in range(0, len(d), length)]
    rows = []
    for part in sorted(parts, key=len, reverse=True):
        roomy = [row for row in rows if len(flat(row)) + len(part) <= length]
        if roomy:
            min(roomy, key=lambda row: (-len(flat(row)), row[0])).append(part)
        else:
            rows.append([part])
    return [sorted(row) for row in rows]


def segments(row):
    tokens, numbers = row["t"], row["segment_ids"]
    found = [tokens[numbers == number].tolist() for number in range(1, numbers.max() + 1)]
    padding = len(tokens) - len(flat(found))
    assert tokens.tolist() == flat(found) + [-1] * padding
    assert row["position_ids"].tolist() == flat(range(len(each)) for each in found) + [0] * padding
    return found


@pytest.mark.parametrize("seed", range(20))
def test_whole_documents_are_fitted_as_a_plain_loop_does(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(pack, "_CHUNK_TOKENS", rng.choice([1, 20, 1 << 17]))
    length, size, tokens = rng.choice([1, 7, 12]), rng.choice([1, 5, 100]), itertools.count()
    sizes = rng.choices([0, 1, 2, 3, 4, 7, 8, 30], k=rng.choice([0, 1, 25, 25, 25]))
    documents = [list(itertools.islice(tokens, size)) for size in sizes]
    pad = rng.choice([None, -1])
    rows = list(packed(documents, length, pad=pad, split=False, buffer_size=size))
    assert pad is None or all(len(row["t"]) == length for row in rows)
    found = list(map(segments, rows))
    windows = [documents[start : start + size] for start in range(0, len(documents), size)]
    assert sorted(found) == sorted(flat(best_fit(window, length) for window in windows))
    given = flat(flat(found))
    for document in map(set, documents):
        assert [token for token in given if token in document] == sorted(document)


def test_the_order_of_fitted_rows_stays_as_states_know_it():
    documents = [[n] * size for n, size in enumerate([1, 2, 4, 7, 3, 1, 2])]
    rows = [row["t"].tolist() for row in packed(documents, 5, split=False)]
    assert rows == [[0, 2, 2, 2, 2], [3] * 5, [3, 3, 5, 6, 6], [1, 1, 4, 4, 4]]


@pytest.mark.parametrize("sigma", [0.5, 1])
def test_whole_documents_fill_the_rows(sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(70), sigma, 3000).astype(int)
    rows = list(packed([np.ones(length, int) for length in lengths], 512, split=False))
    assert lengths.sum() / (512 * len(rows)) > 0.98
