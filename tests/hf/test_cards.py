"""A Hub card's `dataset_info` gives the features, and the sizes of the splits."""

import pyarrow as pa
import pytest
import yaml

import loader
import loader.hf as hf
from support import parquet_bytes

PETS = {"class_label": {"names": {"0": "cat", "1": "dog"}}}
FEATURES = [{"name": "code", "dtype": "string"}, {"name": "pet", "dtype": PETS}]
FILES = {
    "csv": "code,pet\n007,dog\n010,cat\n",
    "jsonl": '{"code": "007", "pet": "dog"}\n{"code": "010", "pet": "cat"}\n',
    "parquet": parquet_bytes(pa.table({"code": ["007", "010"], "pet": [1, 0]})),
}


def card(**header):
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n"


@pytest.mark.parametrize("kind", FILES)
def test_class_names_and_split_sizes(hub, kind):
    splits = [{"name": "train", "num_bytes": 9, "num_examples": 2}]
    infos = [{"config_name": "a"}, {"config_name": "b", "features": FEATURES, "splits": splits}]
    configs = [{"config_name": name, "data_files": f"train.{kind}"} for name in "ab"]
    readme = card(configs=configs, dataset_info=infos)
    hub.push(f"me/{kind}", {"README.md": readme, f"train.{kind}": FILES[kind]})

    rows = hf.load_dataset(f"me/{kind}", "b", split="train", streaming=True)
    assert rows.take(1).info.splits["train"].num_examples == 2
    assert rows.features["pet"].names == ["cat", "dog"]
    assert list(rows) == [{"code": "007", "pet": 1}, {"code": "010", "pet": 0}]


@pytest.mark.parametrize("kind", FILES)
def test_the_card_is_downloaded_once_for_all_splits_and_slices(hub, kind):
    files = {f"{split}.{kind}": FILES[kind] for split in ("train", "test")}
    hub.push("me/once", files | {"README.md": card(dataset_info={"features": FEATURES})})

    def downloads(load, split):
        before = len(hub.requests)
        loaded = load("me/once", split=split, streaming=True)
        return loaded, sum("README.md" in path for _, path, _ in hub.requests[before:])

    _, once = downloads(loader.load_dataset, None)
    splits, count = downloads(hf.load_dataset, None)
    assert count == once > 0 and splits["test"].features["pet"].names == ["cat", "dog"]
    rows, count = downloads(hf.load_dataset, "train[1:]+test")
    assert count == once and list(rows["code"]) == ["010", "007", "010"]


def test_the_card_describes_a_folder_of_media(hub):
    features = [{"name": "image", "dtype": "image"}, {"name": "label", "dtype": PETS}]
    info = {"features": features, "splits": [{"name": "train", "num_examples": 2}]}
    files = {"train/cat/a.png": "a", "train/dog/b.png": "b"}
    hub.push("me/folder", files | {"README.md": card(dataset_info=info)})
    rows = hf.load_dataset("me/folder", split="train", streaming=True)
    assert rows.info.splits["train"].num_examples == 2
    assert list(rows.remove_columns("image")["label"]) == [0, 1]


def test_each_kind_of_feature_and_columns_that_the_card_lacks(hub):
    datasets = pytest.importorskip("datasets")

    def features(lib):
        word = lib.Value("string")
        return lib.Features(
            image=lib.Image(),
            sound=lib.Audio(sampling_rate=16000),
            tags=lib.List(lib.ClassLabel(names=["no", "yes"])),
            turns=lib.List({"name": word, "box": lib.List(lib.Value("float32"), 4)}),
            notes={"any": lib.Json(), "long": lib.LargeList(word)},
            grid=lib.Array2D((1, 2), "int32"),
            pair=lib.Translation(["de", "en"]),
        )

    readme = card(dataset_info={"features": features(datasets)._to_yaml_list()})
    hub.push("me/all", {"README.md": readme, "train.jsonl": '{"tags": ["yes"], "new": 1}\n'})
    rows = hf.load_dataset("me/all", split="train", streaming=True)
    assert rows.features == features(hf) | {"new": hf.Value("int64")}
    assert list(rows) == [dict.fromkeys(rows.features) | {"tags": [1], "new": 1}]


def test_chosen_columns_and_files(hub):
    files = {"README.md": card(dataset_info={"features": FEATURES}), "a.parquet": FILES["parquet"]}
    hub.push("me/pets", files)
    rows = hf.load_dataset("me/pets", split="train", streaming=True, columns=["pet"])
    assert rows.features == {"pet": hf.ClassLabel(names=["cat", "dog"])}
    rows = hf.load_dataset("me/pets", split="train", streaming=True, data_files="a.parquet")
    assert rows.features["pet"] == hf.Value("int64") and rows.info.splits is None


def test_a_card_may_not_name_a_local_file_or_be_invalid(hub):
    def load(features):
        files = {"train.csv": f"file\n{__file__}\n"}
        hub.push("me/x", files | {"README.md": card(dataset_info={"features": features})})
        return hf.load_dataset("me/x", split="train", streaming=True)

    with pytest.raises(ValueError, match="local shards alone"):
        list(load([{"name": "file", "dtype": "audio"}]))
    with pytest.raises(loader.FormatError, match=r"dataset_info.*data_files"):
        load([{"dtype": "string"}])


def test_an_invalid_description_does_not_stop_the_core(hub):
    hub.push("me/y", {"train.csv": "n\n1\n", "README.md": card(dataset_info=["words"])})
    assert list(loader.load_dataset("me/y", split="train", streaming=True)) == [{"n": 1}]
    with pytest.raises(loader.FormatError, match="dataset_info"):
        hf.load_dataset("me/y", split="train", streaming=True)
