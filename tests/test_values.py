"""Whatever can be read keeps its meaning on every path, or is refused by name."""

import datetime as dt
import io
import json
import os
import random
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import loader
from clips import by_soundfile, noise
from loader.formats.arrow_values import values_of
from support import plain
from values import LEAVES, json_value, meaning, nested

SEEDS = range(int(os.environ.get("SEEDS", 1)))
ROWS = 8
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be split")


def saved(table, path):
    """Write small batches, so that blocks are joined."""
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=3)
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=3)
    return path


def built(path, cache):
    builder = {".jsonl": "json"}.get(path.suffix, path.suffix[1:])
    return loader.load_dataset(builder, data_files=str(path), split="train", cache_dir=cache)


def column(rows, name="v"):
    return meaning([row[name] for row in sorted(rows, key=lambda row: row["id"])])


def as_text(value):
    """Return what JSON makes of a meaning, by the table in the docs."""
    if isinstance(value, dict):
        return {name: as_text(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(as_text, value))
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode()
    return str(value) if isinstance(value, Decimal | uuid.UUID) else value


def written(stream, path):
    """Return the shard as a stream, or None if the field is refused by its name."""
    try:
        return loader.read(loader.write(stream, path))
    except (TypeError, ValueError) as error:
        assert "'v'" in str(error) and not path.exists()
        return None


def check_read(path, values):
    stream, wanted = loader.read(path), meaning(values)
    assert column(stream) == wanted
    moved = stream.shuffle(buffer_size=5).parallel(2)
    assert column(moved) == column(stream.map(dict).parallel(2)) == wanted
    batches = [zip(batch["id"], batch["v"], strict=True) for batch in moved.batch(3)]
    assert column({"id": n, "v": v} for batch in batches for n, v in batch) == wanted


def check_dataset(path, values, cache):
    rows = built(path, cache)
    assert column(rows.shuffle().flatten_indices()) == meaning(values)
    assert rows[:0] == {"id": [], "v": []}
    # Each record is a batch of its own here, so all their types have to be united.
    alone = loader.concat([loader.from_items([row]) for row in rows])
    for make in (lambda: rows.map(dict), lambda: loader.Dataset._stored(alone._plan)):
        try:
            assert column(make()) == meaning(values)
        except TypeError as error:
            assert "'v'" in str(error) and is_unlike(values), error


def is_unlike(values):
    """Tell whether a column may be refused: for single values of two types, or huge integers."""
    kinds = {type(value) for value in values if value is not None}
    return len(kinds) > 1 or str(2**63) in str(values) or str(2**70) in str(values)


def check_writers(path, values, folder, may_be_refused):
    stream = loader.read(path)
    if copy := written(stream, folder / "copy.parquet"):
        assert column(copy) == meaning(values)
    assert copy or may_be_refused
    if copy := written(stream, folder / "copy.jsonl"):
        assert column(copy) == meaning(as_text(values))
    if copy := written(stream.select_columns("v"), folder / "copy.tar"):
        for sample, value in zip(copy.decode(), values, strict=True):
            [found] = (v for name, v in sample.items() if name.startswith("v"))
            if isinstance(value, str | bytes):
                assert found == (value.encode() if isinstance(value, str) else value)
            else:
                assert meaning(found) == meaning(as_text(value))
    if copy := written(stream, folder / "copy.tfrecord"):
        for example, value in zip(copy.parse_example(), values, strict=True):
            found, flat = example.get("v"), np.array(value, object).ravel()
            if value is None or not flat.size:
                assert found is None or not len(found)
            elif isinstance(flat[0], str | bytes):
                assert found == [v.encode() if isinstance(v, str) else v for v in flat]
            else:
                np.testing.assert_array_equal(found, flat.astype(found.dtype), strict=True)
                assert found.dtype == np.int64 or any(isinstance(v, float) for v in flat)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("leaf", range(len(LEAVES)))
def test_arrow_types(tmp_path, light_workers, monkeypatch, seed, leaf):
    monkeypatch.setattr("loader.writers.parquet._GROUP_ROWS", 3)
    rng = random.Random(f"{seed} {leaf}")
    for depth in (0, rng.randint(1, 2)):
        (folder := tmp_path / str(depth)).mkdir()
        array, values = nested(rng, LEAVES[leaf], depth)(rng, ROWS)
        table = pa.table({"id": range(ROWS), "v": array})
        try:
            path = saved(table, folder / rng.choice(["a.parquet", "a.arrow"]))
            assert path.suffix == ".arrow" or len(pq.ParquetFile(path).read()) == ROWS
        except (pa.ArrowException, OSError):  # Parquet lacks some types.
            path = saved(table, folder / "a.arrow")
        check_read(path, values)
        check_dataset(path, values, folder)
        lacking = any(name in str(array.type) for name in ("union", "interval", "json"))
        check_writers(path, values, folder, lacking)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", range(8))
def test_nested_json(tmp_path, light_workers, monkeypatch, seed, case):
    monkeypatch.setattr("loader.writers.parquet._GROUP_ROWS", 1 + case % 4)
    rng = random.Random(f"{seed} {case}")
    values = [[json_value(rng)] if case % 2 else {"k": json_value(rng)} for _ in range(ROWS)]
    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps({"id": n, "v": v}) + "\n" for n, v in enumerate(values)))
    check_read(path, values)
    check_dataset(path, values, tmp_path)
    check_writers(path, values, tmp_path, str(2**63) in str(values))


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_the_features_of_datasets(tmp_path, light_workers, kind):
    ds = pytest.importorskip("datasets")
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    image, sound = (
        {"bytes": b, "path": None} for b in (png.getvalue(), by_soundfile(noise(80, 1)))
    )
    calls = [{"city": "Oslo"}, {"days": 2}, {}]
    columns = {
        "grid": (ds.Array2D((None, 2), "float32"), [[0.5, 1.0]], None),
        "cube": (ds.Array3D((1, 1, 2), "int8"), [[[1, 2]]], None),
        "calls": (ds.List(ds.Json()), calls, list(map(json.dumps, calls))),
        "text": (ds.Translation(["en", "fr"]), {"en": "a", "fr": None}, None),
        "label": (ds.ClassLabel(names=["cat", "dog"]), 1, None),
        "images": (ds.List(ds.Image()), [image], None),
        "image": (ds.Image(), image, None),
        "audio": (ds.Audio(), sound, None),
    }
    schema = ds.Features({name: each[0] for name, each in columns.items()}).arrow_schema
    arrays = [pa.array([stored or value] * 4) for _, value, stored in columns.values()]
    storage = (getattr(each, "storage_type", each) for each in schema.types)
    table = pa.table([a.cast(s) for a, s in zip(arrays, storage, strict=True)], schema=schema)
    stream = loader.read(path := saved(table, tmp_path / f"a.{kind}"))
    copy = loader.read(loader.write(stream, tmp_path / "copy.parquet"))
    wanted = plain(next(iter(stream.decode(class_names=True))))
    assert wanted["label"] == "dog" and wanted["images"] == [plain(pixels)]
    for rows in (stream, stream.shuffle().parallel(2), built(path, tmp_path), copy):
        assert list(rows) == [{name: each[1] for name, each in columns.items()}] * 4
        assert plain(list(rows.decode(class_names=True))) == [wanted] * 4
    theirs = ds.Features.from_arrow_schema(pq.read_schema(tmp_path / "copy.parquet"))
    assert all(theirs[name] == columns[name][0] for name in ("calls", "label", "image"))
    media = stream.select_columns(["image", "audio"])
    sample = plain(next(iter(loader.read(loader.write(media, tmp_path / "a.tar")).decode())))
    assert (sample["image.png"], sample["audio.wav"]) == (wanted["image"], wanted["audio"])


