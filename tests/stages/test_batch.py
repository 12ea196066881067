"""`batch`."""

import numpy as np
import pytest

import loader
from support import plain

NUMBERS = loader.from_items(range(10))
RECORDS = loader.from_items([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}])


def test_sizes():
    assert [len(batch) for batch in NUMBERS.batch(4)] == [4, 4, 2]
    assert list(NUMBERS.batch(4, drop_last=True, collate=sum)) == [6, 22]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], "int64"),
        ([1, 2.5], "float64"),
        ([True, False], "bool"),
        ([np.float32(1), np.float32(2)], "float32"),
        ([np.frombuffer(b"ab", np.uint8)] * 2, "uint8"),
    ],
)
def test_numbers_and_equal_arrays_become_writable_arrays(values, dtype):
    [batch] = loader.from_items(values).batch(2)
    assert batch.dtype == dtype and batch.flags.writeable and np.array_equal(batch, values)


@pytest.mark.parametrize(
    "values",
    [
        ["a", "b"],
        [b"a\0", b"b"],
        [1, None],
        [1, True],
        [2**70, 1],
        [2**63, -1],
        [2**53 + 1, 0.5],
        [[1, 2], [3, 4]],
        [np.zeros(2), np.zeros(3)],
    ],
)
def test_the_rest_stay_lists(values):
    [batch] = loader.from_items(values).batch(2)
    assert repr(batch) == repr(values)


def test_dicts_and_tuples_become_columns():
    assert plain(list(RECORDS.batch(2))) == [{"a": ("int64", [1, 2]), "b": ["x", "y"]}]
    assert plain(list(RECORDS.to_tuple("b", "a").batch(2))) == [(["x", "y"], ("int64", [1, 2]))]
    [batch] = loader.from_items([{"a": 1}, {"b": 2}]).batch(2)
    assert batch == {"a": [1, None], "b": [None, 2]}
