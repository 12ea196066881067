"""The commands beyond `head`, and configs. They run in this process, through `main`."""

from pathlib import Path

import numpy as np
import pytest
from in_process import run_fixture  # noqa: F401
from PIL import Image

import loader
from support import KINDS, all_ids, consume, encode, ids, plain, write, write_shards

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@pytest.mark.parametrize("kind", ["tar", "jsonl.gz", "csv", "tfrecord", "parquet"])
def test_inspect_estimates_from_a_small_part(run, site, kind):
    [path] = write_shards(site.folder, kind, [2000], pad=1000, group=500)
    facts = run("inspect", site.url(path.name) + "?copy={1..100}&sig=secret", "--json").facts
    assert (facts["shards"], facts["bytes"]) == (100, 100 * path.stat().st_size)
    assert facts["records"] == pytest.approx(200_000, rel=0.1) and not facts["records_are_exact"]
    assert site.stats()["bytes_sent"] < 1e6 and "secret" not in str(facts)
    expected = {
        "tar": {"__key__": "str", "__url__": "str", "cls": "bytes", "txt": "bytes"},
        "tfrecord": {"(the record)": "bytes"},
        "parquet": {"id": "int64", "text": "string"},
    }
    assert facts["fields"] == expected.get(kind, {"id": "int", "text": "str"})


def test_inspect_is_exact_for_small_shards(run):
    Path("a.jsonl").write_text('{"a": 1, "b": ["x"]}\n{"a": null}\n')
    Path("b.jsonl").touch()
    status, out, _ = run("inspect", ".")
    assert status == 0 and "2 shard(s) of jsonl, 33 bytes" in out and "Records: 2\n" in out
    assert "a  int or null" in out and "b  list of str" in out
    assert run("inspect", "pipe:cat a.jsonl", "--format", "jsonl", "--json").facts["records"] == 2


def test_inspect_and_progress_bars_count_from_footers(run, tmp_path):
    write_shards(tmp_path, "parquet", [1, 50, 2, 90, 3])
    assert "Records: 146\n" in run("inspect", ".").out
    assert "146 of 146 records" in run("check", ".").err
    assert "146 of 146 records" in run("convert", ".", "out/a.jsonl").err


def test_check_lists_every_damaged_shard_with_its_position(run, site):
    paths = [write(site.folder / f"a.{kind}", range(30)) for kind in KINDS]
    assert run("check", *paths)[:2] == (0, "210 records in 7 shard(s): all sound\n")
    for path in (paths[0], paths[1], paths[-1]):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    done = run("check", *paths, site.url("gone.tar"), "--json")
    found = done.facts["damaged"]
    assert done.status == 1 and [each["error"][:5] for each in found] == ["Forma"] * 3 + ["Fetch"]
    assert [Path(each["shard"]).name for each in found] == [
        "a.tar",
        "a.jsonl",
        "a.parquet",
        "gone.tar",
    ]
    assert all("byte" in each["position"] for each in found[:3]) and found[1]["good_records"] == 15
    assert f"{paths[1]}, line 16 (byte" in run("check", *paths).out


def test_check_can_decode(run):
    loader.write([{"cls": 1}, {"cls": b"cat"}], "a.tar")
    assert run("check", "a.tar").status == 0
    done = run("check", "a.tar", "--decode")
    assert done.status == 1 and "sample '000000001': cannot decode the field 'cls'" in done.out


def cats_then_others(name, **options):
    labels = ["cat"] * 3000 + ["$not$ cat"] * 3000
    return loader.write(
        ({"txt": label, "json": {"kind": label}} for label in labels), name, **options
    )


