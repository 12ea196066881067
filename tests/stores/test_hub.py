import json
import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import loader
from fake_hub import TOKEN
from peers import needs
from support import COMPRESS, consume, encode, ids, parquet_bytes, resumed, saved, until_error

CARD = """---
configs:
- config_name: small
  default: true
  data_files:
  - split: train
    path: [en/b*.parquet, en/a.parquet]
  - split: extra
    path: en/x/**
- config_name: folder
  data_dir: fr
---
# A card
"""


def shards(*paths):
    files = {}
    for number, path in enumerate(paths):
        kind = next(
            kind for kind in ("parquet", "jsonl", "csv", "txt", "tar") if f".{kind}" in path
        )
        data = encode(kind, range(10 * number + 1, 10 * number + 4))
        files[path] = COMPRESS["gz"](data) if path.endswith(".gz") else data
    return files


LAYOUTS = {
    "card": {
        "README.md": CARD,
        **shards("en/a.parquet", "en/b2.parquet", "en/b1.parquet", "en/x/y/z.parquet"),
        **shards("fr/train.parquet", "fr/test.parquet"),
    },
    "sharded": shards(
        *(f"data/train-0000{n}-of-00007.parquet" for n in range(7)),
        "data/odd_one-00000-of-00001-ab12.parquet",
        "test.parquet",
    ),
    "folders": shards(
        "train/a.jsonl.gz", "x/my-dev/test.jsonl.gz", "testing2/b.jsonl.gz", "c.jsonl.gz"
    ),
    "names": shards("my_train_1.csv", "sub/val.csv", "contest.csv", "eval-set.csv"),
    "plain": {
        "README.md": "no header",
        "dataset_info.json": "{}",
        **shards("a é+%.txt", "b/c.txt", "d.csv", ".hidden/e.txt", "__x/f.txt"),
    },
    "bars": {
        "README.md": "---\nconfigs:\n- {config_name: only, data_files: '*.csv', sep: '|'}\n---\n",
        "a.csv": "id|a,b,c\n1|x,y,z\n",
    },
    "tie": shards("a.parquet", "b.csv"),
}

PEERS = """
import json, sys, datasets, huggingface_hub as hub
found = {}
for name, config in json.loads(sys.argv[1]):
    splits = datasets.load_dataset(name, config, streaming=True)
    found[f"{name} {config}"] = {str(split): list(rows) for split, rows in splits.items()}
files = hub.list_repo_files("me/sharded", repo_type="dataset")
path = hub.hf_hub_download("me/sharded", "test.parquet", repo_type="dataset")
errors = []
for name, revision in [("me/gated", None), ("me/none", None), ("me/tie", "v9"), ("me/tie", None)]:
    try:
        hub.hf_hub_download(name, "x.tar", repo_type="dataset", revision=revision)
    except Exception as error:
        errors.append(type(error).__name__)
print(json.dumps([found, files, open(path, "rb").read().hex(), errors]))
"""


