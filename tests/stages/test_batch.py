"""`batch`."""

import numpy as np
import pytest

import loader
from support import plain, tar_bytes, until_error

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


def padded(values, pad):
    [batch] = loader.from_items(values).batch(len(values), pad=pad)
    return batch


@pytest.mark.parametrize(
    ("values", "pad", "expected"),
    [
        ([[1, 2], [3], []], -100, ("int64", [[1, 2], [3, -100], [-100, -100]])),
        ([[1, 2], [3, 4]], 0, ("int64", [[1, 2], [3, 4]])),
        ([[], []], 0, ("int64", [[], []])),
        ([[1, 2], [0.5]], 0, ("float64", [[1, 2], [0.5, 0]])),
        ([[True], []], 0, ("bool", [[True], [False]])),
        ([np.ones(1, np.uint8), np.ones(0)], 255, ("uint8", [[1], [255]])),
        ([np.ones(1, np.float16), []], -np.inf, ("float16", [[1], [-np.inf]])),
        ([np.ones((1, 2), np.float32), []], 0.5, ("float32", [[[1, 1]], [[0.5, 0.5]]])),
        ([np.ones(1, np.uint8)] * 2, -1, ("uint8", [[1], [1]])),
        ([([1], "a"), ([], "b")], 0, (("int64", [[1], [0]]), ["a", "b"])),
        (["a", "bc"], 0, ["a", "bc"]),
        ([b"a", bytearray(b"bc")], 0, [b"a", bytearray(b"bc")]),
        ([["a"], [], [{"b": 1}]], 0, [["a"], [], [{"b": 1}]]),
    ],
)
def test_pad_fills_sequences_of_numbers_and_nothing_else(values, pad, expected):
    assert plain(padded(values, pad)) == expected


def test_a_dict_pads_just_the_fields_that_it_names():
    records = [dict.fromkeys("abc", values) | {"n": 1} for values in ([1, 2], [3])]
    assert plain(padded(records, {"a": 0, "b": -100})) == {
        "a": ("int64", [[1, 2], [3, 0]]),
        "b": ("int64", [[1, 2], [3, -100]]),
        "c": [[1, 2], [3]],
        "n": ("int64", [1, 1]),
    }


@pytest.mark.parametrize(
    ("values", "pad", "kind", "cause"),
    [
        (
            [np.ones(1, np.uint16), []],
            -100,
            ValueError,
            "-100 does not fit 't', which holds uint16",
        ),
        ([[1], []], 0.5, ValueError, "does not fit"),
        ([[1], []], np.nan, ValueError, "does not fit"),
        ([[1], []], 2**70, ValueError, "does not fit"),
        ([[True], []], 2, ValueError, "does not fit"),
        ([np.ones(1, np.float16), []], -1e9, ValueError, "does not fit"),
        ([[2**53 + 1], [0.5, 1]], 0, ValueError, "exactly"),
        ([[2**63 + 1, -1], [1]], 0, ValueError, "exactly"),
        ([np.ones(1, np.uint64), [1, 2]], 0, ValueError, "exactly"),
        ([np.ones((1, 2)), np.ones((1, 3))], 0, ValueError, "only the first axis"),
        ([[1], None], 0, TypeError, "'t': in record 2 of the batch it is a NoneType"),
        ([[1], [1, None]], 0, TypeError, "record 2"),
        ([[[1], [2, 3]], []], 0, TypeError, "record 1"),
        (["a", "bc"], {"t": 0}, TypeError, "it is a str"),
        ([1, 2], {"t": 0}, TypeError, "record 1"),
        ([[1], []], {"u": 0}, KeyError, "no field 'u'"),
    ],
)
def test_what_cannot_be_padded_is_named(values, pad, kind, cause):
    _, error = until_error(loader.from_items([{"t": v} for v in values]).batch(2, pad=pad), kind)
    assert cause in str(error) and "the batch that ends at item 1" in error.__notes__[0]


def test_a_bad_pad_is_refused_at_the_call():
    for pad in ("x", [0], {"a": None}):
        with pytest.raises(TypeError, match="pad must be"):
            NUMBERS.batch(2, pad=pad)
    with pytest.raises(ValueError, match="not both"):
        NUMBERS.batch(2, pad=0, collate=list)


@pytest.mark.parametrize("stage", ["batch_by_length", "batch_by_key"])
def test_no_kind_of_batch_is_skipped_for_one_damaged_record(stage, read):
    samples = read("a.tar", tar_bytes([("a.json", b"1"), ("b.json", b"?")]), on_error="skip")
    lasts = getattr(samples, stage)(lambda _: 1, 2, buffer_size=2, collate=lambda rows: rows[-1])
    assert until_error(lasts.decode(), loader.FormatError)[0] == []