def test_shuffle_report_exposes_the_classic_mistake_and_its_advice_works(run):
    cats_then_others("a.tar")
    report = ["shuffle-report", "a.tar", "--label", "txt"]
    done = run(*report, "--buffer-size", 100, "--plot", "mix.png")
    rows = [line.split() for line in done.out.splitlines()[3:19]]
    assert done.status == 0 and "Verdict: poorly mixed" in done.out
    assert (set(rows[0][1]), set(rows[-1][1]), set(rows[0][2])) == ({"."}, {"#"}, {"#", "."})
    pixels = np.array(Image.open("mix.png").convert("RGB"))[120]
    assert tuple(pixels[120]) == (0xE6, 0x9F, 0) and tuple(pixels[400]) == (0, 0x72, 0xB2)
    assert run(*report, "--buffer-size", 100, "--strict").status == 1

    assert "6,000 is a perfect shuffle" in done.out and "reshard(10)" in done.out
    assert run(*report, "--buffer-size", 6000, "--json").facts["verdict"] == "well mixed"
    stages = 'stages = [{stage = "reshard", pieces = 10}, {stage = "shuffle", buffer_size = 100},'
    Path("a.toml").write_text(
        stages + '{stage = "repeat"}, {stage = "batch", size = 9}]\nread.urls = "a.tar"'
    )
    assert run("shuffle-report", "a.toml", "--label", "json.kind", "--strict").status == 0
    assert run("convert", "a.tar", "b.tar", "--shuffle").status == 0
    assert (
        run("shuffle-report", "b.tar", "--label", "txt", "--buffer-size", 1, "--strict").status == 0
    )


def test_shuffle_report_on_shards_and_when_it_cannot_tell(run):
    cats_then_others("%d.jsonl.gz", max_count=1500)
    report = ["shuffle-report", ".", "--json", "--buffer-size", 50, "--label"]
    assert run(*report, "txt").facts["labels"] == {"cat": 3000, "$not$ cat": 3000}
    assert run(*report, "txt").facts["verdict"] == "well mixed"
    one_by_one = run(*report, "txt", "--input-shards", 1).facts
    assert one_by_one["clumping"] > 0.9 and "max_buffer_input_shards" in one_by_one["advice"][1]
    assert run(*report, "txt", "--input-shards", 1, "-n", 500).facts["verdict"] == "cannot tell"
    assert "the record has txt, json" in run(*report, "label").err


@pytest.mark.parametrize("source", ["jsonl", "parquet", "tfrecord", "tar"])
@pytest.mark.parametrize("target", ["jsonl.gz", "parquet", "tfrecord", "tar"])
def test_convert_between_any_two_formats(run, source, target):
    loader.write(({"txt": f"é{n}"} for n in range(25)), f"a.{source}")
    facts = run("convert", f"a.{source}", f"out/%d.{target}", "--max-count", 10, "--json").facts
    assert facts["records"] == 25 and facts["shards"] == [f"out/{n}.{target}" for n in range(3)]
    stream = loader.read("out").parse_example() if target == "tfrecord" else loader.read("out")
    texts = [np.ravel(record["txt"]).item() for record in stream]
    assert [t.decode() if isinstance(t, bytes) else t for t in texts] == [
        f"é{n}" for n in range(25)
    ]


def test_convert_shuffles_exactly_and_overwrites_only_when_told(run, tmp_path):
    write_shards(tmp_path, "csv", [50, 50])

    def converted(*options):
        assert run("convert", "*.csv", "out/a.jsonl", "--overwrite", *options).status == 0
        return ids(loader.read("out/a.jsonl"))

    assert converted() == all_ids([50, 50]) == sorted(converted("--shuffle"))
    assert converted("--shuffle") == converted("--shuffle") != converted("--shuffle", "--seed", 1)
    assert "--overwrite" in run("convert", "*.csv", "out/a.jsonl").err
    assert "being read" in run("convert", "out", "out/a.jsonl", "--overwrite", "--shuffle").err
    assert [path.name for path in Path("out").iterdir()] == ["a.jsonl"]


