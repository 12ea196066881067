import datetime as dt
import itertools
import json
import math
import random
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.filters import Filters
from loader.formats.parquet import ParquetShard, footer_length
from support import (
    assert_reads_and_resumes,
    consume,
    flat,
    ids,
    on_ranks,
    parquet_bytes,
    resumed,
    saved,
    until_error,
    write,
    write_shards,
)

OPERATORS = ["==", "=", "!=", "<", "<=", ">", ">=", "in", "not in"]
TIMES = [dt.datetime(2024, 1, day, microsecond=day) for day in (1, 2, 3)]
IN_JSON = {
    "int": (pa.int64(), [-5, 0, 3, 2**40]),
    "float": (pa.float64(), [-math.inf, -1.5, 0.1, 3.0, math.nan]),
    "text": (pa.string(), ["", "a", "z", "é", "😀"]),
    "bool": (pa.bool_(), [False, True]),
}
COLUMNS = IN_JSON | {
    "float32": (pa.float32(), [0.1, 0.5, 0.7, math.nan]),
    "uint32": (pa.uint32(), [1, 2**31, 2**32 - 1]),
    "bytes": (pa.binary(), [b"\0", b"a", b"\xff"]),
    "category": (pa.dictionary(pa.int8(), pa.string()), ["de", "en", "fr"]),
    "date": (pa.date32(), [time.date() for time in TIMES]),
    "ns": (pa.timestamp("ns"), TIMES),
    "zoned": (pa.timestamp("us", "UTC"), [time.replace(tzinfo=dt.UTC) for time in TIMES]),
    "decimal": (pa.decimal128(5, 2), [Decimal("-1.25"), Decimal("0.10"), Decimal("7.00")]),
}


def random_table(rng, columns):
    """Its values come in runs, so that statistics rule many row groups out."""
    found = {"id": range(60)}
    for name, (kind, values) in columns.items():
        runs = ([rng.choice([*values, None])] * rng.randint(1, 6) for _ in range(60))
        found[name] = pa.array(flat(runs)[:60], kind)
    return pa.table(found)


def random_filters(rng, columns):
    def condition():
        name, operator = rng.choice(list(columns)), rng.choice(OPERATORS)
        values = columns[name][1]
        if "in" not in operator:
            return name, operator, rng.choice(values)
        return name, operator, [rng.choice(values), *rng.sample([*values, None], rng.randrange(3))]

    lists = [[condition() for _ in range(rng.choice([1, 1, 2]))] for _ in range(rng.randint(1, 2))]
    return lists[0] if len(lists) == 1 else lists


@pytest.mark.parametrize(("kind", "count"), [("parquet", 70), ("arrow", 25), ("jsonl", 70)])
def test_the_records_are_those_that_pyarrow_keeps(tmp_path, kind, count):
    rng, path = random.Random(kind), tmp_path / f"a.{kind}"
    columns = IN_JSON if kind == "jsonl" else COLUMNS
    table = random_table(rng, columns)
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=4)
    elif kind == "arrow":
        pyarrow.feather.write_feather(table, path, chunksize=7)
    else:
        rows = ({n: v for n, v in row.items() if v is not None} for row in table.to_pylist())
        path.write_text("\n".join(map(json.dumps, rows)))
    for _ in range(count):
        filters = random_filters(rng, columns)
        expected = table.filter(pq.filters_to_expression(filters)).select(["id"]).to_pylist()
        assert list(loader.read(path, filters=filters, columns=["id"])) == expected, filters


def test_types_that_pyarrow_cannot_compare_as_they_are(read):
    columns = {"id": [0, 1], "big": pa.array([1, 2**64 - 1], pa.uint64()), "none": [None, None]}
    columns |= {"view": pa.array(["a", "b"], pa.string_view()), "half": np.array([1, 2], "f2")}
    data = parquet_bytes(pa.table(columns), row_group_size=1)
    for condition in [("big", ">", 1), ("view", "in", {"b"}), ("half", ">=", np.float32(1.5))]:
        assert ids(read("a.parquet", data, filters=[condition, ("none", "not in", [3])])) == [1]
    assert not ids(read("a.parquet", data, filters=[[("none", "!=", "x")], [("id", "in", [])]]))


def test_times_compare_across_zones_and_units(read):
    zoned = pa.array([0, 7200], pa.timestamp("s", "+09:00"))
    table = pa.table({"id": [0, 1], "zoned": zoned, "naive": zoned.cast(pa.timestamp("s"))})
    data, at = parquet_bytes(table, row_group_size=1), dt.datetime(1970, 1, 1, 2, tzinfo=dt.UTC)
    nanoseconds = np.datetime64("1970-01-01T01", "ns")
    for condition in [("zoned", ">=", at), ("zoned", "in", [at]), ("naive", ">", nanoseconds)]:
        assert ids(read("a.parquet", data, filters=[condition])) == [1]


