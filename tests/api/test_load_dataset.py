"""Cards, scripts and slices on the stand-in Hub, beside what `datasets` makes of them."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

import loader
from peers import needs
from support import assert_reads_and_resumes, encode, ids, parquet_bytes


def card(*configs):
    return f"---\nconfigs: {json.dumps(configs)}\n---\n"


def config(name="default", **settings):
    return {"config_name": name, **settings}


ROWS = {
    "train-0.parquet": encode("parquet", range(5)),
    "train-1.parquet": encode("parquet", range(5, 10)),
    "test.parquet": encode("parquet", [10, 11]),
}
REPOSITORIES = {
    "two": {
        "README.md": card(config("en", data_files="en/*"), config("fr", data_files="fr/*")),
        "en/train.parquet": encode("parquet", [1]),
        "fr/train.parquet": encode("parquet", [2]),
    },
    "quotes": {
        "README.md": card(config(data_files="a.csv", quoting=3)),
        "a.csv": 'id,text\n1,"a\n2,b"\n',
    },
    "columns": {
        "README.md": card(config(data_files="none")),
        ".huggingface.yaml": json.dumps({"configs": [config(data_files="d/*", columns=["id"])]}),
        **{
            f"d/{name}.parquet": parquet_bytes(pa.table({"id": [number], "more": [0]}))
            for number, name in enumerate(["_a", "b", "license"])
        },
    },
    "rows": ROWS,
}
SLICES = ["train+test", "train[:3]", "train[25:75%]+test[-1:]+train[-30%:]"]
CALLS = [
    ("two", {"data_files": "fr/*.parquet"}),
    ("two", {"data_dir": "en"}),
    ("two", {"name": "fr", "data_files": "en/*.parquet"}),
    ("quotes", {}),
    ("columns", {}),
    *(("rows", {"split": text, "streaming": False}) for text in SLICES),
]
PEER = """
import json, sys, datasets
print(json.dumps([list(datasets.load_dataset(**call)) for call in json.loads(sys.argv[1])]))
"""


@needs("datasets")
def test_the_rows_are_those_of_datasets(hub, tmp_path):
    for name, files in REPOSITORIES.items():
        hub.push(f"me/{name}", files)
    calls = [{"path": f"me/{n}", "split": "train", "streaming": True, **more} for n, more in CALLS]
    env = {**os.environ, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1"}
    command = [sys.executable, "-c", PEER, json.dumps(calls)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for call, theirs in zip(calls, json.loads(done.stdout), strict=True):
        for streaming in (True, False):
            ours = loader.load_dataset(**{**call, "streaming": streaming}, cache_dir=tmp_path)
            assert list(ours) == theirs, call


def test_a_slice_keeps_its_rows_under_a_shuffle(hub):
    hub.push("me/x", ROWS)
    first, none = loader.load_dataset("me/x", split=["train[:4]", "test[5:]"], streaming=True)
    assert list(none) == []
    for seed in range(4):
        assert sorted(ids(first.shuffle(seed=seed))) == [0, 1, 2, 3]
    assert ids(loader.load_dataset("me/x", split="all", streaming=True)) == [*range(12)]
    joined = loader.load_dataset("me/x", split="train[8:]+test", streaming=True)
    assert_reads_and_resumes(joined, list(joined))
    for text, words in [("train[:101%]", "100%"), ("train+dev", "'dev'"), ("train[1]", "choose")]:
        with pytest.raises(ValueError, match=words):
            loader.load_dataset("me/x", split=text, streaming=True)


def test_only_the_folders_of_a_config_are_listed(hub):
    files = {f"{folder}/{n}.jsonl": encode("jsonl", [n]) for folder in "ab" for n in range(3)}
    hub.push("me/x", {**files, "README.md": card(*(config(f, data_files=f"{f}/*") for f in "ab"))})
    assert ids(loader.load_dataset("me/x", "b", split="train", streaming=True)) == [0, 1, 2]
    asked = [path for _, path, _ in hub.requests if path.startswith("/api/datasets/")]
    assert len(asked) == 3 and not any("recursive=true" in path for path in asked)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"x.py": "", "urls.txt": "a"}, r"script x\.py.*@~parquet"),
        ({"data.zip": "PK" * 9, "a.csv": "a\n1"}, r"data\.zip"),
        ({"a.conll": "a O", "labels.txt": "O"}, r"a\.conll.*format="),
        ({"a.conll": "a O", "tagset.txt": "O"}, r"a\.conll.*data_files="),
        ({"README.md": card(config(comment="#")), "a.csv": "a\n1"}, "`comment`"),
        ({"README.md": card(config(header=None)), "a.csv": "a\n1"}, "`header`"),
        ({"a.parquet": "", "_delta_log/0.json": "{}"}, "Delta"),
    ],
)
def test_a_side_file_is_not_taken_for_the_data(hub, files, words):
    hub.push("me/x", files)
    with pytest.raises(loader.FormatError, match=words):
        loader.load_dataset("me/x", streaming=True)


def test_the_options_that_those_errors_name_work(hub):
    hub.push("me/x", {"x.py": "", "d/a.conll": "a O", "d/labels.txt": "O"})
    options = {"split": "train", "streaming": True, "format": "text"}
    assert list(loader.load_dataset("me/x", data_files="d/*.conll", **options)) == [{"text": "a O"}]
    with pytest.warns(UserWarning, match=r"labels\.txt"):
        assert list(loader.load_dataset("me/x", data_dir="d", **options)) == [{"text": "a O"}]


def test_a_cards_settings_become_options():
    from loader.shards.layouts.card import options_of

    settings = {"names": ["a"], "header": 0, "sep": ";", "field": "rows", "version": "1"}
    assert options_of(settings, ["csv"]) == {
        "column_names": ["a"],
        "skip_rows": 1,
        "delimiter": ";",
    }
    assert options_of({"field": "rows", "columns": ["a"]}, ["json"]) == {"field": "rows"}
