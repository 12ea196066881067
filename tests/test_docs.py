"""Every example in the manual runs, on small shards with the names that it uses."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
from PIL import Image

import loader
from clips import by_soundfile, movie, noise
from loader import cli
from loader.resume.state import State
from support import TORCH_WARNINGS, consume, encode

ROOT = Path(__file__).resolve().parent.parent
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = {page: page.read_text("utf-8") for page in [README, *sorted(DOCS.rglob("*.md"))]}
CODE = {page: re.findall(r"```python\n(.*?)```", text, re.S) for page, text in PAGES.items()}
QUICK_START = DOCS / "quickstart.md"
GUIDES = [DOCS / "index.md", *sorted(DOCS.glob("guides/*.md"))]
TOPICS = [page for page in PAGES if page not in (README, QUICK_START, *GUIDES)]
COMMANDS = [
    line for text in PAGES.values() for line in re.findall(r"^(?:\$ )?(loader .*)", text, re.M)
]
MIGRATIONS = re.findall(r"^\| `[^|]*\| (`[^|]*) \|", PAGES[DOCS / "guides/migrating.md"], re.M)


@pytest.fixture
def shards(site, hub, monkeypatch):
    hub.push("owner/name", {f"data/{n}.parquet": encode("parquet", [1]) for n in ("train", "test")})
    monkeypatch.chdir(site.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(site.folder / ".cache"))
    run(CODE[QUICK_START][0])
    loader.write(({"label": n, "name": "x"} for n in range(20)), "train.tfrecord")
    loader.write(({"label": label} for label in ["cat", "dog"] * 50), "cats.jsonl")
    for name in ("pets/cat/tom.png", "pets/dog/rex.jpg"):
        Path(name).parent.mkdir(parents=True)
        Image.new("L", (4, 4)).save(name)
    Path("pets/metadata.csv").write_text("file_name,age\ncat/tom.png,2\ndog/rex.jpg,7\n")
    Path("media").mkdir()
    Path("media/hello.wav").write_bytes(by_soundfile(noise(8000, 2), rate=8000))
    clip = {"flac": by_soundfile(noise(800, 2), "FLAC", rate=8000), "mp4": movie(times=range(9))}
    loader.write([clip], "media/clips.tar")
    Path("saved").mkdir()
    pyarrow.feather.write_feather(pa.table({"id": [1]}), "saved/data.arrow")


def examples(pages):
    return [
        pytest.param(code, id=f"{page.relative_to(DOCS).with_suffix('').as_posix()}-{number}")
        for page in pages
        for number, code in enumerate(CODE[page])
    ]


def run(code):
    for peer in re.findall(r"^(?:from|import) (accelerate|datasets|transformers)\b", code, re.M):
        if not find_spec(peer):
            pytest.skip(f"{peer} is not installed")
    if re.search("accelerate|transformers|lightning|dcp", code):  # they set up the whole process
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return
    names = {}
    exec(code, names)
    names.clear()  # a DataLoader left to the collector takes ten seconds to stop


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
@pytest.mark.parametrize("page", [README, QUICK_START], ids=lambda page: page.stem)
def test_a_first_page_runs_from_top_to_bottom_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CODE[page]
    run("\n".join(CODE[page]))


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
@pytest.mark.parametrize("code", examples(GUIDES))
def test_example_of_a_guide_runs_on_the_files_of_the_quick_start(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(CODE[QUICK_START][0])
    run(code)


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
@pytest.mark.parametrize("code", examples(TOPICS))
def test_example(code, site, shards):
    run(code.replace("https://example.com/", site.url("")))


@pytest.mark.parametrize("line", COMMANDS)
def test_command(line, shards, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.app()
    assert capsys.readouterr().out


def test_each_line_of_the_migration_tables_gives_something(shards):
    def rows(files):
        yield from loader.read(files)

    files = ["docs-0.jsonl.gz", "docs-1.jsonl.gz"]
    names = {"loader": loader, "x": np.eye(3), "y": range(3), "rows": rows, "files": files}
    names |= {
        "tfrecords": "*.tfrecord",
        "dataset": loader.load_dataset("json", data_files=files)["train"],
    }
    assert len(MIGRATIONS) > 55
    for cell in MIGRATIONS:
        names |= {"stream": loader.read(files), "shards": loader.read("train-*.tar")}
        result = eval(cell.strip("`"), names)
        with ExitStack() as stack:
            if isinstance(result, loader.RecordInput):
                stack.enter_context(result)
            assert "load_state_dict" in cell or consume(result, 2), cell


def test_links_between_pages_lead_somewhere():
    def anchors(text):
        headings = re.findall(r"^#+ (.*)", text, re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            link = f"{page.relative_to(ROOT)} links to {target}#{anchor}"
            assert path.exists() and (not anchor or anchor in anchors(PAGES[path])), link


def test_the_front_page_links_to_every_page():
    front = DOCS / "index.md"
    linked = {DOCS / target for target in re.findall(r"\]\(([^)#]+)", PAGES[front])}
    assert {*DOCS.glob("*.md"), *GUIDES} - linked == {front}


def test_layout_and_consumer_each_have_one_meaning_for_users():
    def pages_with(word):
        prose = {page: re.sub(r"\]\([^)]*\)", "", text) for page, text in PAGES.items()}
        found = {page.name for page, text in prose.items() if word in text.lower()}
        return found - {"architecture.md", "benchmark.md", "glossary.md"}

    assert pages_with("layout") == {"scaling.md"}  # of ranks and workers, and not of a folder
    assert pages_with("consumer") == {"speed.md"}  # the user's loop, and not a worker


def test_the_annotated_state_is_a_real_one_of_the_current_format():
    [text] = re.findall(r"```jsonc\n(.*?)```", PAGES[ROOT / "docs/architecture.md"], re.S)
    state = json.loads(re.sub(r"//.*", "", text))
    assert State.from_dict(state).format == loader.from_items([]).state_dict()["format"]


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+/\w+\.py)`", PAGES[ROOT / "docs/architecture.md"])
    assert names and not [
        n for n in names if not any(ROOT.joinpath(d, n).exists() for d in ("", "loader"))
    ]
