"""Folders as they are published: which files are read, and what is said about the others."""

import io
import tarfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pytest
from PIL import Image

import loader
from loader.shards.layouts.layout import RULES, sort_out
from loader.shards.layouts.sorting import LayoutError
from support import assert_reads_and_resumes, encode, ids, on_ranks, until_error

UUID = "0a1b2c3d-0a1b-4c2d-8e3f-0a1b2c3d4e5f"
CACHE = "cache-0123456789abcdef.arrow"
SAVED = "data-00000-of-00001.arrow"


def png(shade=0):
    Image.new("L", (2, 2), shade).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


@pytest.fixture(params=["disk", "hub"])
def publish(request, tmp_path):
    def on_the_hub(files):
        request.getfixturevalue("hub").push("me/x", files)
        return "hf://datasets/me/x"

    return on_the_hub if request.param == "hub" else lambda files: str(put(tmp_path, files))


@contextmanager
def saying(*words):
    """Expect a warning for each of `words`, and no other."""
    with warnings.catch_warnings(record=True, action="always") as heard:
        yield
    texts = sorted({str(each.message) for each in heard if each.category is UserWarning})
    assert len(texts) == len(words) and all(any(w in text for text in texts) for w in words), texts


def test_the_page_shows_the_rules():
    page = (Path(__file__).parents[3] / "docs/layouts.md").read_text("utf-8")
    rows = "".join(f"| {rule.layout} | {rule.sign} | {rule.outcome} |\n" for rule in RULES)
    assert f"|---|---|---|\n{rows}\n" in page


@pytest.mark.parametrize(
    ("data", "others", "said"),
    [
        (SAVED, f"{CACHE} state.json dataset_info.json", ""),
        (SAVED, "mine.arrow state.json", "mine.arrow"),
        (f"a/{SAVED} b/{SAVED}", "a/state.json b/state.json dataset_dict.json", "a/, b/ as one"),
        (CACHE, "", ""),
        ("m-train.tfrecord-00000-of-00001", "features.json label.labels.txt", ""),
        ("m-test.tfrecord-0-of-1 m-train.tfrecord-0-of-1", "features.json", "*-train.tfrecord*"),
        ("00000.tar 00001.tar", "00000.parquet 00001.parquet 00000_stats.json", ""),
        ("00000.parquet", "00000_stats.json", ""),
        ("2023_stats.json teams.json", "", ""),
        ("2023_stats.json", "notes.pdf", "notes.pdf"),
        ("0.tar", "sizes.json", "sizes.json"),
        ("1.json manifest.json", "", "reading manifest.json as data"),
        ("manifest.json", "a.wav", "a.wav"),
        ("sample_submission.csv train.csv", "", "reading sample_submission.csv as data"),
        ("README_en.txt a.txt", "", "reading README_en.txt as data"),
        ("00000/1.jpg", "00000/1.txt 00000/1.json 00000.parquet 00000_stats.json", ""),
        ("1/2/1-2-0.flac 1/2/1-2.trans.txt", "SPEAKERS.TXT README.TXT", ""),
        ("_DSC1.JPG b.wav", "_DSC1.txt b.wav.json", ""),
        ("images/val/1.jpg", "labels/val/1.txt classes.txt", "classes.txt"),
        ("a.png b.png", "a.txt b.txt gone.txt", "gone.txt"),
        ("a.png", "a.png.txt a.txt", "such as a.txt"),
        ("cat/0.png", "imagenet_class_index.json", "imagenet_class_index.json"),
        ("data.json", "data.png", "data.png"),
        ("a.txt b.txt c.txt", "a.png", 'format="files"'),
        ("train.jsonl", "a.wav a.txt", None),
        ("a.txt labels.txt", "", "reading labels.txt as data"),
        ("labels.txt", "", ""),
        ("a.conll", "labels.txt", "labels.txt"),
        ("data.zip", "stats.json", "stats.json"),
        ("a.csv", "data.zip", "data.zip"),
        ("a.parquet", "_b.parquet _SUCCESS _metadata", "_b.parquet"),
        ("a.parquet", "license.parquet LICENSE.txt", "license.parquet"),
    ],
)
def test_which_names_are_the_data(data, others, said):
    names = sorted(f"{data} {others}".split())
    if said is None:
        with pytest.raises(LayoutError, match="several formats"):
            sort_out(names)
        return
    found = sort_out(names)
    assert list(found.files) == data.split()
    notes = " ".join(found.notes + found.joins)
    assert said in notes and bool(said) == bool(notes)


