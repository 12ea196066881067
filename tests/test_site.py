"""The manual builds as a site that stands alone, and a broken link fails the build."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def build(config, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-f", config, "-d", site]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    done = build(ROOT / "mkdocs.yml", site)
    assert done.returncode == 0, done.stderr
    return {p.relative_to(site).as_posix(): p.read_text("utf-8") for p in site.rglob("*.html")}


def test_the_reference_has_the_docstrings_and_no_internals(pages):
    assert 'href="#loader.Stream.shuffle"' in pages["reference/stream.html"]
    assert "max_buffer_input_shards" in pages["reference/stream.html"]
    assert "Placement" not in pages["reference/stream.html"]
    assert "is_random" not in pages["reference/decoders.html"]


def test_the_docs_extra_has_the_formatter_that_breaks_long_signatures_into_lines():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert "ruff" in project["optional-dependencies"]["docs"]


def test_a_link_to_an_example_leads_to_its_code(pages):
    assert 'href="../examples/pretrain.html"' in pages["guides/pretraining.html"]
    assert "to_dataloader" in pages["examples/pretrain.html"]


def test_no_page_loads_anything_from_elsewhere(pages):
    remote = r'<(?:script|link|img|iframe)\b[^>]*(?:src|href)="(?:\w+:)?//[^"]*'
    assert not [found for text in pages.values() for found in re.findall(remote, text)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[a](#home) [b](../examples/pretrain.py)", None),
        ("[a](gone.md)", "gone.md"),
        ("[a](#gone)", "#gone"),
        ("[a](../examples/gone.py)", "examples/gone"),
    ],
)
def test_a_broken_link_fails_the_build(text, complaint, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text(f"# Home\n\n{text}\n")
    (tmp_path / "mkdocs.yml").write_text(
        f"INHERIT: '{ROOT / 'mkdocs.yml'}'\n"
        f"hooks: ['{ROOT / 'scripts/site_hooks.py'}']\n"
        "nav: [index.md]\nplugins: []\n"
    )
    done = build(tmp_path / "mkdocs.yml", tmp_path / "site")
    assert bool(done.returncode) == bool(complaint), done.stderr
    assert not complaint or complaint in done.stderr