def python(code, *arguments, home, **env):
    inherited = {k: v for k, v in os.environ.items() if not ("HF_" in k and "TOKEN" in k)}
    env = {**inherited, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1", **env}
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.filterwarnings("ignore:.*not reading")
@needs("datasets")
def test_the_real_clients_read_the_stand_in_and_agree_with_us(hub, tmp_path):
    for name, files in LAYOUTS.items():
        hub.push(f"me/{name}", files)
    hub.push("me/gated", shards("x.tar"), access="gated")
    wanted = [(f"me/{name}", None) for name in LAYOUTS] + [
        ("me/card", "folder"),
    ]
    theirs, files, download, errors = python(PEERS, json.dumps(wanted), home=tmp_path)
    for name, config in wanted:
        splits = loader.load_dataset(name, config, streaming=True)
        ours = {split: list(rows) for split, rows in splits.items()}
        assert list(ours.items()) == list(theirs[f"{name} {config}"].items()), (name, config)
    assert sorted(files) == sorted(LAYOUTS["sharded"])
    assert bytes.fromhex(download) == LAYOUTS["sharded"]["test.parquet"]
    assert [error.replace("Remote", "") for error in errors] == [
        "GatedRepoError",
        "RepositoryNotFoundError",
        "RevisionNotFoundError",
        "EntryNotFoundError",
    ]


def test_every_way_to_name_files(hub):
    files = shards("d/a b.tar", "d/b.tar", "d/e/c.tar")
    old = hub.push("me/x", {"d/b.tar": encode("tar", [99])})
    hub.push("me/x", {**files, "README.md": "", ".gitattributes": ""})
    hub.push("me/x", {"c/t/0000.parquet": encode("parquet", [77])}, "refs/convert/parquet")
    hub.push("me/x", {"d/b.tar": encode("tar", [88])}, "a/b")
    for url, firsts in {
        "hf://datasets/me/x": [1, 11, 21],
        "hf://datasets/me/x/d": [1, 11, 21],
        "hf://datasets/me/x/**/*.tar": [1, 11, 21],
        "hf://datasets/me/x@main/d/*.tar": [1, 11],
        "hf://datasets/me/x/d/{b,a b}.tar": [11, 1],
        f"hf://datasets/me/x@{old}/d/*": [99],
        "hf://datasets/me/x@a%2Fb/d/b.tar": [88],
        "hf://datasets/me/x@refs/convert/parquet/c/t/*.parquet": [77],
        "hf://datasets/me/x@~parquet/c/t": [77],
        f"{hub.url}/datasets/me/x/resolve/main/d/a%20b.tar?download=true": [1],
        "https://huggingface.co/datasets/me/x/blob/main/d/{b,e/c}.tar": [11, 21],
    }.items():
        assert ids(loader.read(url))[::3] == firsts, url
    assert (
        next(iter(loader.read("hf://datasets/me/x")))["__url__"] == "hf://datasets/me/x/d/a b.tar"
    )
    for url in ("hf://datasets/me/x/none/*.tar", "hf://datasets/me/x/d/none.tar"):
        assert f"no shard matches {url}" in str(until_error(loader.read(url), loader.FetchError)[1])
    with pytest.raises(ValueError, match="owner/name"):
        loader.read("hf://datasets/squad")


def test_the_commit_is_pinned_for_the_run_and_a_change_is_refused_on_resume(hub):
    first = hub.push("me/x", shards("a.parquet", "b.parquet"))
    streams = [
        loader.read("hf://datasets/me/x"),
        loader.load_dataset("me/x", split="train", streaming=True),
    ]
    consume(streams[0], 2)
    state = saved(streams[0])
    hub.push("me/x", {**shards("a.parquet", "b.parquet"), "README.md": "new"})
    assert ids(resumed(loader.read("hf://datasets/me/x"), state)) == [3, 11, 12, 13]

    hub.push("me/x", shards("b.parquet", "a.parquet"))
    for stream in [*streams, *pickle.loads(pickle.dumps(streams))]:
        assert ids(stream.map(dict)) == [1, 2, 3, 11, 12, 13]
    assert (
        until_error(resumed(loader.read("hf://datasets/me/x"), state), loader.StateError)[0] == []
    )
    assert ids(resumed(loader.read(f"hf://datasets/me/x@{first}"), state)) == [3, 11, 12, 13]


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_one_signed_url_serves_all_ranges_until_it_expires(hub, kind):
    hub.push("me/x", {f"a.{kind}": encode(kind, range(400), pad=20_000, group=20)})
    hub.throttled = 1
    iterator = iter(loader.read("hf://datasets/me/x", max_buffer_bytes=1))
    first = next(iterator)
    hub.signature += 1
    assert ids([first, *iterator]) == list(range(400))
    assert sum("/resolve/" in path for _, path, _ in hub.requests) == 3  # throttled, signed, again
    assert sum(server == "cdn" for server, _, _ in hub.requests) > 3


def test_a_warm_cache_needs_only_the_listing(hub, tmp_path):
    hub.push("me/x", shards("a.tar", "b.tar"))
    expected = ids(loader.read("hf://datasets/me/x", cache=tmp_path))
    hub.requests.clear()
    assert ids(loader.read("hf://datasets/me/x", cache=tmp_path)) == expected
    assert all(path.startswith("/api/datasets/") for _, path, _ in hub.requests)


def test_the_saved_token_goes_to_the_hub_alone(hub, tmp_path):
    hub.push("me/x", shards("a.tar"), access="private")
    (tmp_path / "token").write_text(TOKEN + "\n")
    code = "import loader; print(len(list(loader.read('hf://datasets/me/x'))))"
    assert python(code, home=tmp_path) == 3
    sent = {(server, authorization) for server, _, authorization in hub.requests}
    assert sent == {("hub", f"Bearer {TOKEN}"), ("cdn", None)}


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        (
            "me/private",
            {},
            "does not exist, or is private: check its name, and run `hf auth login`",
        ),
        ("me/private", {"token": "hf_" + "stale"}, "your token is valid"),
        ("me/none", {"token": TOKEN}, "does not exist"),
        ("me/gated", {}, "accept its terms on its page on the Hub, then run `hf auth login`"),
        ("me/closed", {"token": TOKEN}, "accept its terms"),
        ("me/gated", {"revision": "v9"}, "no such revision"),
    ],
)
def test_a_refusal_says_what_to_do(hub, name, options, advice):
    for access in ("private", "gated"):
        hub.push(f"me/{access}", shards("a.tar"), access=access)
    hub.push("me/closed", shards("a.tar"), access="gated for all")
    with pytest.raises(loader.FetchError) as caught:
        list(loader.load_dataset(name, split="train", streaming=True, **options))
    assert advice in caught.value.cause and name in caught.value.shard
    assert options.get("token", TOKEN) not in "".join(traceback.format_exception(caught.value))
    assert len(list(loader.read("hf://datasets/me/gated", token=TOKEN))) == 3


