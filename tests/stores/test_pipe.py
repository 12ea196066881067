import os
import shutil
import time
import traceback
from pathlib import Path

import pytest

import loader
from servers import answering, send
from support import consume, encode, ids, resumed, saved, until_error, write, write_shards

SECRET = "hunter" + "2"


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl program")
def test_curl_with_a_header_and_braces():
    def respond(handler):
        assert handler.headers["Authorization"].startswith(f"Bearer {SECRET}")
        send(handler, encode("tar", [int(handler.path[1]), 7]))

    with answering(respond) as base:
        command = f"pipe:curl -s -L {base}/{{0..1}}.tar -H 'Authorization:Bearer {SECRET}%s'"
        stream = loader.read(command % "")
        samples = consume(stream, 3)
        renewed = resumed(loader.read(command % "-renewed"), saved(stream))
        assert ids([*samples, *renewed]) == [0, 7, 1, 7]
    assert [sample["__url__"] for sample in samples] == ["pipe:#0", "pipe:#0", "pipe:#1"]


@pytest.mark.parametrize("kind", ["jsonl.gz", "csv", "parquet"])
def test_other_formats_resume(tmp_path, kind):
    write_shards(tmp_path, kind, [1500, 200], step=2000, pad=100, group=100)
    stream = loader.read(f"pipe:cat {tmp_path}/00{{0,1}}.{kind}", format=kind.split(".")[0])
    first = consume(stream, 1200)
    assert ids([*first, *resumed(stream, saved(stream))]) == ids(loader.read(tmp_path))


def test_other_output_or_another_command_is_refused_on_resume(tmp_path):
    path = write(tmp_path / "a.tar", range(9))
    stream = loader.read(f"pipe:cat {path}")
    consume(stream, 3)
    with pytest.raises(loader.StateError):
        loader.read(f"pipe:cat {path}.other").load_state_dict(saved(stream))
    write(path, range(1, 10))
    assert until_error(resumed(stream, saved(stream)), loader.StateError)[0] == []


@pytest.mark.parametrize(
    ("command", "records", "cause"),
    [
        ("echo 1; exit 3", [1], "exit status 3"),
        ("exit 22", [], "exit status 22"),
        ("sleep 100", [], "printed nothing"),
        ("echo 1; exec sleep 100 >&-", [1], "did not exit"),
    ],
)
def test_a_failing_command_is_an_error_without_its_text(command, records, cause):
    stream = loader.read(f"pipe:true {SECRET}; {command}", format="jsonl", read_timeout=1)
    got, error = until_error(stream, loader.FetchError)
    assert got == records and cause in error.cause and error.shard == "pipe:#0"
    assert SECRET not in repr([traceback.format_exception(error), vars(stream), saved(stream)])


@pytest.mark.parametrize("use_async", [False, True])
def test_leaving_ends_the_command_and_its_children(tmp_path, use_async):
    stream = loader.read(f"pipe:sleep 100 & echo $! > {tmp_path}/pid; yes 1", format="jsonl")
    assert consume(stream, 3, use_async=use_async) == [1, 1, 1]
    status = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/status")
    for _ in range(500):
        try:
            if "zombie" in status.read_text():
                return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.01)
    pytest.fail("the child is still running")


def test_a_name_from_a_listing_is_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("pipe:touch ran #.jsonl"), [1])
    for urls in ("*", ".", "*.jsonl", list(Path().iterdir())):
        assert ids(loader.read(urls)) == [1]
    assert not os.path.exists("ran")
