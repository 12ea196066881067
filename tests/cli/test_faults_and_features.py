"""What `check` lists, and what `head` shows of a TFRecord."""

import gc
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from in_process import run_fixture  # noqa: F401
from PIL import Image

import loader
from loader.cli import common


def png():
    Image.new("RGB", (40, 40)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_check_lists_every_bad_image_field_and_line(run):
    images = [png()[:50], png(), png()[:50]]
    loader.write(
        [{"png": image, "cls": b"x" if image != png() else 1} for image in images], "a.tar"
    )
    loader.write([*({"image": image} for image in images), b"\xff"], "a.tfrecord")
    pq.write_table(pa.table({"image": [{"bytes": b, "path": "a"} for b in images]}), "a.parquet")
    Path("a.jsonl").write_text("?\n1\n?\n")
    check = ["check", "a.tar", "a.tfrecord", "a.parquet", "a.jsonl", "--decode"]
    done = run(*check, "--json")
    assert [fault["position"] for fault in done.facts["faults"]] == [
        *["sample '000000000'"] * 2,
        *["sample '000000002'"] * 2,
        *("record 1", "record 3", "record 4", "row 1", "row 3"),
        *("line 1 (byte 0)", "line 3 (byte 4)"),
    ]
    counts = [(each["good_records"], each["faults"]) for each in done.facts["damaged"]]
    assert done.status == 1 and counts == [(1, 4), (1, 3), (1, 2), (1, 2)]
    lines = run(*check).out.splitlines()
    assert len(lines) == 12 and lines[-1].endswith("4 damaged or unreadable, with 11 fault(s)")
    assert len(run(*check, "--on-error", "raise", "--json").facts["faults"]) == 4
    assert "more than --max-pixels (9)" in run(*check, "--max-pixels", 9).out


def test_check_holds_no_fault_in_memory_until_it_prints(run, monkeypatch):
    def held_with(faults):
        def say(*_, **__):
            if not held:
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])

        held = []
        monkeypatch.setattr(common, "say", say)
        Path("a.jsonl").write_text("?\n" * faults)
        tracemalloc.start()
        try:
            assert run("check", "a.jsonl", "--json").status == 1
        finally:
            tracemalloc.stop()
        return held[0]

    few = held_with(1)
    assert held_with(2000) - few < 2000 * 50


def test_head_shows_features_and_other_records_as_they_are(run):
    loader.write([{"label": 3, "name": "é"}, b"plain", b""], "a.tfrecord")
    shown = list(map(json.loads, run("head", "a.tfrecord").out.splitlines()))
    assert shown == [{"label": [3], "name": ["é"]}, "plain", ""]
    assert run("head", "a.tfrecord", "-n", 1, "--columns", "label").facts == {"label": [3]}
    assert run("head", "a.tfrecord", "-n", 1, "--raw").facts.encode() == next(
        iter(loader.read("a.tfrecord"))
    )


def test_the_commands_look_inside_zip_files(run):
    loader.write([{"image": png()}, {"image": png()[:50]}], "a.tfrecord")
    with zipfile.ZipFile("pets.zip", "w") as pets, zipfile.ZipFile("examples.zip", "w") as examples:
        examples.write("a.tfrecord")
        for name, image in {"cat/a": png()[:50], "cat/b": png(), "dog/c": png()[:50]}.items():
            pets.writestr(f"{name}.png", image)
    faults = run("check", "pets.zip", "examples.zip", "--decode", "--json").facts["faults"]
    assert [fault["shard"] for fault in faults] == ["pets.zip", "pets.zip", "examples.zip"]
    assert run("head", "pets.zip", "--filter", "label_name == dog").facts["__key__"] == "dog/c"
    assert list(run("head", "examples.zip", "-n", 1).facts) == ["image"]
    assert list(run("head", "examples.zip", "-n", 1, "--columns", "image").facts) == ["image"]
    assert run("convert", "examples.zip", "a.parquet").status == 0
    assert [row["image"] for row in loader.read("a.parquet")] == [[png()], [png()[:50]]]
    assert run("convert", "a.tfrecord", "examples.zip", "b.parquet").status == 0
    assert list(loader.read("b.parquet")) == 2 * list(loader.read("a.parquet"))