def test_class_names_that_disagree_are_not_written(tmp_path):
    for name in "ab":
        features = {"label": {"_type": "ClassLabel", "names": [name]}}
        notes = {"huggingface": json.dumps({"info": {"features": features}})}
        saved(pa.table({"label": [0]}, metadata=notes), tmp_path / f"{name}.parquet")
    stream = loader.read([tmp_path / "a.parquet", tmp_path / "b.parquet"])
    apart = loader.read(loader.write(stream, tmp_path / "%d.parquet", max_count=1))
    assert [row["label"] for row in apart.decode(class_names=True)] == ["a", "b"]
    with pytest.warns(UserWarning, match="'label'"):
        [path] = loader.write(stream, tmp_path / "both.parquet")
    assert not pq.read_schema(path).metadata


@pytest.mark.parametrize("mode", ["1", "P", "RGBA", "CMYK", "I;16", "I", "F"])
def test_an_image_keeps_its_mode_in_a_dataset(mode):
    image = Image.new(mode, (2, 1), {"I": 70_000, "F": 0.5}.get(mode, 1))
    found = loader.Dataset.from_dict({"image": [image]})[0]["image"]
    assert (found.mode, found.tobytes()) == (mode, image.tobytes())


NOON = dt.datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    "values",
    [
        [1.5, True],
        ["a", b"a"],
        [0.5, 2**53 + 1],
        [-1, 2**63],
        [Decimal("0.1"), 0.5],
        [NOON, NOON.date()],
        [NOON, NOON.replace(tzinfo=dt.UTC)],
        [dt.time(1, tzinfo=dt.UTC)],
    ],
)
@pytest.mark.parametrize("group_rows", [1, 2])
def test_single_values_that_would_change_are_refused(tmp_path, monkeypatch, values, group_rows):
    monkeypatch.setattr("loader.writers.parquet._GROUP_ROWS", group_rows)
    with pytest.raises(TypeError, match="'v'"):
        loader.write([{"v": value} for value in values], tmp_path / "a.parquet")


def test_unlike_objects_that_json_cannot_hold(tmp_path):
    values = [[{"at": NOON}, {"data": b"\xff"}], [{"at": NOON, "n": 1}]]
    assert loader.Dataset.from_dict({"v": values})["v"] == values
    with pytest.raises(TypeError, match=r"'v'.*different keys"):
        loader.write([{"v": value} for value in values], tmp_path / "a.parquet")


def test_pairs_are_a_map_only_if_no_list_could_hold_them(tmp_path):
    row = {"spans": [(0, 5)], "counts": [("cat", 2)]}
    [found] = loader.read(loader.write([row], tmp_path / "a.parquet"))
    assert found == {"spans": [[0, 5]], "counts": [("cat", 2)]}


@pytest.mark.parametrize("row", [[], None])
def test_a_run_of_rows_with_no_items_of_nested_tensors(row):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((1, 2, 3), "f4"))
    inner = pa.LargeListArray.from_arrays([0, 1], tensors)
    outer = pa.ListArray.from_arrays([0, 1, 1], inner, mask=pa.array([False, row is None]))
    assert values_of(outer.slice(1)) == [row] and values_of(outer.slice(2)) == []