def test_bench(run):
    write(Path("a.jsonl"), range(500))
    facts = run("bench", "a.jsonl", "--json").facts
    assert facts["records"] == facts["stats"]["records"] == 500
    assert facts["records_per_second"] == pytest.approx(500 / facts["seconds"])
    Path("a.toml").write_text('read.urls = "a.jsonl"\nstages = [{stage = "repeat"}]')
    assert run("bench", "a.toml", "--seconds", 0.1).status == 0
    lines = run("bench", "a.toml", "-n", 1234).out.splitlines()
    assert lines[2].split() == ["records", "1,234"] and lines[-1].startswith("The bottleneck is")
    assert [stage["name"] for stage in facts["stats"]["stages"]] == ["fetch", "parse"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["inspect", "none.tar"], 1, "no shard matches"),
        (["check", "a.jsonl", "--format", "xml"], 2, "must be one of"),
        (["bench", "http://me:secret@127.0.0.1:9/a.toml"], 1, "http://127.0.0.1:9/a.toml"),
        (["bench", "none.toml"], 1, "none.toml"),
        (["bench", "a.toml", "--format", "csv"], 2, "set format in a.toml"),
        (["bench", "a.toml"], 2, "no field 'x'"),
        (["convert", "a.jsonl", "b.xml"], 2, ".tar, .jsonl"),
        (["convert", "a.jsonl", "b.tar", "--max-count", 1], 2, "needs a number"),
        (["convert", "a.jsonl", "a.jsonl/b.tar"], 1, "a.jsonl"),
        (["shuffle-report", "a.jsonl", "--label", "id", "--plot", "no/a.png"], 2, "no folder"),
        (["shuffle-report", "a.jsonl", "--label", "id", "--plot", "a.xyz"], 2, "xyz"),
        (["shuffle-report", "a.jsonl"], 2, "label"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(run, arguments, status, cause):
    write(Path("a.jsonl"), range(5))
    Path("a.toml").write_text(
        'read.urls = "a.jsonl"\nstages = [{stage = "to_tuple", fields = ["x"]}]'
    )
    done = run(*arguments)
    assert (done.status, done.out) == (status, "") and cause in done.err


def test_the_config_for_hub_text(run, hub):
    card = "---\nconfigs:\n- config_name: wikitext-2-raw-v1\n  data_files: train.parquet\n---"
    hub.push(
        "Salesforce/wikitext",
        {"README.md": card.encode(), "train.parquet": encode("parquet", range(40))},
    )
    assert [len(batch["text"]) for batch in loader.from_config(CONFIGS / "hub-text.toml")] == [
        32,
        8,
    ]
    assert run("inspect", CONFIGS / "hub-text.toml", "--json").facts["records"] == 40


def test_the_config_for_local_tfrecords(run):
    loader.write([{"label": 3}, {"label": 4, "weight": 0.5}], "data/a.tfrecord")
    batch = run("head", CONFIGS / "local-tfrecords.toml").facts
    assert sorted(zip(batch["label"], batch["weight"], strict=True)) == [(3, 1), (4, 0.5)]
    assert run("check", CONFIGS / "local-tfrecords.toml").status == 0


def test_a_config_has_a_recipe(run, tmp_path):
    np.arange(40, dtype="uint16").tofile(tmp_path / "a.bin")
    tokens = f"urls = '{tmp_path / 'a.bin'}'\nformat = {{dtype = 'uint16', length = 4}}"
    (path := tmp_path / "a.toml").write_text(
        f"[mix]\nweights = {{a = 1, b = 3}}\nstop = 'all'\n[mix.streams.a.read]\n{tokens}\n"
        f"[mix.streams.b.read]\n{tokens}\n[[mix.streams.b.stages]]\nstage = 'split'\n"
        "fractions = [0.5, 0.5]\npart = 1\nkey = 'input_ids'\n"
        "[[stages]]\nstage = 'batch_by_length'\nlength = 'input_ids'\n"
        "max_tokens = 8\nbuffer_size = 5"
    )
    rows = loader.read(tmp_path / "a.bin", format=loader.Tokens("uint16", 4))
    sources = {"a": rows, "b": rows.split([0.5, 0.5], key="input_ids")[1]}
    stream = loader.mix(sources, {"a": 1, "b": 3}, stop="all")
    expected = list(stream.batch_by_length("input_ids", 8, buffer_size=5))
    assert plain(list(loader.from_config(path))) == plain(expected)
    assert run("convert", path, "a.parquet", "--json").facts["records"] == len(expected)
    assert "not a mix" in run("inspect", path).err
    path.write_text(path.read_text() + "\n[[stages]]\nstage = 'distribute'\npartitions = 2")
    assert len(run("head", path, "-n", "1").out.splitlines()) == 1


def test_a_config_fetches_and_decodes_media(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 6 6 255 " + bytes(range(36)))
    (tmp_path / "a.csv").write_text("name\na.pgm\ngone.pgm\n")
    fetch = f"stage = 'fetch'\nfield = 'name'\nbase = '{tmp_path}'\non_error = 'skip'"
    (path := tmp_path / "a.toml").write_text(
        f"read.urls = '{tmp_path / 'a.csv'}'\n"
        f"[[stages]]\n{fetch}\ninto = 'png'\n[[stages]]\n{fetch}\ninto = 'mask'\n"
        "[[stages]]\nstage = 'decode'\nimage = {size = [2, 4], crop = 'random'}\n"
        "audio = {sampling_rate = 16000}\ndecoders = {mask = {image = {mode = 'raw'}}}"
    )
    with pytest.warns(UserWarning, match="gone.pgm"):
        [row] = loader.from_config(path)
    assert row["png"].shape == (2, 4, 3) and row["mask"].ravel().tolist() == list(range(36))


def test_a_config_names_functions(tmp_path):
    path = tmp_path / "a.toml"
    text = f"[read]\nurls = '{write(tmp_path / 'a.txt', [7])}'\n"
    text += "[[stages]]\nstage = 'map'\nfn = 'support:id_of'"
    path.write_text("\ufeff" + text + "\nnum_parallel_calls = 'AUTOTUNE'", newline="\r\n")
    assert consume(loader.from_config(path)) == [7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"\[read\] or a \[load_dataset\]"),
        ("[read", "line 1|end of document"),
        ("[reed]", "unknown key 'reed' .did you mean 'read'.*load_dataset, stages"),
        ("[mix.streams.a.read]", "mix: streams.a: read: the key 'urls' is missing"),
        ("stages = [{stage = 'split', fractions = [1], part = 1}]", "part must be below 1"),
        ("[read]", "read: the key 'urls' is missing"),
        (
            "read = {urls = 'a', colums = []}",
            "read: unknown key 'colums'.*format, compression, columns",
        ),
        ("read = {urls = 'a', format = 'xml'}", "read: format must be one of webdataset"),
        ("read = {urls = 'a', anonymous = 'no'}", "anonymous must be true or false"),
        (
            "load_dataset = {path = 'csv', data_files = 'a'}",
            "'split' is missing; choose from train",
        ),
        ("load_dataset = {path = 'csv', splt = 'a'}", "unknown key 'splt'.*revision.*cycle_length"),
        ("[stages]", r"headed \[\[stages\]\]"),
        ("stages = [{stage = 'shufle'}]", r"stages\[0\].stage: .*'shuffle'.*batch, decode"),
        (
            "stages = [{stage = 'shuffle', size = 1}]",
            r"\(shuffle\): unknown key 'size'.*buffer_size",
        ),
        ("stages = [{stage = 'batch', size = '9'}]", "size must be an integer"),
        ("stages = [{stage = 'map', fn = 'no.such:f'}]", "fn must name a function"),
    ],
)
def test_a_mistake_in_a_config_is_reported_with_its_key_and_the_choices(tmp_path, text, message):
    (tmp_path / "a.toml").write_text("read.urls = 'a'\n" * ("stages" in text) + text)
    with pytest.raises(ValueError, match=f"a.toml: .*({message})"):
        loader.from_config(tmp_path / "a.toml")


def test_convert_guards_every_shard_of_the_pattern_not_only_the_first(run):
    for number in (1, 2):
        write(Path(f"a-{number}.jsonl"), range(10 * number, 10 * number + 5))
    convert = ["convert", "a-*.jsonl", "a-%d.jsonl", "--max-count", 2]
    assert "--overwrite" in run(*convert).err
    assert "being read" in run(*convert, "--overwrite").err
    assert ids(loader.read(".")) == [*range(10, 15), *range(20, 25)]


@pytest.mark.parametrize("folder", ["out//", "./out/", "link/"])
def test_convert_guards_shards_however_their_folder_is_spelled(run, folder):
    loader.write([{"id": 1}, {"id": 2}], "out/a-0.jsonl")
    Path("link").symlink_to("out")
    convert = ["convert", "out", f"{folder}a-%d.jsonl", "--max-count", 1]
    assert "--overwrite" in run(*convert).err
    assert "being read" in run(*convert, "--overwrite").err
    assert ids(loader.read("out/a-0.jsonl")) == [1, 2]