@pytest.mark.filterwarnings("ignore:.*cannot be split", "ignore:.*nothing left to read")
@pytest.mark.parametrize("kind", ["parquet", "jsonl", "jsonl.gz", "csv", "tar"])
def test_a_filtered_read_resumes_skips_and_is_shared(tmp_path, recut, light_workers, kind):
    recut(len(kind))
    expected = [2, 3, 20, 21, 22, 29, 2001, 2015]
    column, kept = ("cls", "txt") if kind == "tar" else ("id", "text")
    values = map(str, expected) if kind == "tar" else expected
    paths = write_shards(tmp_path, kind, [30, 10, 30], group=4)
    stream = loader.read(paths, filters=[(column, "in", values)], columns=[kept])
    assert {name for row in stream for name in row if name[0] != "_"} == {kept}
    stream = stream.map(lambda row: int(re.search(r"\d+", str(row[kept]))[0]))
    assert_reads_and_resumes(stream, expected)
    assert stream.count() == len(expected)
    shuffled = stream.shuffle(buffer_size=3)
    assert_reads_and_resumes(shuffled, list(shuffled))
    assert sorted(flat(on_ranks(stream.skip(3).parallel(2), 2))) == expected[3:]
    before = on_ranks(shuffled, 5)
    seen, states = flat(consume(rank, 1) for rank in before), list(map(saved, before))
    assert sorted(seen + flat(resumed(r, states) for r in on_ranks(shuffled, 3))) == expected


def test_row_groups_that_are_ruled_out_are_neither_fetched_nor_dealt(site):
    path = write(site.folder / "a.parquet", range(2000), pad=5000, group=25)
    stream = loader.read(site.url("a.parquet"), filters=[("id", ">=", 1900)])
    assert ids(stream) == list(range(1900, 2000))
    assert site.stats()["bytes_sent"] < path.stat().st_size / 10
    assert [len(list(rank)) for rank in on_ranks(stream, 4)] == [25] * 4
    assert stream.reshard().num_shards == 4 and next(iter(stream.batch(2)))["id"].dtype == np.int64


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "tar"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_filter_that_does_not_fit_is_an_error(tmp_path, kind, on_error):
    path, text = write(tmp_path / f"a.{kind}", range(9)), "txt" if kind == "tar" else "text"
    for condition, cause in [
        (("typo", "==", 1), "'typo'"),
        (("typo", "not in", [1]), "'typo'"),
        ((text, "==", 1), "the filter .* cannot be applied to .*(str|bytes)"),
        ((text, "not in", [True]), "cannot be applied"),
    ]:
        with pytest.raises(loader.FormatError, match=cause) as caught:
            list(loader.read(path, filters=[condition], on_error=on_error))
        assert caught.value.shard == str(path) and str(caught.value).count(str(path)) == 1


def test_a_damaged_schema_does_not_abort_the_reading_of_statistics():
    table = pa.table({"f": [1.0], "d": pa.array([1], pa.decimal128(9, 2)), "t": TIMES[:1]})
    data, refused = parquet_bytes(table, store_schema=False), 0
    filters = Filters.of([[("f", ">", 9)], [("d", ">", 9)], [("t", ">", TIMES[1])]])
    footer = data[-footer_length("a", data, len(data)) :]
    assert not ParquetShard("a", footer, len(data), None, None, filters).groups
    for at, bit in itertools.product(range(70), (1, 2, 8)):
        damaged = footer[:at] + bytes([footer[at] ^ bit]) + footer[at + 1 :]
        try:
            ParquetShard("a", damaged, len(data), None, None, filters)
        except loader.FormatError:
            refused += 1
    assert refused


def test_a_record_that_does_not_fit_comes_after_those_before_it(read):
    stream = read("a.jsonl", '{"id": 1}\n{"id": "2"}\n', filters=[("id", "<", 5)])
    records, error = until_error(stream, loader.FormatError)
    assert ids(records) == [1] and "line 2" in str(error) and "the str '2'" in str(error)
    with pytest.raises(loader.FormatError, match="need fields, not list"):
        list(read("b.jsonl", "[1]", filters=[("id", "<", 5)]))


