"""Arrow IPC, JSON arrays, and folders of files."""

import gzip
import io
import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from PIL import Image

import loader
from loader.formats import FORMATS
from support import consume, flat, ids, on_ranks, parquet_bytes, resumed, saved, until_error, write

TABLE = pa.table({"id": range(20), "tags": [["a", "é"][: n % 3] for n in range(20)]})
ARRAY = [{"id": 1, "text": 'é "]" \\ 😀'}, 12, -1.5e-30, "x", None, [], [[1]], True, {}, 10**30]


def arrow_bytes(table, kind="stream", **options):
    file = io.BytesIO()
    new = pa.ipc.new_stream if kind == "stream" else pa.ipc.new_file
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=6)
    return file.getvalue()


def assert_reads_and_resumes(stream, expected):
    assert list(stream) == expected
    for stop in range(1, len(expected) + 1):
        consume(stream, stop)
        assert list(resumed(stream, saved(stream))) == expected[stop:]


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.arrow.gz"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_arrow(site, name, dictionary, recut):
    recut(0)
    table = TABLE
    if dictionary:
        table = table.append_column("kind", pa.array("ab" * 10).dictionary_encode())
    data = arrow_bytes(table, "file" if "feather" in name else "stream", compression="zstd")
    (site.folder / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert_reads_and_resumes(loader.read(site.url(name)), table.to_pylist())
    [batch] = loader.read(site.folder, columns=["id"]).shuffle().batch(99)
    assert list(batch) == ["id"] and batch["id"].dtype == np.int64
    with pytest.warns(UserWarning, match="by stride"):
        assert sorted(flat(map(ids, on_ranks(loader.read(site.folder), 2)))) == list(range(20))


def test_a_late_resume_in_arrow_skips_the_batches_before(site):
    table = pa.table({"id": range(6000), "pad": [bytes(2000)] * 6000})
    (site.folder / "a.arrow").write_bytes(data := arrow_bytes(table))
    consume(stream := loader.read(site.url("a.arrow")), 6000 - 5)
    site.reset()
    assert ids(resumed(stream, saved(stream))) == list(range(5995, 6000))
    assert site.stats()["bytes_sent"] < len(data) / 4


def test_a_file_as_polars_writes_it_has_a_bare_schema_and_views(tmp_path):
    table = TABLE.append_column("view", pa.array("ab" * 10, pa.string_view()))
    data = arrow_bytes(table, "file")
    (tmp_path / "a.arrow").write_bytes(data[:8] + data[16:])
    assert_reads_and_resumes(loader.read(tmp_path), table.to_pylist())


def test_a_folder_that_datasets_saved(tmp_path):
    import datasets

    features = datasets.Features({"label": datasets.ClassLabel(names=["no", "yes"])})
    rows = datasets.Dataset.from_dict({"label": [1, 0, 1]}, features)
    rows.save_to_disk(tmp_path, num_shards=2)
    assert [r["label"] for r in loader.read(tmp_path).decode(class_names=True)] == [
        "yes",
        "no",
        "yes",
    ]


@pytest.mark.parametrize("kind", ["stream", "file"])
def test_a_cut_or_changed_arrow_file_raises_only_format_errors(tmp_path, kind):
    data, path = arrow_bytes(TABLE.slice(0, 8), kind), tmp_path / "a.arrow"
    for length in [*range(0, len(data), 7), len(data) - 1]:
        path.write_bytes(data[:length])
        records, error = until_error(loader.read(path), loader.FormatError)
        assert records == TABLE.to_pylist()[: len(records)] and error.position.startswith("byte")
        path.write_bytes(data[:length] + bytes([data[length] ^ 0x81]) + data[length + 1 :])
        with suppress(loader.FormatError):
            list(loader.read(path))
    path.write_bytes(data)
    assert "max_record" in str(until_error(loader.read(path, max_record_bytes=99), Exception)[1])
    if kind == "stream":
        path.write_bytes(data * 2)
        assert "follows the end" in str(until_error(loader.read(path), loader.FormatError)[1])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_a_json_array(tmp_path, indent, piece, monkeypatch):
    monkeypatch.setattr(FORMATS["json"].parser, "slice_bytes", piece)
    text = json.dumps(ARRAY, indent=indent, ensure_ascii=not indent)
    if indent:
        text = "\ufeff \r\n" + text.replace("\n", "\r\n") + "\r\n"
    (tmp_path / "a.json").write_bytes(text.encode())
    assert_reads_and_resumes(loader.read(tmp_path), ARRAY)
    (tmp_path / "a.json").write_text(" [ ]\n")
    assert list(loader.read(tmp_path)) == []


def test_an_array_is_never_split_by_range_but_lines_are(tmp_path):
    rows = [{"id": n, "other": 0} for n in range(30)]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=0))
    with pytest.warns(UserWarning, match="by stride"):
        shares = flat(on_ranks(loader.read(tmp_path, columns=["id"]), 3))
    assert sorted(shares, key=str) == sorted(({"id": n} for n in range(30)), key=str)
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, rows)))
    assert flat(on_ranks(loader.read(tmp_path), 3)) == rows
    assert_reads_and_resumes(loader.read(tmp_path).reshard(2), rows)


def test_a_json_array_cut_anywhere(tmp_path):
    data, path = json.dumps(ARRAY, ensure_ascii=False).encode(), tmp_path / "a.json"
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        records, error = until_error(loader.read(path), loader.FormatError)
        assert records == ARRAY[: len(records)] and f"element {len(records) + 1}" in error.position


@pytest.mark.parametrize(
    ("text", "good", "cause", "byte"),
    [
        (b'[1, {"a": oops}, 2, 3, 4, 5, 6, 7, 8]', 1, "Expecting value", 10),
        (b"[1 2]", 1, "Expecting ','", 3),
        (b"[1,]", 1, "Expecting value", 3),
        (b"[1]\n[2]\n", 1, "format='jsonl'", 3),
        (b'[1, "\xff"]', 1, "not UTF-8", 5),
        (b'[1, "' + b"x" * 99 + b'"]', 1, "max_record_bytes", 2),
    ],
)
def test_a_bad_json_array(tmp_path, text, good, cause, byte):
    (tmp_path / "a.json").write_bytes(text)
    records, error = until_error(loader.read(tmp_path, max_record_bytes=50), loader.FormatError)
    assert len(records) == good and cause in error.cause and f"(byte {byte})" in error.position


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
