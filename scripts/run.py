"""Set up a virtual environment, then run a demo, the checks, MkDocs or the benchmark in it.

    python3 scripts/run.py demo [URL]
    python3 scripts/run.py elastic
    python3 scripts/run.py check [--newest | --lowest] [pytest arguments]
    python3 scripts/run.py docs
    python3 scripts/run.py benchmark [--help]

Needs nothing but Python. `--newest` tests on the newest Python, and `--lowest` with the lowest
versions that pyproject.toml allows. Those two also need micromamba, mamba or conda.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import venv
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"
PEERS = [TORCH, "webdataset==1.0.2", "datasets==5.2.0", "aiohttp", "pillow", "requests"]
PEERS += ["spdl-io==0.8.0", "litdata==0.2.76", "polars==2.2.0"]
PEERS += ["nvidia-dali-cuda120==2.4.0", "datago==2026.10.1"]
TOKENIZERS = "tokenizers==0.23.3"
TENSORFLOW = "tensorflow-cpu==2.22.0"
MOSAIC = [TORCH, "mosaicml-streaming==0.13.0", "pyarrow"]
# The last for which every dependency and extra has wheels.
NEWEST_PYTHON = "3.14"
# These need more than our lowest versions. The extra `transformers` is tested at dev's pins.
NOT_WITH_LOWEST = ["accelerate", "datasets", "gcsfs", "import-linter", "transformers"]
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


def from_conda_forge(folder: Path, *packages: str) -> bool:
    """Make the folder a new environment with these packages, and tell whether that worked."""
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    command = ["create", "-q", "-y", "-p", str(folder), "-c", "conda-forge", "--override-channels"]
    return installer is not None and not subprocess.call([installer, *command, *packages])


def environment(name: str, *requirements: str, conda: tuple[str, ...] = ()) -> Path:
    """Return the programs' folder of a virtual environment that has these requirements."""
    folder = ROOT / name
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    wanted = repr((requirements, str(ROOT))).encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = folder / f"installed-{hashlib.sha256(wanted).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing into {folder} ...", file=sys.stderr, flush=True)
        pip = ["pip"]
        if conda:
            shutil.rmtree(folder, ignore_errors=True)
            if not from_conda_forge(folder, *conda, "pip"):
                sys.exit(f"Could not install {' '.join(conda)} with micromamba, mamba or conda.")
            run(programs / "python", "-m", "pip", "install", "--quiet", "uv")
            pip = ["uv", "pip"]  # pip would download one release after another to find old ones
        elif not shutil.which("pip", path=programs):
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        run(programs / "python", "-m", *pip, "install", "--quiet", *requirements)
        stamp.touch()
    return programs


def claims() -> tuple[str, dict[str, str], dict[str, str]]:
    """Return the lowest Python, what users install and what the tests add, by package."""
    import tomllib  # not above, where an older Python would stop before it is told why

    def by_package(requirements: list[str]) -> dict[str, str]:
        ours = [line for line in requirements if "== 'win32'" not in line]  # Tests need Unix.
        named = {re.split(r"[^\w.-]", line)[0]: line for line in ours}
        return {name: line for name, line in named.items() if name != project["name"]}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    dev = by_package(extras.pop("dev"))
    users = by_package([*project["dependencies"], *chain(*extras.values())])
    return project["requires-python"].removeprefix(">="), users, dev


def newest() -> Path:
    """As with `lowest`, torch is conda-forge's: PyPI's brings gigabytes of CUDA on Linux."""
    _, users, dev = claims()
    wanted = [line for name, line in (users | dev).items() if name != "torch"]
    conda = f"python={NEWEST_PYTHON}", "pytorch=*=cpu*"
    return environment(".venv-newest", "--editable", ".", *wanted, conda=conda)


def lowest() -> Path:
    python, users, dev = claims()
    pins = dev | {name: line.replace(">=", "==", 1) for name, line in users.items()}
    conda = f"python={python}", f"py{pins.pop('torch')}=cpu*"
    wanted = [line for name, line in pins.items() if name not in NOT_WITH_LOWEST]
    return environment(".venv-lowest", "--editable", ".", *wanted, conda=conda)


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
    if not from_conda_forge(folder, "minio-server"):
        print("Not installed: MinIO. It needs micromamba, mamba or conda.", file=sys.stderr)


def demo(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[demo]")
    run(programs / "python", ROOT / "scripts/demo.py", *arguments, cwd=None)


def elastic(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[demo]", TORCH)
    nginx()
    run(programs / "python", ROOT / "scripts/elastic_demo.py", *arguments)


def check(arguments: list[str]) -> None:
    other = {"--newest": newest, "--lowest": lowest}.get(arguments[0]) if arguments else None
    programs = other() if other else environment(".venv", "--editable", ".[dev]")
    nginx()
    minio()
    debian_package("libarchive-tools", bool(shutil.which("bsdtar")))
    os.environ.update(OFFLINE)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each worker compiles the package anew
    if other:
        arguments = arguments[1:]
    else:
        run(programs / "ruff", "check")
        run(programs / "ruff", "format", "--check")
        run(programs / "mypy")
        run(programs / "lint-imports")
    run(programs / "pytest", "--numprocesses=2", "--dist=loadfile", *arguments)


def docs(arguments: list[str]) -> None:
    programs = environment(".venv", "--editable", ".[docs]")
    run(programs / "mkdocs", "build", *arguments)


def benchmark(arguments: list[str]) -> None:
    programs = environment(
        ".venv", "--editable", ".[demo,media,plot]", TORCH, TOKENIZERS, "trustme", "py-spy==0.4.4"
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
    commands = {command.__name__: command for command in (demo, elastic, check, docs, benchmark)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    try:
        commands[sys.argv[1]](sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
