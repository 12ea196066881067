"""Each program here runs with the real `datasets` and with `loader.hf`, and must give the same."""

import asyncio
import gc
import io
import json

import numpy as np
import PIL.Image
import pyarrow.compute as pc
import pytest
from both_sides import (
    LEAKS,
    assert_resumes,
    assert_same,
    datasets,
    generate,
    load,
    source,
    write_shards,
)

import loader.hf
from support import tar_bytes

pytestmark = [LEAKS, pytest.mark.filterwarnings("ignore:To copy construct from a tensor")]
STOPS = ["first_exhausted", "all_exhausted", "all_exhausted_without_replacement"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


async def slowly(row, index):
    await asyncio.sleep(0)
    return {"index": index}


async def is_even(row):
    return row["id"] % 2 == 0


def edited(row):
    row["x"] = row.pop("text")
    return row


def cast(lib, d):
    features = d.features.copy()
    features["id"], features["x"] = lib.Value("string"), lib.Value("float32")
    features["tokens"] = lib.Sequence(lib.Value("float64"))
    return d.cast(features)


PROGRAMS = {
    "async map": lambda lib, d: d.map(slowly, with_indices=True),
    "async filter": lambda lib, d: d.filter(is_even),
    "edit in place": lambda lib, d: d.map(edited, remove_columns=["id", "tokens"]),
    "remove and return": lambda lib, d: d.map(lambda r: {"x": 1}, remove_columns=["x", "id"]),
    "only remove": lambda lib, d: d.map(remove_columns="x"),
    "one batch": lambda lib, d: d.map(
        lambda ids: {"sum": [sum(ids)]}, False, "id", True, None, remove_columns=d.column_names
    ),
    "declared features": lambda lib, d: d.map(dict, features=d.features),
    "add_column": lambda lib, d: d.add_column("n", list(range(99))),
    "rename": lambda lib, d: d.rename_columns({"id": "n", "x": "y"}).select_columns(["y", "n"]),
    "cast": cast,
    "class labels": lambda lib, d: d.cast_column("id", lib.ClassLabel(num_classes=600)).take(2),
    "reshard": lambda lib, d: d.reshard().shard(4, 1, contiguous=False),
    "repeat for ever": lambda lib, d: d.take(3).repeat(None).take(8),
    "take, then shard": lambda lib, d: d.take(9).shard(2, 1),
    "by_column": lambda lib, d: d.map(lambda r: {"g": r["id"] // 100}).batch(by_column="g"),
    "side by side": lambda lib, d: lib.concatenate_datasets(
        [d.select_columns("id").map().take(12), d.select_columns("text").skip(2)], axis=1
    ),
    "split twice": lambda lib, d: lib.distributed.split_dataset_by_node(
        lib.distributed.split_dataset_by_node(d, 1, 2, "examples"), 0, 2
    ),
    "a map on tensors": lambda lib, d: d.with_format("torch").map(lambda r: {"y": r["x"] * 2}),
    "a map on arrays": lambda lib, d: (
        d.with_format("numpy").map(lambda b: {"y": b["x"] * 2}, batched=True).select_columns("y")
    ),
    "a filter on tables": lambda lib, d: (
        d.with_format("arrow").filter(lambda t: pc.less(t["id"], 200), batched=True).with_format()
    ),
    "a map on frames": lambda lib, d: (
        d.select_columns("id")
        .with_format("pandas")
        .map(lambda frame: frame.assign(n=frame["id"] + 1), batched=True, batch_size=4)
        .with_format(None)
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_and_resumes(data, name):
    def program(library):
        return PROGRAMS[name](library, source(library, data))

    count = len(assert_same(program))
    assert_resumes(lambda: program(loader.hf), {1, count // 2, count})


@pytest.mark.parametrize("kind", ["parquet", "generator"])
@pytest.mark.parametrize("format", [None, "torch", "numpy", "arrow", "pandas"])
def test_formats(data, kind, format):
    def rows(library):
        return source(library, data, kind, [1, 3]).with_format(format)

    assert_same(rows)
    assert_same(lambda library: rows(library).batch(3))
    assert_same(lambda library: rows(library).remove_columns(["text"]).iter(3, True))


def test_columns_and_splits(data):
    def splits(library):
        files = {"train": str(data / "[0-3].json"), "test": str(data / "5.json")}
        loaded = library.load_dataset("json", data_files=files, streaming=True)
        named = loaded.map(lambda row, split: {"split": split}, with_split=True)
        kept = named.filter(lambda row: row["id"] % 2).remove_columns("x")
        return [repr(loaded), loaded.column_names, str(kept["test"].split), *kept["test"]["split"]]

    assert "test" in [value for _, value in assert_same(splits)[2:]]


FILES = {
    "json": '{"n": 1, "f": 1, "at": "2020-01-01", "s": {"a": 1}, "u": {"a": 1}, "l": []}\n'
    '{"n": 2, "f": 1.5, "at": "2020-01-02T10:00:00Z", "s": {"b": 2}, "u": {"a": 0.5}, "z": "y"}\n',
    "csv": "n,word,gap,code\n1,x,1,a7\n2,,,a10\n3,NA,3,a11\n",
    "text": "one\n\nthree\n",
}


@pytest.mark.parametrize("builder", FILES)
def test_values_of_text_formats(tmp_path, builder):
    (path := tmp_path / "rows").write_text(FILES[builder])
    assert_same(lambda library: load(library, builder, str(path)))


def test_options_of_the_formats(data, tmp_path):
    (table := tmp_path / "a.csv").write_text("007;cat\n010;dog\n")
    (nested := tmp_path / "a.json").write_text(json.dumps({"data": [{"a": 1}, {"a": 2}]}))

    def with_features(lib):
        features = lib.Features(code=lib.Value("string"), pet=lib.ClassLabel(names=["cat", "dog"]))
        return load(lib, "csv", str(table), sep=";", column_names=[*features], features=features)

    assert_same(with_features)
    assert_same(lambda lib: lib.IterableDataset.from_json(str(nested), field="data")["a"])
    assert_same(lambda lib: source(lib, data, columns=["id"], filters=[("id", ">", 204)]))


def test_files_in_a_folder_and_line_breaks(data, tmp_path):
    (text := tmp_path / "a.txt").write_bytes(b"one\r\n\nthree\n")
    assert_same(lambda lib: load(lib, "text", str(text), keep_linebreaks=True))
    assert_same(lambda lib: load(lib, "json", "[01].json", data_dir=str(data)))
    assert_same(lambda lib: load(lib, str(data), {"train": "1.json"}))


def test_features_of_a_generator():
    def program(lib):
        features = lib.Features(id=lib.Value("string"), tokens=[lib.Value("int32")])
        return lib.IterableDataset.from_generator(generate, features, {"shards": [1, 4]})

    assert_same(program)


def png(shade):
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3) + shade
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for shade, name in enumerate(["pets/cat/a.png", "pets/cat/b.png", "pets/dog/c.png"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(shade))
    features = datasets.Features(
        image=datasets.Image(),
        more=datasets.List(datasets.Image()),
        label=datasets.ClassLabel(names=["cat", "dog"]),
        notes=datasets.Json(),
        grid=datasets.Array2D((1, 2), "int32"),
    )
    columns = {"image": [png(0), None], "more": [[png(1)], []], "label": [1, 0]}
    columns |= {"grid": [[[1, 2]]] * 2, "notes": [{"a": 1}, {"b": 2}]}
    datasets.Dataset.from_dict(columns, features).to_parquet(folder / "a.parquet")
    sample = {"k.png": png(0), "k.cls": b"3", "k.json": b'{"a": 1}', "k.txt": b"hi", "k.bin": b"x"}
    (folder / "a.tar").write_bytes(tar_bytes(sample.items()))
    return folder


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, d: d,
        lambda lib, d: d.cast_column("image", lib.Image(mode="RGB")),
        lambda lib, d: d.remove_columns(["notes"]).decode(False),
        lambda lib, d: d.take(1).map(lambda row: {"size": row["image"].size}),
        lambda lib, d: d.rename_column("image", "picture").batch(2),
        lambda lib, d: d.take(1).with_format("torch"),
        lambda lib, d: lib.interleave_datasets([d, d.remove_columns("label")]),
    ],
)
def test_images_in_parquet(pictures, program):
    assert_same(lambda lib: program(lib, load(lib, "parquet", str(pictures / "a.parquet"))))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_images_are_turned_upright(format, orientation):
    image = PIL.Image.open(io.BytesIO(png(0))).convert("RGB")
    (exif := image.getexif())[0x0112] = orientation
    image.save(file := io.BytesIO(), format, exif=exif)

    def program(library):
        rows = library.Dataset.from_dict({"file": [file.getvalue()]})
        return rows.to_iterable_dataset().cast_column("file", library.Image())

    [row] = assert_same(program)
    assert len(row["file"][2]) == (3 if orientation == 6 else 2)


def test_images_in_folders_in_tars_and_by_path(pictures):
    def by_path(library):
        rows = library.Dataset.from_dict({"file": [str(pictures / "pets/dog/c.png")]})
        return rows.to_iterable_dataset().cast_column("file", library.Image())

    assert_same(by_path)
    assert_same(lambda lib: load(lib, str(pictures / "pets"), None))
    assert_same(lambda lib: load(lib, "imagefolder", None, data_dir=str(pictures / "pets")))
    assert_same(lambda lib: load(lib, "webdataset", str(pictures / "a.tar")))


@pytest.mark.parametrize("stop", STOPS)
def test_sources_in_turn_with_an_empty_one(data, stop):
    def program(library):
        rows = source(library, data, shards=[1])
        parts = [rows, rows.filter(lambda row: False), source(library, data, shards=[0])]
        return library.interleave_datasets(parts, stopping_strategy=stop)

    assert_resumes(lambda: program(loader.hf), range(len(assert_same(program)) + 1))


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("library", [datasets, loader.hf])
def test_a_weighted_draw_stops_at_the_row_that_exhausts_a_source(data, library, stop):
    def program():
        parts = [source(library, data, shards=[shard]) for shard in (1, 2)]
        return library.interleave_datasets(parts, [0.6, 0.4], seed=3, stopping_strategy=stop)

    numbers = list(program()["id"])
    wholes = [100, 101, 102], list(range(200, 209))
    drawn = [[n for n in numbers if n in whole] for whole in wholes]
    assert all(own == (whole * 50)[: len(own)] for own, whole in zip(drawn, wholes, strict=True))
    spare = [len(own) - len(whole) for own, whole in zip(drawn, wholes, strict=True)]
    assert spare.pop(numbers[-1] // 100 - 1) == 0
    assert {STOPS[0]: spare[0] < 0, STOPS[1]: spare[0] >= 0, STOPS[2]: spare[0] == 0}[stop]
    if library is loader.hf:
        assert_resumes(program, range(0, len(numbers) + 1, 3))


def test_a_folder_with_metadata(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(png(1))
    (tmp_path / "metadata.csv").write_text("file_name,age\ncat/a.png,2\ndog/a.png,7\n")
    assert_same(lambda lib: load(lib, "imagefolder", None, data_dir=str(tmp_path)))
    gc.collect()  # or a later test is blamed for the file that `datasets` leaves open


@pytest.mark.parametrize("library", [datasets, loader.hf])
def test_rows_that_are_held_out_after_a_shuffle_stay_out_in_later_epochs(data, library):
    def training(epoch):
        (rest := rows.skip(9)).set_epoch(epoch)
        return rest

    # A larger buffer would move some rows across the cut, in both libraries.
    rows = source(library, data).shuffle(seed=1, buffer_size=1, max_buffer_input_shards=2)
    held_out = list(rows.take(9)["id"])
    for epoch in range(4):
        assert sorted([*held_out, *training(epoch)["id"]]) == sorted(rows["id"])
    if library is loader.hf:
        assert_resumes(lambda: training(2), [5])