def test_a_saved_dataset_is_read_without_its_cache(tmp_path):
    put(tmp_path, {"state.json": "{}", "dataset_info.json": "{}"})
    for number, name in enumerate([SAVED, CACHE]):
        pyarrow.feather.write_feather(pa.table({"id": [number]}), tmp_path / name)
    assert ids(loader.read(tmp_path)) == [0] and ids(loader.read(tmp_path / CACHE)) == [1]
    assert ids(loader.load_dataset("arrow", data_dir=tmp_path, streaming=True)["train"]) == [0]
    with saying("cached"):
        assert ids(loader.read(tmp_path / "*.arrow")) == [0]
    put(tmp_path, {"data-00000-of-00002.arrow": ""})
    assert "several saves" in until_error(loader.read(tmp_path), loader.FormatError)[1].cause


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_with_a_log_is_named_from_anywhere_inside(publish, kind, mark):
    name = f"t/data/day=1/part-{UUID}.parquet"
    top = publish({name: encode("parquet", [1]), f"t/{mark}": "{}"})
    for inside in ("", "/t", "/t/data/day=1", "/t/data/*/*.parquet", "/**/*.parquet"):
        assert kind in until_error(loader.read(top + inside), loader.FormatError)[1].cause
    assert ids(loader.read(f"{top}/{name}")) == [1]


def test_a_lost_partition_column_is_named(publish):
    top = publish({f"lang={n}/a.parquet": encode("parquet", [n]) for n in (1, 2)})
    for urls in (top, f"{top}/lang=[1]/*.parquet", [f"{top}/lang={n}/a.parquet" for n in (1, 2)]):
        with saying('lang, which the files may lack; partitioning="hive"'):
            assert ids(loader.read(urls))[0] == 1
    assert ids(loader.read(f"{top}/lang=2")) == ids(loader.read(f"{top}/lang=2/*.parquet")) == [2]
    assert ids(loader.read(top, columns=["id"])) == [1, 2]


def test_captions_come_with_their_pictures(publish):
    files = {f"{n}.png": png(n) for n in range(3)} | {"0.txt": "a\nb", "1.txt": "", "1.json": "[1]"}
    stream = loader.read(top := publish(files))
    assert [(r["image"][0, 0], r["txt"], r["json"]) for r in stream.decode("l8")] == [
        (0, "a\nb", None),
        (1, "", [1]),
        (2, None, None),
    ]
    assert_reads_and_resumes(stream, list(stream))
    assert sum(len(list(rank)) for rank in on_ranks(stream, 2)) == 3
    assert [*next(iter(loader.read(top, columns=["txt"])))] == ["__key__", "__url__", "txt"]
    assert loader.read(top, filters=[("txt", "==", b"a\nb")]).count() == 1


@pytest.mark.parametrize(
    ("media", "attached"),
    [
        ("1.wav", {"normalized.txt": "1.normalized.txt", "original.txt": "1.original.txt"}),
        ("1.mp4", {"info.json": "1.info.json", "en.vtt": "1.en.vtt"}),
        ("img/1.jpg", {"txt": "captions/1.txt"}),
        ("v/JPEGImages/1.jpg", {"xml": "v/Annotations/1.xml"}),
        ("wav48/p1/1.wav", {"txt": "txt/p1/1.txt"}),
    ],
)
def test_a_caption_finds_its_file(media, attached):
    found = sort_out([media, *attached.values()])
    assert (list(found.files), found.attached, found.notes) == ([media], {media: attached}, [])


