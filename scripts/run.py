"""Set up a virtual environment, then run a demo, the checks or the benchmark in it.

    python3 scripts/run.py demo [URL]
    python3 scripts/run.py elastic
    python3 scripts/run.py check [pytest arguments]
    python3 scripts/run.py benchmark [--help]

Needs nothing but Python.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"
PEERS = [TORCH, "webdataset==1.0.2", "datasets==5.2.0", "aiohttp", "pillow", "requests"]
PEERS += ["spdl-io==0.8.0", "litdata==0.2.76", "polars==2.2.0"]
PEERS += ["nvidia-dali-cuda120==2.4.0", "datago==2026.10.1"]
TOKENIZERS = "tokenizers==0.23.3"
TENSORFLOW = "tensorflow-cpu==2.22.0"
MOSAIC = [TORCH, "mosaicml-streaming==0.13.0", "pyarrow"]
# Keeps tests, benchmarks and peers on loopback.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_ENDPOINT": "http://127.0.0.1:9",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "OTEL_SDK_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "MASTER_ADDR": "127.0.0.1",
}


def run(*command: str | Path, cwd: Path | None = ROOT) -> None:
    if status := subprocess.call(command, cwd=cwd):
        sys.exit(status)


def environment(name: str, *requirements: str) -> Path:
    """Return the programs' folder of a virtual environment that has these requirements."""
    folder = ROOT / name
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    wanted = repr((requirements, str(ROOT))).encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = folder / f"installed-{hashlib.sha256(wanted).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing into {folder} ...", file=sys.stderr, flush=True)
        if not shutil.which("pip", path=programs):
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        run(programs / "python", "-m", "pip", "install", "--quiet", *requirements)
        stamp.touch()
    return programs


def debian_package(package: str, installed: bool) -> None:
    """Install a system package where that needs no password; otherwise say what is missing."""
    if installed:
        return
    if shutil.which("apt-get") and os.geteuid() == 0:
        run("apt-get", "update", "-qq")
        run("apt-get", "install", "-y", "-qq", package)
    else:
        print(f"Not installed: Debian's {package}, or its equivalent.", file=sys.stderr)


def nginx() -> None:
    debian_package("nginx-light", bool(shutil.which("nginx") or shutil.which("/usr/sbin/nginx")))


def minio() -> None:
    """Install conda-forge's MinIO where there is a program to do it with."""
    folder = ROOT / ".venv-minio"
    if shutil.which("minio") or (folder / "bin/minio").exists():
        return
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    command = ["create", "-q", "-y", "-p", str(folder), "-c", "conda-forge", "minio-server"]
    if not installer or subprocess.call([installer, *command, "--override-channels"]):
        print("Not installed: MinIO. It needs micromamba, mamba or conda.", file=sys.stderr)


def demo(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[demo]")
    run(programs / "python", ROOT / "scripts/demo.py", *arguments, cwd=None)


def elastic(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[demo]", TORCH)
    nginx()
    run(programs / "python", ROOT / "scripts/elastic_demo.py", *arguments)


def check(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[dev]")
    nginx()
    minio()
    debian_package("libarchive-tools", bool(shutil.which("bsdtar")))
    os.environ.update(OFFLINE)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each worker compiles the package anew
    run(programs / "ruff", "check")
    run(programs / "ruff", "format", "--check")
    run(programs / "mypy")
    run(programs / "lint-imports")
    run(programs / "pytest", "--numprocesses=2", "--dist=loadfile", *arguments)


def benchmark(arguments: list[str]) -> None:
    programs = environment(
        ".venv", "--editable", ".[demo,media,plot]", TORCH, TOKENIZERS, "trustme"
    )
    peers = environment(".venv-peers", *PEERS, TOKENIZERS)
    tensorflow = environment(".venv-tensorflow", TENSORFLOW)
    mosaic = environment(".venv-mosaic", *MOSAIC)
    nginx()
    debian_package("dataset-fashion-mnist", Path("/usr/share/datasets/fashion-mnist").is_dir())
    os.environ.update(OFFLINE)
    command = ["-m", "benchmark", f"--peer-python={peers / 'python'}", *arguments]
    command.append(f"--tensorflow-python={tensorflow / 'python'}")
    command.append(f"--mosaic-python={mosaic / 'python'}")
    run(programs / "python", *command, cwd=ROOT / "scripts")


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("shardloader needs Python 3.11 or later.")
    commands = {"demo": demo, "elastic": elastic, "check": check, "benchmark": benchmark}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    try:
        commands[sys.argv[1]](sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
