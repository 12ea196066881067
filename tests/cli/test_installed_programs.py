"""The command line, the demo and the installed package, each as a user runs it."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import tar_bytes, write, write_shards

ROOT = Path(__file__).resolve().parents[2]
LOADER = Path(sys.executable).with_name("loader")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_head_prints_json_lines(site):
    write_shards(site.folder, "parquet", [2, 20])
    done = run(LOADER, "head", site.url("{000..001}.parquet"), "-n", "3", "--columns", "text")
    assert lines(done) == [{"text": "t0é"}, {"text": "t1é"}, {"text": "t1000é"}]
    assert len(lines(run(LOADER, "head", site.folder))) == 10


def test_head_shows_bytes_as_text_or_base64(tmp_path):
    image = b"\x89PNG" * 100
    (tmp_path / "a.tar").write_bytes(tar_bytes([("k.cls", b"3"), ("k.png", image)]))
    [short] = lines(run(LOADER, "head", tmp_path))
    [full] = lines(run(LOADER, "head", tmp_path, "--full"))
    assert short["cls"] == "3" and short["png"]["bytes"] == 400
    assert image.startswith(base64.b64decode(short["png"]["base64_start"]))
    assert base64.b64decode(full["png"]["base64"]) == image


def test_head_reports_a_mistake_in_one_line(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n?\n")
    for arguments, status, output, words in [
        (["a.jsonl"], 1, "1\n", "a.jsonl, line 2"),
        (["*.tar"], 1, "", "*.tar"),
        (["a.jsonl", "--format", "xml"], 2, "", "format must be one of"),
    ]:
        done = run(LOADER, "head", *arguments, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (status, output)
        assert words in done.stderr and done.stderr.count("\n") == 1


def test_head_into_a_closed_pipe(tmp_path):
    path = write(tmp_path / "a.jsonl", range(9000), pad=100)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([LOADER, "head", path, "-n", "9000"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_demo_trains_stops_and_resumes():
    done = run(sys.executable, ROOT / "scripts/demo.py")
    assert done.returncode == 0, done.stderr
    assert "bit for bit" in done.stdout and "records per second" in done.stdout
    assert float(done.stdout.partition("Test accuracy: ")[2].partition("%")[0]) > 90


def test_the_elastic_demo_accounts_for_every_record(nginx_url):
    done = run(sys.executable, ROOT / "scripts/elastic_demo.py")
    assert done.returncode == 0, done.stderr
    assert "1,797 of 1,797 records were trained on 2 times" in done.stdout
    assert "in epoch 0" in done.stdout and "resumed at step 0," not in done.stdout


def test_the_demo_reports_on_a_url(site):
    write_shards(site.folder, "jsonl.gz", [5, 7])
    done = run(sys.executable, ROOT / "scripts/demo.py", site.url("{000,001}.jsonl.gz"))
    assert "Read 12 records" in done.stdout and '{"id": "int", "text": "str"}' in done.stdout


def wheel(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the files as they are now, which the checkout may not have committed."""
    shutil.copytree(ROOT / "loader", folder / "loader")
    for name in (".gitignore", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b.test", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=a"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readme_s_example_runs_outside_the_checkout(source, tmp_path, tmp_path_factory):
    target = tmp_path_factory.mktemp("installed")
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    package = source(tmp_path_factory.mktemp("source"))
    done = run(sys.executable, "-m", "pip", *install, "--target", target, package)
    assert done.returncode == 0, done.stderr

    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    (tmp_path / "example.py").write_text(f"{example}\nprint(loader.__file__)", "utf-8")
    done = run(sys.executable, "example.py", **options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == str(target / "loader/__init__.py")
    write(tmp_path / "a.parquet", [4])
    assert lines(run(target / "bin/loader", "head", "a.parquet", **options))[0]["id"] == 4
