"""Random columns of every Arrow type, each with the values that it means."""

import datetime as dt
import json
import math
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXTS = ["", "a", "é😀", "null", "12", "a text that is too long for a view to hold"]
OSLO = ZoneInfo("Europe/Oslo")
FLOATS = [0.5, -2.0, math.nan, math.inf]
NANOSECONDS = [0, 1000, 1_700_000_000_123_456_789]
SINGLE = [
    (pa.null(), [None]),
    (pa.bool_(), [True, False]),
    (pa.int8(), [-128, 7]),
    (pa.uint32(), [0, 2**32 - 1]),
    (pa.int64(), [-(2**63), 2**53 + 1, 3]),
    (pa.uint64(), [2**64 - 1, 1]),
    *((kind, FLOATS) for kind in (pa.float16(), pa.float32())),
    (pa.float64(), [*FLOATS, 1e300]),
    *((kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, [b"", b"\xff" * 20]) for kind in (pa.binary(), pa.binary_view())),
    (pa.binary(2), [b"\xff\0"]),
    (pa.decimal128(12, 3), [Decimal("-1.250"), Decimal("123456789.001")]),
    (pa.decimal256(60, 1), [Decimal("9" * 50 + ".5"), Decimal("0.1")]),
    *((kind, [dt.date(1, 1, 1), dt.date(9999, 12, 31)]) for kind in (pa.date32(), pa.date64())),
    *((kind, [dt.time(0), dt.time(23, 59, 1)]) for kind in (pa.time32("s"), pa.time64("ns"))),
    (pa.timestamp("ms"), [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1, 0, 0, 1)]),
    (pa.timestamp("us", "Europe/Oslo"), [dt.datetime(2024, m, 1, tzinfo=OSLO) for m in (1, 7)]),
    (pa.timestamp("ns"), [pd.Timestamp(n) for n in NANOSECONDS]),
    (pa.timestamp("ns", "UTC"), [pd.Timestamp(n, tz="UTC") for n in NANOSECONDS]),
    (pa.duration("s"), [dt.timedelta(days=-3), dt.timedelta(0)]),
    (pa.duration("ns"), [pd.Timedelta(n) for n in NANOSECONDS]),
    (pa.month_day_nano_interval(), [pa.MonthDayNano([1, 2, 3])]),
    (pa.list_(pa.float32(), 2), [[0.5, None], [1.0, 2.0]]),
    (pa.uuid(), [uuid.UUID(int=2**100)]),
]


def json_value(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return rng.choice([None, True, 0, -1, 2**63, 2**70, 0.5, *TEXTS])
    if rng.random() < 0.4:
        return [json_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {key: json_value(rng, depth - 1) for key in rng.sample("ab", rng.randrange(3))}


def single(rng, count, kind, choices):
    values = [rng.choice([*choices, None]) for _ in range(count)]
    return pa.array(values, kind), values


def of_json(rng, count):
    values = [json_value(rng) for _ in range(count)]
    texts = pa.array([None if v is None else json.dumps(v) for v in values], pa.string())
    return pa.json_().wrap_array(texts), values


def tensors(rng, count):
    axes, dtype = rng.sample(range(3), 3), rng.choice(["uint8", "float32"])
    stored = np.arange(count * 6, dtype=dtype).reshape(count, 1, 2, 3)
    nulls = [rng.random() < 0.1 for _ in range(count)]
    cells, mask = pa.array(stored.ravel()), pa.array(nulls, pa.bool_())
    kind = pa.fixed_shape_tensor(cells.type, (1, 2, 3), permutation=axes)
    array = kind.wrap_array(pa.FixedSizeListArray.from_arrays(cells, 6, mask=mask))
    return array, [None if n else t.transpose(axes) for t, n in zip(stored, nulls, strict=True)]


def categories(rng, count):
    array, values = single(rng, count, pa.string(), TEXTS)
    return array.dictionary_encode(), values


def runs(rng, count):
    array, values = single(rng, count, pa.int32(), [1, 2])
    return pc.run_end_encode(array), values


def truths(rng, count):
    array, values = single(rng, count, pa.bool_(), [True, False])
    return pa.bool8().wrap_array(array.cast(pa.int8())), values


def _ragged(rng, count, inner):
    lengths = [rng.choice([None, 0, 1, 3]) for _ in range(count)]
    edges = np.cumsum([0, *(n or 0 for n in lengths)]).tolist()
    items, values = inner(rng, edges[-1])
    cut = [None if n is None else values[a : a + n] for n, a in zip(lengths, edges, strict=False)]
    return pa.array(edges, pa.int32()), items, pa.array([n is None for n in lengths], "bool"), cut


def lists(rng, count, inner):
    offsets, items, mask, values = _ragged(rng, count, inner)
    layout = rng.choice([pa.ListArray, pa.ListArray, pa.LargeListArray, pa.ListViewArray])
    if layout is pa.ListViewArray:
        sizes = pa.array([len(value or ()) for value in values], pa.int32())
        return layout.from_arrays(offsets[:-1], sizes, items, mask=mask), values
    return layout.from_arrays(offsets, items, mask=mask), values


def maps(rng, count, inner):
    offsets, items, mask, values = _ragged(rng, count, inner)
    key = rng.choice([int, str])
    pairs = [v and [(key(n), item) for n, item in enumerate(v)] for v in values]
    keys = pa.array([k for row in pairs for k, _ in row or ()], "int16" if key is int else "string")
    return pa.MapArray.from_arrays(offsets, keys, items, mask=mask), pairs


def structs(rng, count, inner):
    (first, ones), (second, others) = inner(rng, count), categories(rng, count)
    nulls = [rng.random() < 0.2 for _ in range(count)]
    array = pa.StructArray.from_arrays([first, second], ["x", "y"], mask=pa.array(nulls, "bool"))
    rows = zip(nulls, ones, others, strict=True)
    return array, [None if null else {"x": x, "y": y} for null, x, y in rows]


def unions(rng, count, inner):
    arrays, values = zip(inner(rng, count), single(rng, count, pa.string(), TEXTS), strict=True)
    codes = [rng.randrange(2) for _ in range(count)]
    if rng.random() < 0.5:
        array = pa.UnionArray.from_sparse(pa.array(codes, "int8"), list(arrays))
    else:
        places = pa.array(range(count), "int32")
        array = pa.UnionArray.from_dense(pa.array(codes, "int8"), places, list(arrays))
    return array, [values[code][row] for row, code in enumerate(codes)]


LEAVES = [
    *(lambda rng, count, each=each: single(rng, count, *each) for each in SINGLE),
    *(of_json, tensors, categories, runs, truths),
]


def nested(rng, leaf, depth):
    """Return a maker of columns that has `leaf` this deep within it."""
    if not depth:
        return leaf
    outer, inner = rng.choice([lists, lists, maps, structs, unions]), nested(rng, leaf, depth - 1)
    return lambda rng, count: outer(rng, count, inner)


def meaning(value):
    """Return something that is equal for two values if they mean the same."""
    if isinstance(value, np.ndarray | np.generic):
        return meaning(value.tolist())
    if isinstance(value, dict):
        return {name: meaning(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(meaning, value))
    if isinstance(value, dt.datetime):
        return value, value.utcoffset()
    return repr(value) if isinstance(value, bool) or value != value else value
