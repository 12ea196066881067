"""Each record keeps its own shard's features and column types, whatever it is joined with."""

import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.arrow_block import ArrowBlock
from loader.records import ListBlock, MixedBlock, concat
from support import consume, plain, resumed, saved, until_error

NAMES = [["ant", "bee"], ["oak", "elm"], ["bee", "ant"]]
ROWS = 40
DTYPES = ["float16", "float32", "int8", "uint16", "uint64", "bool"]


def shard(path, columns, features=None):
    table = pa.table(columns)
    if features:
        notes = {"huggingface": json.dumps({"info": {"features": features}})}
        table = table.replace_schema_metadata(notes)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=15)
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, 15)
    return path


def labelled(path, names, **more):
    labels = [row % 2 for row in range(ROWS)]
    columns = {"truth": [names[n] for n in labels], "label": labels, **more}
    return shard(path, columns, {"label": {"_type": "ClassLabel", "names": names}})


def is_right(rows, count):
    return [row["label"] for row in rows] == [row["truth"] for row in rows] and len(rows) == count


def table_of(paths, cache, **options):
    files = list(map(str, paths))
    kind = paths[0].suffix[1:]
    return loader.load_dataset(kind, data_files=files, split="train", cache_dir=cache, **options)


EXTRAS = {
    "nothing": {},
    "a column": {"extra": [0.5] * ROWS},
    "a dictionary": {"extra": pa.array(["x"] * ROWS).dictionary_encode()},
    "a view": {"extra": pa.array(["x"] * ROWS, pa.string_view())},
}


def ring(paths):
    return loader.read(paths, cycle_length=3)


def mixed(paths):
    return loader.mix([loader.read(path) for path in paths], stop="all")


JOINS = {
    "ring": ring,
    "shuffle": lambda paths: loader.read(paths).shuffle(buffer_size=25),
    "filter": lambda paths: ring(paths).filter(bool).shuffle(),
    "columns": lambda paths: ring(paths).remove_columns("extra").shuffle(buffer_size=9),
    "mix": mixed,
    "interleave": lambda paths: loader.from_items(paths).interleave(loader.read, cycle_length=3),
    "parallel": lambda paths: ring(paths).shuffle(buffer_size=9).parallel(2),
}


@pytest.mark.filterwarnings("ignore:.*by stride")
@pytest.mark.usefixtures("light_workers")
@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("kind", ["parquet", "arrow"])
class TestInAStream:
    def test_class_names(self, tmp_path, kind, extra, join):
        paths = [
            labelled(tmp_path / f"{n}.{kind}", names, **(EXTRAS[extra] if n else {}))
            for n, names in enumerate(NAMES)
        ]
        stream = JOINS[join](paths).decode(class_names=True)
        first = consume(stream, 50)
        assert is_right([*first, *resumed(stream, saved(stream))], 3 * ROWS)

    def test_dtypes(self, tmp_path, recut, kind, extra, join):
        recut(len(extra + join))
        columns = {name: np.ones(ROWS, name) for name in DTYPES}
        required = pa.schema(field.with_nullable(False) for field in pa.table(columns).schema)
        tables = [
            {**columns, **EXTRAS[extra]},
            dict(reversed(columns.items())),
            pa.table(columns, required),
        ]
        paths = [shard(tmp_path / f"{n}.{kind}", table) for n, table in enumerate(tables)]
        batches = list(JOINS[join](paths).batch(30))
        expected = {name: plain(np.ones(30, name)) for name in DTYPES}
        assert [{name: plain(b[name]) for name in DTYPES} for b in batches] == [expected] * 4


@pytest.mark.parametrize("weights", [[1, 1], [50, 1]])
def test_beside_a_source_with_no_columns(tmp_path, recut, weights):
    recut(3)
    items = loader.from_items([{"truth": 7, "label": 7, "x": np.float32(1)}] * 300)
    path = labelled(tmp_path / "a.parquet", NAMES[0], x=np.ones(ROWS, "float32"))
    stream = loader.mix([items, loader.read(path)], weights, stop="all").shuffle(buffer_size=20)
    rows = list(stream.select_columns("label", "truth").decode(class_names=True))
    assert is_right(rows, 300 + ROWS)
    assert {str(x.dtype) for (x,) in stream.to_tuple("x").batch(16)} == {"float32"}
    assert list(stream) == list(
        loader.mix([items, loader.read(path).map(dict)], weights, stop="all").shuffle(
            buffer_size=20
        )
    )


def test_in_a_mix_too_a_map_is_known_to_lose_class_names(tmp_path):
    source = loader.read(labelled(tmp_path / "a.parquet", NAMES[0]))
    stream = loader.mix([source, source.map(dict)]).decode(class_names=True)
    assert "before any map" in str(until_error(stream, ValueError)[1])


