"""Running a test file's function on several real ranks, with gloo on loopback."""

import importlib
import json
import os
import socket
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import loader
from support import all_ids, flat, write

# Uneven, so that some batches are short and some are dropped.
LENGTHS = [9, 7, 8, 5, 10, 6, 8, 7, 4, 9, 6, 13]
EVERY_ID = all_ids(LENGTHS)


def write_data(folder):
    (folder / "data").mkdir()
    for shard, length in enumerate(LENGTHS):  # shares are dealt by size, which here misleads
        numbers = range(1000 * shard, 1000 * shard + length)
        write(folder / f"data/{shard:02}.jsonl", numbers, pad=60 * (shard == 8))
    return folder


def records(folder):
    return loader.read(folder / "data", cycle_length=1).shuffle(buffer_size=5, seed=3)


def run(function, ranks, folder):
    """What `function(folder)` returns on each rank, by rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command += [__file__, function.__module__, function.__name__, folder]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env, cwd=folder, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=200)
        except subprocess.TimeoutExpired:
            job.terminate()  # torchrun passes it on to the ranks
            output, _ = job.communicate()
    assert job.returncode == 0, output[-6000:]
    return [json.loads(_result(folder, function.__name__, r).read_text()) for r in range(ranks)]


def _result(folder, name, rank):
    return Path(folder, f"{name}-{rank}.json")


@contextmanager
def heard():
    """A list that gets the text of each of our warnings, and of an error that ends the block."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield texts
        except Exception as error:
            texts.append(f"{type(error).__name__}: {error}")
    texts += [str(each.message) for each in caught if each.category is UserWarning]


def batches_of(runs, epoch, stop=None):
    return [batch for run in runs for number, batch in run["steps"][:stop] if number == epoch]


def assert_once_but_for(batches, dropped, size=4):
    """Every record is in one of the batches, but for those of `dropped` batches."""
    seen = Counter(flat(batches))
    assert set(seen.values()) == {1} and set(seen) <= set(EVERY_ID)
    assert dropped <= len(EVERY_ID) - len(seen) <= dropped * size


if __name__ == "__main__":
    module, name, folder = sys.argv[1:]
    found = getattr(importlib.import_module(module), name)(Path(folder))
    _result(folder, name, os.environ["RANK"]).write_text(json.dumps(found))
    import gc

    import torch.distributed

    gc.collect()  # while a model holds the group, its threads live on and can abort the exit
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