def test_a_caption_with_two_owners_is_given_to_neither():
    found = sort_out(["cat/1.jpg", "dog/1.jpg", "annotations/1.xml"])
    assert not found.attached and "annotations/1.xml" in found.notes[0]


def test_librispeech_gives_clips_with_their_words(publish):
    files = {f"dev/1/{n}/1-{n}-0.flac": b"sound" for n in (2, 3)}
    files |= {f"dev/1/{n}/1-{n}.trans.txt": f"1-{n}-0 OF {n}\n" for n in (2, 3)}
    rows = list(loader.read(publish(files | {"BOOKS.TXT": "x"})))
    assert [(row["text"], row["audio"]["bytes"]) for row in rows] == [
        (f"OF {n}", b"sound") for n in (2, 3)
    ]
    assert "label" not in rows[0]


@pytest.mark.parametrize(
    ("row", "shades"),
    [
        ('"file_name": "a/1.png", "mask_file_name": "m/2.png"', {"image": 1, "mask": 2}),
        ('"in_file_name": "a/1.png", "out_file_name": "m/2.png"', {"in": 1, "out": 2}),
        ('"file_names": ["a/1.png", "m/2.png"]', {"images": [1, 2]}),
        ('"file_name": "a/1.png", "view_file_names": ["m/2.png"]', {"image": 1, "view": [2]}),
    ],
)
def test_metadata_may_name_several_files(tmp_path, row, shades):
    def shade(value):
        if isinstance(value, list):
            return [*map(shade, value)]
        return Image.open(io.BytesIO(value["bytes"])).getpixel((0, 0))

    text = f'{{{row}, "old_file_name": "x.doc"}}\n'
    put(tmp_path, {"a/1.png": png(1), "m/2.png": png(2), "metadata.jsonl": text})
    [record] = loader.load_dataset("imagefolder", data_dir=tmp_path, streaming=True)["train"]
    assert {name: shade(record.pop(name)) for name in shades} == shades
    assert list(record) == ["__key__", "__url__", "old_file_name"]


@pytest.mark.parametrize(
    ("names", "counts", "said"),
    [
        (["a long train", "test kits", "a lake"], {"train": 3}, ["not taking"]),
        (["bus/1", "car/1", "train/1"], {"train": 3}, ["not taking"]),
        (["train_1", "test_1"], {"train": 1, "test": 1}, []),
        (["train/1", "unlabelled/1"], {"train": 1}, ["unlabelled/1.png"]),
        ([*(f"train_{n}" for n in range(10)), "logo"], {"train": 10}, ["logo.png"]),
    ],
)
def test_a_split_word_loses_no_picture_in_silence(tmp_path, names, counts, said):
    put(tmp_path, {f"{name}.png": b"" for name in names})
    with saying(*said):
        splits = loader.load_dataset("imagefolder", data_dir=tmp_path, streaming=True)
    assert {name: split.count() for name, split in splits.items()} == counts


@pytest.mark.parametrize(
    ("names", "options", "count", "said"),
    [
        ([f"{c}/{n}.jpg" for c in ("cat", "dog") for n in range(40)], {}, 80, ["no labels"]),
        ([f"{c}.{n}.jpg" for c in ("cat", "dog") for n in range(40)], {}, 2, ["key_ends_at"]),
        ([f"cat.{n}.jpg" for n in range(40)], {"key_ends_at": "last"}, 40, []),
        ([f"{n}.{view}.jpg" for n in range(4) for view in range(2)], {}, 4, []),
        ([f"{c}/1.{field}" for c in "ab" for field in ("jpg", "cls")], {}, 2, []),
    ],
)
def test_a_tarball_that_is_not_webdataset(tmp_path, names, options, count, said):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name))
    with saying(*said):
        assert len(list(loader.read(tmp_path / "a.tar", **options))) == count
