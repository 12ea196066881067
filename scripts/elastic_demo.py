"""Train on 2 ranks from nginx, kill them in mid-epoch, go on with 3, and count every record."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import nginx
from training import write_image_shards

SHARDS, KILL_STEP = 48, 24


def torchrun(ranks: int, arguments: list[str], kill_step: int | None = None) -> dict[str, Any]:
    """Run the job, and return the latest of each fact that its ranks have reported."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command += [str(Path(__file__).with_name("elastic_rank.py")), *arguments]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    env["RES_OPTIONS"] = "attempts:0"  # or torch asks a name server what 127.0.0.1 is called
    facts: dict[str, Any] = {}
    pids = []
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log) as job:
            assert job.stdout
            for news in (json.loads(line) for line in job.stdout if line.startswith(b"{")):
                facts |= news
                pids += [news["pid"]] if "pid" in news else []
                if kill_step and news.get("step") == kill_step:
                    for pid in pids:
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
        if job.returncode and facts.get("step", -1) < (kill_step or sys.maxsize):
            log.seek(0)
            sys.exit(log.read())
    return facts


def main() -> None:
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pattern = write_image_shards(folder, "digits", images, digits.target, SHARDS)
        with nginx.serve(folder) as base:
            arguments = [f"{base}/{pattern}", str(len(images)), str(folder / "checkpoint.pt")]
            first = torchrun(2, arguments, KILL_STEP)
            print(f"2 ranks: killed at step {first['step']}, in epoch {first['epoch']}", flush=True)
            second = torchrun(3, arguments)
    print(f"3 ranks: resumed at step {second['first_step']}, ended at {second['step']}")
    print(
        f"Loss of the last batch: {first['loss']:.2f} at the kill, {second['loss']:.2f} at the end"
    )
    uses = Counter(second["uses"])
    for times, count in sorted(uses.items()):
        print(f"{count:,} of {len(images):,} records were trained on {times} times")
    if "uses" in first or uses != {second["epochs"]: len(images)}:
        sys.exit(f"Expected a kill in mid-run, and each record {second['epochs']} times.")


if __name__ == "__main__":
    main()
