"""A NumPy classifier, its shards and its checkpoints, for the demo and the benchmark."""

import io
import json
import os
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import loader

CLASSES = 10
Pixels = NDArray[np.uint8]


def add_member(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


def write_image_shards(folder: Path, name: str, images: Pixels, labels: Any, count: int) -> str:
    """Write WebDataset shards of PNG and cls files, and return their brace pattern."""
    for shard, indices in enumerate(np.array_split(np.arange(len(images)), count)):
        path = folder / f"{name}-{shard:02}.tar"
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for index in indices:
                png = io.BytesIO()
                Image.fromarray(images[index]).save(png, "PNG")
                add_member(archive, f"{index:06}.png", png.getvalue())
                add_member(archive, f"{index:06}.cls", b"%d" % labels[index])
    return f"{name}-{{00..{count - 1:02}}}.tar"


def image_batches(stream: loader.Stream, size: int) -> loader.Stream:
    return stream.decode("l8").to_tuple("png", "cls").batch(size).prefetch(4)


class Classifier:
    """Softmax regression, trained by plain SGD."""

    def __init__(self, pixels: int, rate: float) -> None:
        self.weights = np.zeros((pixels + 1, CLASSES))
        self.steps = 0
        self._rate = rate

    @staticmethod
    def _features(images: Pixels) -> NDArray[np.float64]:
        return np.hstack([images.reshape(len(images), -1) / 255, np.ones((len(images), 1))])

    def step(self, images: Pixels, labels: NDArray[np.int64]) -> None:
        features = self._features(images)
        # einsum, not @: a BLAS library may round differently as its threads or alignment vary.
        scores = np.einsum("np,pc->nc", features, self.weights)
        errors = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        self.weights -= self._rate / len(labels) * np.einsum("np,nc->pc", features, errors)
        self.steps += 1

    def accuracy(self, batches: Iterable[tuple[Pixels, NDArray[np.int64]]]) -> float:
        right = [
            (self._features(images) @ self.weights).argmax(axis=1) == labels
            for images, labels in batches
        ]
        return float(np.concatenate(right).mean())


def save_checkpoint(path: Path, model: Classifier, stream: loader.Stream) -> None:
    """Model and stream go into one file, which appears whole or not at all."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        state = json.dumps(stream.state_dict())
        np.savez(file, weights=model.weights, steps=model.steps, state=state)
    os.replace(partial, path)


def load_checkpoint(path: Path, model: Classifier, stream: loader.Stream) -> int:
    """Return the epoch to go on with."""
    with np.load(path) as checkpoint:
        model.weights, model.steps = checkpoint["weights"], int(checkpoint["steps"])
        state = json.loads(str(checkpoint["state"]))
    stream.load_state_dict(state)
    return int(state["epoch"])
