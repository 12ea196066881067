"""How many requests the API of a stand-in Hub gets, for a repository of 25,000 files."""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from typing import Any

import loader
from benchmark.harness import SCRIPTS, TIMEOUT_SECONDS, Bench, verdict

_FILES, _IN_A_CONFIG, _IN_A_FOLDER, _PAGE, _RANKS = 25_000, 15, 1000, 1000, 2
_GLOB = "hf://datasets/me/big/*/*.jsonl"
_CARD = "---\nconfigs:\n- config_name: small\n  data_files: small/*\n---\n"
_RECORDS = 4  # Of each epoch. Reading more would cost downloads, but no request to the API.
# Each case has its description, its count of processes, and the most requests that it may make.
_CASES = {
    "config": (f"load_dataset of a config with {_IN_A_CONFIG} files", 1, 4),
    "workers": ("read of a glob over all, 2 DataLoader workers, 2 epochs", 1, 30),
    "ranks": (f"the same on {_RANKS} ranks under to_dataloader", _RANKS, 30),
}


def listing(_: Bench) -> bool:
    sys.path.append(str(SCRIPTS.parent / "tests"))
    fake_hub: Any = importlib.import_module("fake_hub")
    fake_hub.PAGE, holds = _PAGE, True
    folders = ("small" if n < _IN_A_CONFIG else n // _IN_A_FOLDER for n in range(_FILES))
    files = {f"{folder}/{n}.jsonl": f'{{"id": {n}}}\n' for n, folder in enumerate(folders)}
    print(f"Requests to the Hub's API, for {_FILES:,} files in pages of {_PAGE:,}")
    with fake_hub.serve() as hub:
        hub.push("me/big", {"README.md": _CARD, **files})
        for case, (description, ranks, most) in _CASES.items():
            hub.requests.clear()
            began = time.perf_counter()
            _run(case, ranks, hub.url)
            count = sum("/api/datasets/" in path for _, path, _ in hub.requests)
            figures = f"{count} in {time.perf_counter() - began:.0f} s, limit {most}"
            holds &= verdict(f"{description}: {figures}", count <= most)
    return holds


def _run(case: str, ranks: int, endpoint: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"HF_ENDPOINT": endpoint, "HF_HOME": folder, "GLOO_SOCKET_IFNAME": "lo"}
        command, env = [sys.executable, "-m", __name__, case, folder], os.environ | settings
        job = [subprocess.Popen([*command, str(r)], cwd=SCRIPTS, env=env) for r in range(ranks)]
        try:
            if any(process.wait(TIMEOUT_SECONDS) for process in job):
                sys.exit(f"the case {case} failed")
        finally:
            for process in job:
                process.kill()
                process.wait()


def _config(*_: str) -> None:
    stream = loader.load_dataset("me/big", "small", split="train", streaming=True)
    assert len(list(stream)) == _IN_A_CONFIG


def _two_epochs(records: Any) -> None:
    for _ in range(2):
        assert len(list(islice(records, _RECORDS))) == _RECORDS


def _workers(*_: str) -> None:
    from torch.utils.data import DataLoader

    _two_epochs(DataLoader(loader.read(_GLOB).to_torch(), batch_size=None, num_workers=2))


def _ranks(folder: str, rank: str) -> None:
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/job", rank=int(rank), world_size=_RANKS)
    _two_epochs(loader.read(_GLOB).batch(1).parallel(2).to_dataloader())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[f"_{sys.argv[1]}"](*sys.argv[2:])
