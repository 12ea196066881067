"""The command line, the demo and the installed package, each as a user runs it."""

import base64
import json
import subprocess
import sys
from pathlib import Path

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


def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, ROOT], check=True, capture_output=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
    ]
    subprocess.run(
        [*install, *tmp_path.glob("*.whl")], cwd=tmp_path, check=True, capture_output=True
    )
    write(tmp_path / "a.parquet", [4])
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    where = run(sys.executable, "-c", "import loader; print(loader.__file__)", **options)
    assert where.stdout.startswith(str(tmp_path))
    assert lines(run(tmp_path / "site/bin/loader", "head", "a.parquet", **options))[0]["id"] == 4
