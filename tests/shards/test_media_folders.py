"""Folders of media files, with their labels and metadata."""

import json

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from PIL import Image

import loader
from support import assert_reads_and_resumes, ids, on_ranks, parquet_bytes, until_error, write


def picture(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), shade).save(path, "png" if path.suffix == ".png" else "jpeg")
    return path


@pytest.fixture
def pets(site):
    names = ["cat/1.png", "cat/_DSC2.JPG", "cat/é 3.v2.png", "dog/1.png"]
    for shade, name in enumerate(names):
        picture(site.folder / name, shade)
    for stray in ("README.md", ".DS_Store", "cat/._1.png"):
        (site.folder / stray).write_text("not data")
    return names


@pytest.mark.parametrize("way", ["folder", "glob", "http", "hub"])
def test_labels_come_from_folder_names(site, hub, pets, way):
    hub.push("owner/pets", {name: (site.folder / name).read_bytes() for name in pets})
    stream = {
        "folder": lambda: loader.read(site.folder),
        "glob": lambda: loader.read(f"{site.folder}/*/*.[pJ]*"),
        "http": lambda: loader.read([site.url(name) for name in pets]),
        "hub": lambda: loader.load_dataset("owner/pets", split="train", streaming=True),
    }[way]()
    assert [
        (r["__key__"], r["label"], r["label_name"], r["image"].shape, r["image"][0, 0])
        for r in stream.decode("l8")
    ] == [
        ("cat/1", 0, "cat", (4, 4), 0),
        ("cat/_DSC2", 0, "cat", (4, 4), 1),
        ("cat/é 3.v2", 0, "cat", (4, 4), 2),
        ("dog/1", 1, "dog", (4, 4), 3),
    ]
    assert [r["label"] for r in stream.decode(class_names=True)] == ["cat"] * 3 + ["dog"]
    shuffled = stream.shuffle(buffer_size=2)
    assert_reads_and_resumes(shuffled, list(shuffled))
    assert sum(len(list(rank)) for rank in on_ranks(stream, 2)) == 4


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_metadata_file_adds_columns(site, pets, kind):
    rows = [{"file_name": name, "text": f"of {name}", "label": 5} for name in pets]
    rows[0]["file_name"], rows[3]["file_name"] = "./cat/1.png", "dog\\1.png"
    text = {
        "csv": "".join(",".join(map(str, r)) + "\n" for r in [rows[0], *map(dict.values, rows)]),
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
    }.get(kind)
    data = text.encode() if text else parquet_bytes(pa.Table.from_pylist(rows))
    (site.folder / f"metadata.{kind}").write_bytes(data)
    for urls in (site.folder, [site.url(name) for name in [f"metadata.{kind}", *pets]]):
        records = list(loader.read(urls))
        assert [(r["text"], r["label"]) for r in records] == [(f"of {name}", 5) for name in pets]
        assert list(records[0]) == ["__key__", "__url__", "text", "label", "image"]


def test_files_and_rows_that_do_not_match_are_reported(site, pets):
    (site.folder / "cat/metadata.csv").write_text("file_name,text\n1.png,one\ngone.png,two\n")
    with pytest.warns(UserWarning) as caught:
        assert [r["text"] for r in loader.read(site.folder)] == ["one", None, None, None]
    assert [str(warning.message)[:9] for warning in caught] == ["3 file(s)", "1 row(s) "]
    for text, cause in [("name\n1.png\n", "no file_name"), ("file_name\na\na\n", "has a row")]:
        (site.folder / "cat/metadata.csv").write_text(text)
        _, error = until_error(loader.read(site.folder), loader.FormatError)
        assert cause in error.cause and error.shard.endswith("metadata.csv")


def test_audio_folders_and_splits_that_share_their_label_numbers(tmp_path):
    for name in [
        "train/a/1.wav",
        "train/b/1.flac",
        "train/c/1.wav",
        "test/b/1.wav",
        "test/c/1.wav",
    ]:
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, np.zeros(80), 8000)
    splits = loader.load_dataset("audiofolder", data_dir=tmp_path, streaming=True)
    assert {key: [r["label"] for r in split] for key, split in splits.items()} == {
        "train": [0, 1, 2],
        "test": [1, 2],
    }
    assert [row["audio"]["array"].shape for row in splits["train"].decode()] == [(80,)] * 3
    with pytest.raises(loader.FormatError, match="no files for imagefolder"):
        loader.load_dataset("imagefolder", data_dir=tmp_path, streaming=True)


def test_pictures_beside_shards_are_not_the_data_unless_asked_for(tmp_path):
    write(tmp_path / "a.jsonl", [7]), picture(tmp_path / "plot.png")
    with pytest.warns(UserWarning, match="plot.png"):
        assert ids(loader.read(tmp_path)) == [7]
    [record] = loader.read(tmp_path, format="files")
    assert record["__key__"] == "plot" and "label" not in record
    [record] = loader.read(tmp_path / "a.jsonl", format="files")
    assert record["file"]["bytes"] == (tmp_path / "a.jsonl").read_bytes()


def test_a_metadata_column_with_the_files_own_field_name_warns(tmp_path):
    (tmp_path / "a.png").write_bytes(b"pixels")
    (tmp_path / "metadata.csv").write_text("file_name,image\na.png,seven\n")
    with pytest.warns(UserWarning, match="column 'image' is hidden"):
        assert [record["image"]["bytes"] for record in loader.read(tmp_path)] == [b"pixels"]
