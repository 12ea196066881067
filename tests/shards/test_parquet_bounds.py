"""What Parquet holds in memory, and how often it parses a footer."""

import random
import time
import tracemalloc
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.parquet import ParquetShard
from support import ids, until_error, write, write_shards

LONG, ROWS, BUDGET = "x" * 20_000, 2000, 8 << 20
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
REPEATED = {
    "text": lambda: (pa.array([LONG] * ROWS), {}),
    "with checksums": lambda: (pa.array([LONG] * ROWS), {"write_page_checksum": True}),
    "after short values": lambda: (pa.array([*map(str, range(ROWS)), *[LONG] * ROWS]), {}),
    "after nulls": lambda: (pa.array([None] * ROWS + [LONG] * ROWS), {}),
    "large text": lambda: (pa.array([LONG] * ROWS, pa.large_string()), {}),
    "JSON": lambda: (pa.array([f'"{LONG}"'] * ROWS, pa.json_()), {}),
    "nested": lambda: (pa.array([[]] * 100 + [[{"a": 1, "b": LONG}]] * ROWS), {}),
    "in a map": lambda: (pa.array([[("k", LONG)]] * ROWS, pa.map_(pa.utf8(), pa.utf8())), {}),
    "of one length": lambda: (pa.array([LONG.encode()] * ROWS, pa.binary(len(LONG))), {}),
    "numbers": lambda: (pa.array([np.zeros(2500)] * 500), {}),
    "shared prefixes": lambda: (pa.array([LONG] * ROWS), DELTA),
}


def arrow_bytes():
    return pa.total_allocated_bytes() + pa.system_memory_pool().bytes_allocated()


def spy(monkeypatch, name):
    """The arguments of each call of a method of ParquetShard."""
    calls, method = [], getattr(ParquetShard, name)
    monkeypatch.setattr(ParquetShard, name, lambda *given: calls.append(given) or method(*given))
    return calls


@pytest.mark.parametrize("kind", REPEATED)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_repeated_values_are_decoded_within_the_budget(tmp_path, kind, on_error):
    values, options = REPEATED[kind]()
    pq.write_table(pa.table({"value": values}), tmp_path / "a.parquet", **options)
    stream = loader.read(tmp_path / "a.parquet", max_buffer_bytes=BUDGET, on_error=on_error)
    before, peak, count = arrow_bytes(), 0, 0
    for count, row in enumerate(stream, 1):
        peak = max(peak, arrow_bytes() - before)
        if count == len(values):
            assert row["value"] == (LONG if kind == "JSON" else values[-1].as_py())
    # For a moment, an older pyarrow reserves room for 1,024 such values, and never touches it.
    reserves = kind == "of one length" and int(pa.__version__.split(".")[0]) < 27
    assert count == len(values) and peak < 2 * BUDGET + reserves * 1024 * len(LONG)


def test_row_groups_are_held_once_and_one_at_a_time(tmp_path):
    size, rng = 8 << 20, random.Random(0)
    table = pa.table({"data": [rng.randbytes(size // 2048) for _ in range(3 * 2048)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2048, use_dictionary=False)
    stream = loader.read(tmp_path / "a.parquet", max_buffer_bytes=1 << 20)
    assert list(stream) == table.to_pylist()
    tracemalloc.start()
    try:
        assert sum(1 for _ in stream) == len(table)
        assert tracemalloc.get_traced_memory()[1] < 1.25 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_pieces_of_a_shard_share_its_footer(tmp_path, monkeypatch, on_error):
    paths = write_shards(tmp_path, "parquet", [40] * 6, group=1)
    stream = loader.read(paths, on_error=on_error).reshard()
    parses, spans = spy(monkeypatch, "__init__"), spy(monkeypatch, "spans")
    assert len(set(ids(stream.shuffle(buffer_size=10, seed=0)))) == 240
    assert len(parses) == 2 * 6  # one to count the pieces, and one to read them
    assert len(spans) <= 3 * 240


def test_few_footers_are_kept_on_a_small_budget(tmp_path, monkeypatch):
    paths = write_shards(tmp_path, "parquet", [2] * 6, group=1)
    parses = spy(monkeypatch, "__init__")
    assert len(ids(loader.read(paths * 2, max_buffer_bytes=1).reshard())) == 24
    assert len(parses) == 2 * 12


def test_a_footer_is_not_used_for_another_version(tmp_path, monkeypatch):
    def replacing(*given):
        if new.exists():
            new.replace(path)
        return decode(*given)

    path, decode = write(tmp_path / "a.parquet", range(3), group=1), ParquetShard.decode
    new = write(tmp_path / "new.parquet", range(10, 13), group=1, pad=100)
    monkeypatch.setattr(ParquetShard, "decode", replacing)
    assert ids(loader.read(path, prefetch_input_elements=0).reshard()) == [0, 11, 12]


def test_small_row_groups_are_decoded_ahead_within_the_budget(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", range(8000), pad=4000, group=20)
    decoded = spy(monkeypatch, "decode")
    stream = loader.read(path, max_buffer_bytes=4 << 20)
    leads = []
    for row in stream:
        if row["id"] % 2000 == 1000:
            time.sleep(0.1)  # A quick loop would leave the reader no time to get ahead.
        leads.append(20 * len(decoded) - row["id"])
    assert sorted(group for _, group, *_ in decoded) == list(range(400))
    assert 40 < max(leads) < (4 << 20) // 4000


def test_a_slow_look_at_the_first_rows_starts_no_fetches_ahead(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", range(10_000), pad=3000, group=1000)
    decoded = spy(monkeypatch, "decode")
    with closing(iter(loader.read(path))) as rows:
        next(rows)
        time.sleep(0.3)
    assert len(decoded) <= 4


@pytest.mark.parametrize("group", [300, 301, 302])  # Some share a call with the groups before.
def test_damage_that_is_decoded_ahead_waits_for_its_turn(tmp_path, group):
    path = write(tmp_path / "a.parquet", range(8000), pad=4000, group=20)
    start = pq.read_metadata(path).row_group(group).column(0).dictionary_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(8) + data[start + 8 :])
    rows, error = until_error(loader.read(path), loader.FormatError)
    assert ids(rows) == list(range(20 * group)) and f"row group {group}" in str(error)


def test_damage_to_a_row_group_in_the_footer_waits_for_its_turn(tmp_path, monkeypatch):
    def start_of(shard, column):
        return -1 if column.statistics.min == 6000 else original(shard, column)

    path = write(tmp_path / "a.parquet", range(8000), pad=4000, group=20)
    original = ParquetShard._start_of
    monkeypatch.setattr(ParquetShard, "_start_of", start_of)
    rows, error = until_error(loader.read(path), loader.FormatError)
    assert ids(rows) == list(range(6000)) and "row group 300" in str(error)