def test_a_column_whose_own_types_differ_follows_the_rule_for_python_values(tmp_path):
    first = {"a": np.int8([1]), "b": np.float32([1]), "c": [True], "d": np.int8([1])}
    second = {"a": np.int16([2]), "b": np.int8([2]), "c": [2], "d": pa.array([None], pa.int8())}
    paths = [shard(tmp_path / f"{n}.parquet", each) for n, each in enumerate([first, second])]
    assert plain(list(loader.read(paths).batch(2))) == [
        {"a": ("int64", [1, 2]), "b": ("float64", [1, 2]), "c": [True, 2], "d": [1, None]}
    ]
    assert [str(b["a"].dtype) for b in loader.read(paths).shuffle().batch(1)] in (
        ["int8", "int16"],
        ["int16", "int8"],
    )


def test_the_records_before_a_missing_column_keep_their_names(tmp_path):
    paths = [
        labelled(tmp_path / "0.parquet", NAMES[0], x=range(ROWS)),
        labelled(tmp_path / "1.parquet", NAMES[1]),
    ]
    stream = loader.read(paths, cycle_length=2, block_length=3).rename_column("x", "y")
    rows, error = until_error(stream.decode(class_names=True), KeyError)
    assert is_right(rows, 3) and "1.parquet, row 1" in error.__notes__[0]


def test_media_are_looked_for_beside_their_own_shard(tmp_path):
    paths = []
    for name in "ab":
        columns = {"truth": [name] * 9, "label": [[{"bytes": None, "path": "x"}]] * 9}
        features = {"label": {"_type": "List", "feature": {"_type": "Audio"}}}
        paths.append(shard(tmp_path / name / "0.parquet", columns, features))
        (tmp_path / name / "x").write_text(name)
    for source in (loader.read(paths), table_of(paths, tmp_path / "cache")):
        rows = list(source.shuffle().decode(decoders={"label": bytes.decode}))
        assert len(rows) == 18 and all(row["label"] == [row["truth"]] for row in rows)


@pytest.mark.parametrize("cycle_length", [1, 4])
@pytest.mark.parametrize("extra", ["nothing", "a column", "a dictionary"])
def test_one_table_gives_each_row_its_own_names(tmp_path, extra, cycle_length):
    paths = [labelled(tmp_path / f"{n}.parquet", NAMES[n], **EXTRAS[extra]) for n in range(3)]
    paths.insert(2, shard(tmp_path / "bare.parquet", {"truth": [None] * 5, "label": [1] * 5}))
    stream = loader.read(paths, cycle_length=cycle_length).decode(class_names=True)
    table = table_of(paths, tmp_path / "cache", cycle_length=cycle_length)
    assert table.column_names == ["truth", "label", *EXTRAS[extra]]
    named = table.decode(class_names=True)
    assert named["label"] == [row["label"] for row in stream] and named["label"].count(1) == 5
    named = named.filter(lambda row: row["truth"]).shuffle()
    flattened = pickle.loads(pickle.dumps(named.flatten_indices()))
    for rows in (named, flattened, named.to_iterable_dataset(2).shuffle()):
        assert is_right(list(rows), 3 * ROWS)
    assert named.rename_column("label", "y")[:]["y"] == named["truth"]
    assert named[:0]["label"] == []


@pytest.mark.parametrize("cycle_length", [1, 2])
def test_a_table_keeps_names_and_dtypes_beside_other_columns(tmp_path, cycle_length):
    paths = [
        labelled(tmp_path / f"{n}.parquet", NAMES[0], x=np.ones(ROWS, "int8"), **EXTRAS[extra])
        for n, extra in enumerate(["a dictionary", "nothing"])
    ]
    table = table_of(paths, tmp_path / "cache", cycle_length=cycle_length)
    assert is_right(list(table.decode(class_names=True)), 2 * ROWS)
    assert {str(batch["x"].dtype) for batch in table.to_iterable_dataset().batch(7)} == {"int8"}


def test_a_column_of_arrays_does_not_change_the_dtype_of_its_neighbour():
    columns = {"x": np.float32([1, 2, 3]), "grid": np.arange(12, dtype="uint8").reshape(3, 2, 2)}
    stream = loader.Dataset.from_dict(columns).to_iterable_dataset()
    assert plain(list(stream.batch(3))) == [plain(columns)]
    assert plain(list(stream.to_tuple("grid", "x").batch(3))) == [
        plain((columns["grid"], columns["x"]))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_blocks_behave_as_lists_of_their_records(seed):
    rng = random.Random(seed)

    def new(number):
        name = rng.choice("ab")
        rows = [{name: 10 * number + n} for n in range(rng.randrange(1, 4))]
        in_arrow = rng.random() < 0.7
        return ArrowBlock(pa.RecordBatch.from_pylist(rows)) if in_arrow else ListBlock(rows), rows

    pairs = [new(number) for number in range(6)]
    for _ in range(30):
        chosen = rng.sample(pairs, 3)
        block, rows = concat([b for b, _ in chosen]), [r for _, each in chosen for r in each]
        order = rng.sample(range(len(rows)), len(rows))
        block, rows = block.permuted(np.array(order)), [rows[n] for n in order]
        start = rng.randrange(len(rows))
        pairs.append((block.slice(start, start + 9), rows[start : start + 9]))
        assert block.rows() == rows and pairs[-1][0].rows() == pairs[-1][1]
        assert not isinstance(block, MixedBlock) or len(block.parts) <= 3
