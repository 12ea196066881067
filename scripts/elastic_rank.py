"""One rank of a training job that survives a change in the number of ranks.

torchrun --nproc-per-node N scripts/elastic_rank.py URL RECORDS CHECKPOINT
"""

import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import loader

EPOCHS, BATCH_SIZE, CHECKPOINT_STEPS = 2, 16, 10


def example(sample: dict[str, Any]) -> tuple[Any, int, int]:
    return sample["png"], sample["cls"], int(sample["__key__"])


def report(**facts: Any) -> None:
    os.write(sys.stdout.fileno(), f"{json.dumps(facts)}\n".encode())


def train(url: str, records: int, checkpoint: Path) -> None:
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    batches = (
        loader.read(url)
        .shuffle(buffer_size=100, seed=0, max_buffer_input_shards=4)
        .decode("l")
        .map(example)
        .batch(BATCH_SIZE)
        .to_dataloader(uneven="pad")
    )
    # How often each record has been trained on, by all ranks together.
    step, uses = 0, torch.zeros(records, dtype=torch.int64)
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.load_state_dict(saved["data"])
        step, uses = saved["step"], saved["uses"]
    report(pid=os.getpid(), first_step=step)

    def save() -> None:
        data = batches.state_dict()  # on every rank
        if dist.get_rank() == 0:
            parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            partial = checkpoint.with_suffix(".partial")
            torch.save({**parts, "data": data, "step": step, "uses": uses}, partial)
            partial.replace(checkpoint)

    for epoch in range(batches.epoch, EPOCHS):
        for images, labels, keys in batches:
            weight = not batches.is_padding  # a padded step only keeps the other ranks company
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            (loss * weight).backward()
            optimizer.step()
            used = torch.bincount(keys, minlength=records) * weight
            dist.all_reduce(used)
            step, uses = step + 1, uses + used
            if step % CHECKPOINT_STEPS == 0:
                save()
            if dist.get_rank() == 0:
                report(step=step, epoch=epoch, loss=loss.item())
    save()
    if dist.get_rank() == 0:
        report(uses=uses.tolist(), epochs=EPOCHS)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    gc.collect()  # while the model holds the group, its threads live on and can abort the exit
    dist.destroy_process_group()
