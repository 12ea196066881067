"""Train on shards streamed over HTTP, stop mid-epoch and resume. Or stream a URL and report."""

import argparse
import asyncio
import itertools
import json
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from aiohttp import web
from rich.progress import Progress, track
from sklearn.datasets import load_digits

import loader
from training import Classifier, image_batches, load_checkpoint, save_checkpoint, write_image_shards

EPOCHS, BATCH_SIZE, TRAIN_IMAGES = 10, 32, 1440
STEPS_PER_EPOCH = TRAIN_IMAGES // BATCH_SIZE
STOP_STEP = 4 * STEPS_PER_EPOCH + 17


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    app = web.Application()
    app.router.add_static("/", folder)
    runner, loop = web.AppRunner(app), asyncio.new_event_loop()
    listener = socket.create_server(("127.0.0.1", 0))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def train(url: str, title: str, checkpoint: Path, stop_step: int | None = None) -> Classifier:
    """Start from nothing but the checkpoint, if there is one, as a new process would."""
    stream = image_batches(loader.read(url).shuffle(buffer_size=256, seed=0), BATCH_SIZE)
    model = Classifier(pixels=64, rate=0.5)
    first_epoch = load_checkpoint(checkpoint, model, stream) if checkpoint.exists() else 0
    with Progress() as progress:
        bar = progress.add_task(
            f"{title:13}", total=EPOCHS * STEPS_PER_EPOCH, completed=model.steps
        )
        for epoch in range(first_epoch, EPOCHS):
            stream.set_epoch(epoch)
            for images, labels in stream:
                model.step(images, labels)
                progress.advance(bar)
                if model.steps == stop_step:
                    save_checkpoint(checkpoint, model, stream)
                    return model
    return model


def main_job() -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order] * 255 / 16).astype(np.uint8), digits.target[order]
    with tempfile.TemporaryDirectory() as name, serve(folder := Path(name)) as base:
        shards = write_image_shards(
            folder, "train", images[:TRAIN_IMAGES], labels[:TRAIN_IMAGES], 8
        )
        test = write_image_shards(folder, "test", images[TRAIN_IMAGES:], labels[TRAIN_IMAGES:], 2)
        url, checkpoint = f"{base}/{shards}", folder / "checkpoint.npz"
        print(f"Streaming scikit-learn's digits from {url}")

        began = time.perf_counter()
        epoch, step = divmod(train(url, "First run", checkpoint, STOP_STEP).steps, STEPS_PER_EPOCH)
        print(f"Stopped in epoch {epoch}, after batch {step} of {STEPS_PER_EPOCH}.")
        model = train(url, "Resumed", checkpoint)
        seconds = time.perf_counter() - began
        unbroken = train(url, "Never stopped", folder / "none.npz")
        accuracy = model.accuracy(image_batches(loader.read(f"{base}/{test}"), BATCH_SIZE))

    if model.weights.tobytes() != unbroken.weights.tobytes():
        sys.exit("The resumed run's weights differ from those of a run that never stopped.")
    print("The resumed run has the same weights, bit for bit, as one that never stopped.")
    print(f"Test accuracy: {accuracy:.1%}")
    speed = model.steps * BATCH_SIZE / seconds
    print(f"Speed: {speed:,.0f} records per second, with decoding and training")


def report(url: str, format: str | None, limit: int | None) -> None:
    stream = loader.read(url, format=format)
    began, count, fields = time.perf_counter(), 0, {}
    for record in track(itertools.islice(stream, limit), "Reading", total=limit):
        count += 1
        for name, value in record.items() if isinstance(record, dict) else [("record", record)]:
            fields[name] = type(value).__name__
    speed = count / (time.perf_counter() - began)
    print(f"Read {count:,} records at {speed:,.0f} records per second.")
    print(f"Shards: {stream.num_shards}")
    print(f"Fields: {json.dumps(fields, ensure_ascii=False)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="a path, URL, folder or pattern to stream instead")
    parser.add_argument("--format", help="if the name does not tell")
    parser.add_argument("--limit", type=int, help="stop after this many records")
    options = parser.parse_args()
    try:
        if options.url:
            report(options.url, options.format, options.limit)
        else:
            main_job()
    except (loader.LoaderError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
