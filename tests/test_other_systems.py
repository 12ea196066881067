"""Reading and writing with what only Linux or Unix has hidden: this file as a script.

It is still Linux beneath, so this does not show how another system treats open files.
"""

import asyncio
import mmap
import os
import signal
import socket
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ONLY_LINUX = {
    os: "RWF_NOWAIT memfd_create posix_fadvise posix_fallocate preadv sched_getaffinity fdatasync",
    mmap: "MAP_POPULATE MADV_HUGEPAGE",
}
ONLY_UNIX = {
    os: "fchmod fork geteuid getuid killpg pread pwrite register_at_fork statvfs sysconf",
    mmap: "MADV_SEQUENTIAL MADV_WILLNEED MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGUSR1 pthread_sigmask",
    socket: "SCM_RIGHTS recv_fds send_fds",
}
UNIX_MODULES = ["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]
# They have ways of their own for other systems, which would not work here.
NOT_OURS = "aiohttp multiprocessing.util numpy.random pyarrow.dataset rich.console typer"
KINDS = ["tar", "tar.gz", "jsonl", "jsonl.zst", "parquet"]
ROWS = [{"json": {"id": number}} for number in range(25)]


def without_proc(call):
    def refusing(path, *more, **options):
        if str(path).startswith(("/proc", "/sys", "/dev/shm")):
            raise FileNotFoundError(path)
        return call(path, *more, **options)

    return refusing


def pretend(platform):
    for name in NOT_OURS.split():
        import_module(name)
    asyncio.new_event_loop().close()  # the first decides which kind they all are
    sys.platform = "darwin"
    import_module("multiprocessing.heap")  # which then keeps out of /dev/shm
    sys.platform = platform
    for hidden in [ONLY_LINUX, ONLY_UNIX] if platform == "win32" else [ONLY_LINUX]:
        for module, names in hidden.items():
            for name in names.split():
                vars(module).pop(name, None)
    for name in ("listdir", "readlink", "stat"):
        setattr(os, name, without_proc(getattr(os, name)))
    refuse = without_proc(lambda *_: None)
    sys.addaudithook(lambda event, arguments: event == "open" and refuse(*arguments))
    if platform == "win32":
        sys.modules.update(dict.fromkeys(UNIX_MODULES))
        utime = os.utime  # which there takes no descriptor
        os.utime = lambda path, *more, **options: utime(os.fspath(path), *more, **options)


def everyday_calls(url):
    import loader
    import loader.cli
    import loader.hf

    def rows(records):
        return [{"json": record["json"]} for record in records]

    for kind in KINDS:
        stream = loader.read(loader.write(ROWS, f"{kind}/%d.{kind}", max_count=10), cycle_length=1)
        stream = stream.decode() if "tar" in kind else stream
        assert rows(stream) == ROWS, kind
    stream = loader.read("jsonl").shuffle(buffer_size=8).batch(5, collate=list)
    _, second = next(batches := iter(stream)), stream.state_dict()
    rest = list(batches)
    stream.load_state_dict(second)
    assert list(stream) == rest and len(rest) == 4

    files = sorted(map(str, Path("parquet").iterdir()))
    options = {"data_files": files, "split": "train", "cache_dir": "tables"}
    for _ in ("built", "found"):
        assert loader.load_dataset("parquet", **options)[24] == ROWS[24]
    assert list(loader.hf.load_dataset("parquet", **options, streaming=True)) == ROWS

    for _ in ("copied", "found"):
        assert len(list(loader.read(url, cache="cache"))) == 500

    if sys.platform == "win32":
        with pytest.raises(ValueError, match="on Windows, pass to_torch"):
            stream.parallel(2)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_local_reads_tables_the_cache_and_writing_need_nothing_of_linux(platform, site):
    from support import write

    size = Path(write(site.folder / "remote.tar", range(500))).stat().st_size
    command = [sys.executable, "-W", "error", __file__, platform, site.url("remote.tar")]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert size <= site.stats()["bytes_sent"] < 2 * size


@pytest.mark.parametrize("kind", [str, Path])
def test_braces_expand_after_the_separator_of_windows(kind, tmp_path, monkeypatch):
    import loader

    loader.write(ROWS, tmp_path / "%d.jsonl", max_count=20)
    pattern = kind(f"{tmp_path}\\{{0..1}}.jsonl")
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        stream = loader.read(pattern, cycle_length=1)
    assert list(stream) == ROWS


def test_windows_gets_time_zones_and_wide_integers_and_the_floor_elsewhere_stays():
    from packaging.requirements import Requirement

    import run

    project = tomllib.loads((run.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [*map(Requirement, project["dependencies"])]
    there = [r for r in wanted if not r.marker or r.marker.evaluate({"sys_platform": "win32"})]
    assert "tzdata" in {each.name for each in there}
    assert any(each.name == "numpy" and "1.26.4" not in each.specifier for each in there)
    assert "win32" not in run.claims()[1]["numpy"]


if __name__ == "__main__":
    pretend(sys.argv[1])
    everyday_calls(sys.argv[2])
