"""Train a small image classifier, with random crops and flips.

    python examples/classify.py out

It trains on made-up pictures of stripes, and goes on from the checkpoint in its folder. For your
own, give --data tar shards whose samples have a "jpg" and a "cls", and give --classes.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import loader

SIZE, BATCH_SIZE = 32, 16
AUGMENTED = loader.Image("rgb", size=SIZE, crop="random", flip=True)
CENTERED = loader.Image("rgb", size=SIZE, crop="center")


def stripes(count: int) -> Iterator[dict[str, Any]]:
    """Class 0 has them lying and class 1 standing, which no crop or flip changes."""
    rng = np.random.default_rng(0)
    for number in range(count):
        places = np.mgrid[:48, :64][number % 2]
        wave = np.sin(places * rng.uniform(0.4, 0.8)) / 2 + 0.5
        yield {"jpg": wave[..., None] * rng.uniform(0.5, 1, size=3), "cls": number % 2}


def batches(samples: loader.Stream, image: loader.Image) -> loader.Stream:
    decoded = samples.decode(image, num_parallel_calls=loader.AUTOTUNE)
    return decoded.to_tuple("jpg", "cls").batch(BATCH_SIZE)


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.filters, self.head = nn.Conv2d(3, 16, 5, stride=2), nn.Linear(16, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Score each class, from a batch whose channels come last."""
        responses = self.filters(images.permute(0, 3, 1, 2) - 0.5)
        return self.head(responses.amax(dim=(2, 3)))


def accuracy(model: Model, held_out: loader.Stream) -> float:
    with torch.no_grad():
        hits = [model(images).argmax(1) == labels for images, labels in held_out.to_dataloader()]
    return float(torch.cat(hits).float().mean())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the checkpoint")
    parser.add_argument("--data", help="a folder, a pattern or a URL")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=5, help="the epoch at which to stop")
    args = parser.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    data, checkpoint = args.data or args.out / "data", args.out / "checkpoint.pt"
    if not args.data and not data.exists():
        loader.write(stripes(200), data / "%02d.tar", max_count=50)

    train, held_out = loader.read(data).split([0.8, 0.2], key="__key__")
    # The shuffle comes first, so that its buffer holds small JPEGs and not their pixels.
    train_batches = batches(train.shuffle(seed=0), AUGMENTED).to_dataloader()
    torch.manual_seed(0)
    model = Model(args.classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    parts = {"model": model, "optimizer": optimizer, "batches": train_batches}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in range(train_batches.epoch, args.epochs):
        for images, labels in train_batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
        print(f"epoch {epoch}: accuracy {accuracy(model, batches(held_out, CENTERED)):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
