"""What `to_dataloader` costs against iterating over the same batches, on one rank and on two."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import loader
from benchmark.harness import Bench, extra_cost, last_line
from benchmark.pipelines import BUFFER_SIZE, IMAGE_BATCH_SIZE, IMAGE_SIZE

_PAIRS_A_ROUND = 3  # of short epochs, as the machine's speed changes within seconds
# By title: the shards, the size to decode to, and each rank's batches in an epoch.
_WORKLOADS = {
    "JPEGs resized to 224": ("photos-0[01].tar", IMAGE_SIZE, 5),
    "Fashion-MNIST": ("fashion-0[01].tar", 0, 60),
}


def cost(bench: Bench) -> None:
    print("An epoch's time through to_dataloader over that without (median of pairs)")
    for title, (files, size, steps) in _WORKLOADS.items():
        for ranks in (1, 2):
            with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(ranks) as threads:
                settings = [scratch, ranks, size, steps, _PAIRS_A_ROUND * bench.rounds]
                settings += bench.urls(bench.shards(files))
                commands = (
                    [sys.executable, "-m", __name__, *map(str, [rank, *settings])]
                    for rank in range(ranks)
                )
                ratios, *_ = threads.map(last_line, commands)
            print(f"  {title}, {ranks} rank(s): {extra_cost(ratios)}")


def _one_rank(
    rank: str, scratch: str, ranks: str, size: str, steps: str, pairs: str, *urls: str
) -> None:
    import torch.distributed as dist

    def timed(batches: Iterable[Any]) -> tuple[float, int]:
        """An epoch lasts until the slowest rank is through."""
        dist.barrier()
        began = time.perf_counter()
        count = sum(len(batch["__key__"]) for batch in batches)
        dist.barrier()
        return time.perf_counter() - began, count

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", f"file://{scratch}/group", world_size=int(ranks), rank=int(rank)
    )
    stream = loader.read(urls).distribute().shuffle(buffer_size=BUFFER_SIZE)
    stream = stream.decode(image_size=int(size) or None).batch(IMAGE_BATCH_SIZE).take(int(steps))
    batches, ratios = stream.to_dataloader(), []
    for pair in range(1 + int(pairs)):
        batches.set_epoch(0)
        order = (stream, batches) if pair % 2 else (batches, stream)
        results = {each is batches: timed(each) for each in order}
        if results[True][1] != results[False][1]:
            sys.exit(f"The two gave different counts of records: {results}")
        ratios.append(results[True][0] / results[False][0])
    dist.destroy_process_group()
    print(json.dumps(ratios[1:]))  # the first pair has paid for imports and connections


if __name__ == "__main__":
    _one_rank(*sys.argv[1:])
