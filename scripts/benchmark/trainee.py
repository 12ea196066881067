"""A few seconds of real training fed by one loader, in a process of its own. Prints JSON.

The peer runs this file in its own environment, so it imports nothing of ours at the top.
"""

import gc
import json
import sys
import time
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

BUFFER_SIZE, WARM_UP_STEPS, SECONDS = 1000, 5, 4


def example(workload: str, sample: dict[str, Any]) -> tuple[Any, int]:
    """From a Pillow image to pixels, the same for all."""
    if workload == "photos":
        return np.array(sample["jpg"].resize((224, 224))), int(sample["__key__"]) % 10
    return np.array(sample["png"]), sample["cls"]


def shardloader(urls: list[str], workload: str, size: int, workers: int) -> Iterable[Any]:
    import loader

    stream = loader.read(urls).shuffle(buffer_size=BUFFER_SIZE).repeat().decode("pil")
    stream = stream.map(partial(example, workload)).batch(size)
    return stream.parallel(workers) if workers else stream.prefetch(4)


def webdataset(urls: list[str], workload: str, size: int, workers: int) -> Iterable[Any]:
    import torch.utils.data
    import webdataset

    samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).repeat().shuffle(BUFFER_SIZE)
    samples = samples.decode("pil").map(partial(example, workload)).batched(size)
    batches: Iterable[Any] = torch.utils.data.DataLoader(samples, None, num_workers=workers)
    return batches


def network(workload: str) -> Any:
    from torch import nn

    if workload == "dense":
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 784, 128), nn.ReLU(), nn.Linear(128, 10))
    widths = (3, 16, 32, 64) if workload == "photos" else (3, 32, 64, 128)
    layers = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def train(name: str, workers: int, workload: str, urls: list[str]) -> dict[str, float]:
    import torch

    torch.set_num_threads(1)  # leaves the other core to the loader
    model, size = network(workload), 32 if workload == "photos" else 64
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    build = {"shardloader": shardloader, "webdataset": webdataset}[name]
    batches = iter(build(urls, workload, size, workers))

    def step() -> float:
        """Return the seconds spent waiting for the tensors."""
        began = time.perf_counter()
        images, labels = map(torch.as_tensor, next(batches))
        waited = time.perf_counter() - began
        optimizer.zero_grad()
        scores = model(images.permute(0, 3, 1, 2) / 255)
        torch.nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()
        return waited

    for _ in range(WARM_UP_STEPS):
        step()
    waits, began = [], time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        waits.append(step())
    return {"waiting": sum(waits) / seconds, "speed": len(waits) * size / seconds}


def main() -> None:
    """The trainings share a process, since importing torch takes as long as one of them."""
    name, workers, shards = sys.argv[1:]
    figures = {}
    for workload, urls in json.loads(shards).items():
        figures[workload] = train(name, int(workers), workload, urls)
        gc.collect()  # This ends the loader's threads and workers.
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