def test_a_rare_field_is_known_to_every_piece_of_its_shard(read):
    data = '{"id": 0, "rare": 1}\n' + '{"id": 1}\n' * 20
    assert ids(flat(on_ranks(read("a.jsonl", data, filters=[("rare", "==", 1)]), 3))) == [0]
    with pytest.raises(loader.FormatError, match="no record has the field 'rear'"):
        list(read("a.jsonl", data, filters=[("rear", "==", 1)]).distribute(1, 3))


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ([], "empty list"),
        (("id", "==", 1), "a list of conditions"),
        ([("id", 1)], r"\(column, operator, value\)"),
        ([("id", "~", 1)], "must be one of"),
        ([("id", "in", "abc")], "a list or a set"),
        ([("id", "in", [1, "a"])], "several types"),
        ([("id", "==", None)], r"'in' or 'not in' with \[None\]"),
        ([("id", "==", [1])], "needs a number"),
    ],
)
def test_malformed_filters_fail_at_the_call(filters, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        loader.read("a.parquet", filters=filters)


def test_states_tables_and_configs_tell_filters_apart(tmp_path):
    path = write(tmp_path / "a.parquet", range(9))
    config = tmp_path / "a.toml"
    config.write_text(f'[read]\nurls = "{path}"\nfilters = [["id", "in", [7, 1, 4]]]')
    stream = loader.read(path, filters=[("id", "in", {1, 4, 7})])
    consume(stream, 1)
    assert ids(resumed(loader.from_config(config), saved(stream))) == [4, 7]
    for filters, expected in [(None, list(range(9))), ([("id", "<", 2)], [0, 1])]:
        with pytest.raises(loader.StateError, match="filters changed"):
            loader.read(path, filters=filters).load_state_dict(saved(stream))
        options = {"data_files": str(path), "split": "train", "cache_dir": tmp_path / "cache"}
        assert ids(loader.load_dataset("parquet", filters=filters, **options)) == expected
    assert len(loader.load_dataset("parquet", filters=[("id", "<", 0)], **options)) == 0


@pytest.fixture
def hive(tmp_path):
    folders = {"lang": ["en", "a/b c=%é", None, "en"], "year": [2020, -1, 2020, None]}
    table = pa.table({"id": range(4), "big": [1, 1, 1, 2**31], **folders})
    pq.write_to_dataset(table, tmp_path / "run=1", partition_cols=["lang", "year", "big"])
    return tmp_path / "run=1"


@pytest.mark.parametrize(
    "filters",
    [
        None,
        [("lang", "==", "a/b c=%é")],
        [("lang", "!=", "en")],
        [("year", "not in", [2020])],
        [[("year", ">", 0), ("id", ">", 0)], [("big", "==", "2147483648")]],
        [("lang", "==", "none")],
    ],
)
def test_hive_folders_give_the_columns_that_pyarrow_gives(hive, filters):
    table = pq.read_table(hive, partitioning=pyarrow.dataset.HivePartitioning.discover())
    table = table.filter(pq.filters_to_expression(filters)) if filters else table
    stream = loader.read(hive, partitioning="hive", filters=filters)
    assert list(stream) == table.to_pylist() and stream.count() == len(table)
    for columns in (["year", "id"], ["lang"]):
        stream = loader.read(hive, partitioning="hive", filters=filters, columns=columns)
        assert list(stream.reshard()) == table.select(columns).to_pylist()
    options = {"partitioning": "hive", "filters": filters, "cache_dir": hive.parent / "cache"}
    built = loader.load_dataset("parquet", data_files=str(hive), split="train", **options)
    assert list(built) == table.to_pylist()


def test_hive_folders_that_are_ruled_out_are_not_opened(tmp_path):
    for year, text in [(2023, "damaged"), (2024, '{"id": 1, "year": "old"}')]:
        (tmp_path / f"year={year}").mkdir()
        (tmp_path / f"year={year}/a.jsonl").write_text(text)

    def read(*condition):
        return loader.read(f"{tmp_path}/*/*.jsonl", partitioning="hive", filters=[condition])

    assert list(read("year", ">", 2023)) == [{"id": 1, "year": 2024}]
    assert read("year", ">", 2023).num_shards == 1 and not list(read("year", ">", 2024))
    with pytest.raises(loader.FormatError, match="cannot be applied to the int 2023"):
        list(read("year", "==", "2024"))


def test_media_files_are_filtered_by_what_the_listing_knows(tmp_path):
    for name in ("cat/a.jpg", "dog/b.jpg", "dog/c.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    stream = loader.read(tmp_path, filters=[("label_name", "==", "dog")], columns=["label"])
    assert [(row["__key__"], row["label"]) for row in stream] == [("dog/b", 1), ("dog/c", 1)]
    assert stream.num_shards == stream.count() == 2
