"""The map-style `Dataset`."""

import gc
import os
import pickle
import tempfile

import numpy as np
import pytest
from PIL import Image

import loader
from support import (
    consume,
    flat,
    ids,
    on_ranks,
    plain,
    resumed,
    saved,
)

ROWS = [{"id": n, "text": f"t{n}"} for n in range(10)]


@pytest.fixture
def ten():
    return loader.Dataset.from_dict({"id": np.arange(10), "text": [r["text"] for r in ROWS]})


def test_indexing(ten):
    assert (len(ten), ten.num_rows, ten.column_names) == (10, 10, ["id", "text"])
    assert list(ten) == ROWS and ten[3] == ten[-7] == ten[np.int64(3)] == ROWS[3]
    assert ten["id"] == list(range(10)) and ten[8:99] == {"id": [8, 9], "text": ["t8", "t9"]}
    assert ten[::-4]["id"] == ten[[9, 5, -9]]["id"] == ten[np.array([9, 5, 1])]["id"] == [9, 5, 1]
    assert ten[5:5] == {"id": [], "text": []}
    for key, error in [(10, IndexError), (-11, IndexError), ("x", KeyError), (1.5, TypeError)]:
        with pytest.raises(error):
            ten[key]
    with pytest.raises(TypeError):
        ten[[True] * 10]


def test_from_dict_refuses_what_is_no_table():
    with pytest.raises(ValueError, match="differ in length"):
        loader.Dataset.from_dict({"a": [1], "b": []})
    for columns in ({"a": "text"}, {"a": [1, "x"]}, {"a": [2**70]}, [1]):
        with pytest.raises(TypeError):
            loader.Dataset.from_dict(columns)


def test_shuffle_select_and_flatten(ten):
    shuffled = ten.shuffle(seed=1)
    order = shuffled["id"]
    assert sorted(order) == ten["id"] != order == ten.shuffle(1)["id"] != ten.shuffle(2)["id"]
    chosen = shuffled.select([7, 0, 7]).select(range(1, 3))
    assert list(chosen) == list(chosen.flatten_indices()) == [ROWS[order[0]], ROWS[order[7]]]
    assert chosen.flatten_indices()._rows.indices is None
    firsts = np.bincount([ten.shuffle(seed)[0]["id"] for seed in range(500)])
    assert 25 < firsts.min() < firsts.max() < 80
    with pytest.raises(IndexError):
        ten.select([10])


def test_map_and_filter_run_once_and_now(ten):
    calls = []
    doubled = ten.map(lambda r: calls.append(0) or {"twice": 2 * r["id"]}, merge=True)
    odd = doubled.shuffle().filter(lambda r: calls.append(0) or r["id"] % 2)
    assert len(calls) == 20 and sorted(odd["twice"]) == [2, 6, 10, 14, 18] and len(calls) == 20
    assert ten.map(lambda b: {"n": b["id"][::2]}, batched=True)[:] == {"n": [0, 2, 4, 6, 8]}
    none = ten.filter(lambda _: False)
    assert (len(none), none.column_names, list(none.shuffle().map(dict))) == (0, ["id", "text"], [])
    arranged = (
        doubled.rename_column("id", "n").remove_columns("text").select_columns(["twice", "n"])
    )
    assert list(arranged.to_iterable_dataset())[1] == arranged[1] == {"twice": 2, "n": 1}
    with pytest.raises(ZeroDivisionError) as caught:
        ten.map(lambda row: {"x": 1 / (row["id"] - 4)})
    assert "row 4" in caught.value.__notes__[0]


def test_arrays_and_images_come_back_as_they_went_in(ten):
    def made(row):
        pixels = np.full((2, row["id"] + 1, 3), row["id"], np.uint8)
        return {"array": pixels if row["id"] else None, "image": Image.fromarray(pixels)}

    mapped = ten.map(made).shuffle(3).flatten_indices()
    for row, source in zip(mapped, ten.shuffle(3), strict=True):
        assert plain(row["array"]) == plain(made(source)["array"])
        assert row["image"].tobytes() == made(source)["image"].tobytes()


def test_a_result_is_a_file_that_goes_with_its_dataset(ten, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept, dropped = pickle.dumps(ten.map(dict)), ten.map(dict)
    assert len(os.listdir(tmp_path)) == 2
    del dropped
    gc.collect()
    assert len(os.listdir(tmp_path)) == 1 and list(pickle.loads(kept)) == ROWS


def test_to_iterable_dataset(ten, light_workers):
    shuffled = ten.shuffle(5)
    stream = shuffled.to_iterable_dataset(3)
    assert stream.num_shards == 3 and list(stream) == list(shuffled)
    for ranks in (2, 4):
        assert sorted(flat(ids(r.parallel(2)) for r in on_ranks(stream, ranks))) == ten["id"]
    mixed = stream.shuffle(buffer_size=2)
    expected = list(mixed)
    consume(mixed, 4)
    state = saved(mixed)
    assert list(resumed(mixed, state)) == expected[4:]
    with pytest.raises(loader.StateError):
        ten.to_iterable_dataset(3).shuffle(buffer_size=2).load_state_dict(state)
    with pytest.raises(ValueError, match="11 shards"):
        ten.to_iterable_dataset(11)


def test_decoding_that_drops_rows_is_left_to_streams():
    with pytest.raises(ValueError, match="to_iterable_dataset"):
        loader.Dataset.from_dict({"cls": [b"1"]}).decode(on_error="skip")