def test_mistakes_in_load_dataset_name_the_choices(hub):
    hub.push("me/x", {**LAYOUTS["card"], "README.md": CARD.replace("  default: true\n", "")})
    for arguments, options, words in [
        (["me/x"], {}, "small, folder"),
        (["me/x", "large"], {}, "small, folder"),
        (["me/x", "small"], {"split": "test[:5]"}, "train, extra"),
        (["squad"], {}, "owner/name"),
        (["csv"], {}, "data_files"),
    ]:
        with pytest.raises(ValueError, match=words):
            loader.load_dataset(*arguments, **{"streaming": True, **options})
    chosen = loader.load_dataset("me/x", "small", data_files={"a": "fr/test*"}, streaming=True)
    assert {split: ids(rows) for split, rows in chosen.items()} == {"a": [11, 12, 13]}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.pdf": "", "b.pdf": "", "metadata.csv": "a\n1"}, "~parquet"),
        ({"README.md": "---\nconfigs: [\n---"}, "YAML"),
        ({"README.md": "---\nconfigs: [3]\n---"}, "not a list of configs"),
        ({"README.md": "---\nconfigs: [{nrows: 1}]\n---", "a.csv": "a"}, "`nrows`"),
        ({"README.md": "---\nconfigs: [{data_files: 'pipe:touch ran'}]\n---"}, "no file matches"),
        ({"README.md": "---\nconfigs: [{data_files: ../../a.csv}]\n---"}, "no file matches"),
    ],
)
def test_a_repository_that_cannot_be_read_says_why(hub, tmp_path, monkeypatch, files, words):
    monkeypatch.chdir(tmp_path)
    hub.push("me/x", files)
    with pytest.raises(loader.FormatError, match=words):
        loader.load_dataset("me/x", streaming=True)
    assert not list(tmp_path.iterdir())


def test_a_listed_name_is_neither_a_command_nor_a_pattern(hub):
    hub.push("me/x", shards("pipe:false {1,2}*.tar"))
    assert ids(loader.load_dataset("me/x", split="train", streaming=True)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("builder", "kind"),
    [
        ("csv", "csv"),
        ("json", "jsonl"),
        ("parquet", "parquet"),
        ("text", "txt"),
        ("webdataset", "tar"),
    ],
)
def test_data_files_in_a_named_format(tmp_path, builder, kind):
    for number in (1, 2):
        (tmp_path / f"{number}.data").write_bytes(encode(kind, [number]))
    everything = loader.load_dataset(
        builder, data_files=f"{tmp_path}/*.data", split="train", streaming=True
    )
    splits = loader.load_dataset(
        builder, data_files={"test": [tmp_path / "2.data"]}, streaming=True
    )
    assert ids(everything) == [1, 2] and list(splits) == ["test"] and ids(splits["test"]) == [2]


WRITE_AND_READ = """
import json, sys, datasets as d, numpy as np
image = {"bytes": open(sys.argv[1], "rb").read(), "path": None}
features = d.Features(
    image=d.Image(), views=d.List(d.Image()), label=d.ClassLabel(names=["cat", "dog"])
)
rows = {"image": [image, None], "views": [[image, image], []], "label": [1, -1]}
d.Dataset.from_dict(rows, features).to_parquet(sys.argv[2])
row = next(iter(d.load_dataset("parquet", data_files=sys.argv[2], split="train", streaming=True)))
print(json.dumps([np.array(row["image"]).tolist(), row["label"]]))
"""


@needs("datasets")
def test_image_and_class_label_columns_as_datasets_writes_and_reads_them(hub, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3)).save(
        tmp_path / "a.png", exif=turned
    )
    paths = [str(tmp_path / name) for name in ("a.png", "a.parquet")]
    pixels, label = python(WRITE_AND_READ, *paths, home=tmp_path)
    hub.push("me/x", {"a.parquet": (tmp_path / "a.parquet").read_bytes()})
    stream = loader.load_dataset("me/x", split="train", streaming=True)

    first, second = stream.decode()
    assert first["image"].shape == (6, 4, 3) and first["label"] == label
    assert first["image"].tolist() == first["views"][1].tolist() == pixels
    assert second == {"image": None, "views": [], "label": -1}
    renamed = stream.rename_column("label", "y").filter(bool).shuffle(buffer_size=1)
    assert [row["y"] for row in renamed.decode(class_names=True)] == ["dog", None]
    assert next(iter(stream.map(dict).decode()))["image"].tolist() == pixels
    until_error(stream.map(dict).decode(class_names=True), ValueError)


def test_an_image_that_is_damaged_or_only_a_path(site):
    Image.new("RGB", (2, 1)).save(site.folder / "a.png")
    values = [{"bytes": None, "path": "a.png"}, {"bytes": b"rubbish", "path": None}]
    notes = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
    (site.folder / "a.parquet").write_bytes(
        parquet_bytes(pa.table({"image": values}, metadata=notes))
    )
    [row], error = until_error(loader.read(site.folder / "a.parquet").decode(), loader.FormatError)
    assert row["image"].shape == (1, 2, 3) and "a.parquet, row 2" in str(error)
    rows, error = until_error(loader.read(site.url("a.parquet")).decode(), loader.FormatError)
    assert rows == [] and "local shards alone" in error.cause
