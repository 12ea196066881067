"""Each loader's pipeline for each workload, the way its users would write it.

Peers run this file in their own environments, so it imports nothing of ours at the top. Each
function does its imports, and returns one that builds the pipeline from a list of shards.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

BUFFER_SIZE, BATCH_SIZE, IMAGE_BATCH_SIZE, IMAGE_SIZE = 1000, 256, 64, 224
PAUSING = "datasets with its pause"
Build = Callable[[list[str]], Iterable[Any]]


def shardloader(workload: str, setting: str) -> Build:
    import loader
    import loader.stores.http
    import loader.stores.local

    if workload.startswith("parquet"):
        import loader.shards.parquet_reader
    options: dict[str, Any] = {}
    if setting.startswith("connections="):
        options["connections"] = int(setting.partition("=")[2])

    def build(urls: list[str]) -> Iterable[Any]:
        stream = loader.read(urls, **options)
        if not workload.endswith("in order"):
            stream = stream.shuffle(buffer_size=BUFFER_SIZE, seed=0)
        if workload == "images":
            stream = stream.decode(image_size=IMAGE_SIZE, num_parallel_calls=loader.AUTOTUNE)
            return stream.batch(IMAGE_BATCH_SIZE)
        if "batches" in workload:
            stream = stream.batch(BATCH_SIZE)
        if workload == "example batches":
            dtypes = {"id": "int64", "label": "int64", "png": "bytes"}
            return stream.parse_example({n: {"dtype": d, "shape": []} for n, d in dtypes.items()})
        return stream

    return build


def _workers(setting: str) -> int:
    return int(setting.split()[0])


def _through_workers(records: Any, setting: str, size: int = BATCH_SIZE) -> Iterable[Any]:
    """Lists of records cross between processes far faster than single ones."""
    import torch.utils.data

    if not (workers := _workers(setting)):
        return iter(records)  # type: ignore[no-any-return]
    return chain.from_iterable(
        torch.utils.data.DataLoader(records, size, collate_fn=list, num_workers=workers)
    )


def webdataset(workload: str, setting: str) -> Build:
    import io

    import numpy as np
    import torch.utils.data
    import webdataset
    from PIL import Image

    def resized(sample: dict[str, Any]) -> dict[str, Any]:
        image = Image.open(io.BytesIO(sample["jpg"]))
        image.draft("RGB", (IMAGE_SIZE, IMAGE_SIZE))
        pixels = np.array(image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR))
        return {"__key__": sample["__key__"], "jpg": pixels}

    def build(urls: list[str]) -> Iterable[Any]:
        if workload.endswith("in order"):
            samples = webdataset.WebDataset(urls, shardshuffle=False)
        else:
            samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(BUFFER_SIZE)
        if workload != "images":
            return _through_workers(samples, setting, 16 if "photos" in workload else BATCH_SIZE)
        batches: Iterable[Any] = torch.utils.data.DataLoader(
            samples.map(resized), IMAGE_BATCH_SIZE, num_workers=_workers(setting)
        )
        return batches

    return build


def spdl(workload: str, setting: str) -> Build:
    """It only splits a tar into views of its files. Fetching, samples and the shuffle are added."""
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import urlopen

    from spdl.io import iter_tarfile

    def fetch(url: str) -> bytes:
        with urlopen(url) as response:
            return bytes(response.read())

    def shards(urls: list[str]) -> Iterator[bytes]:
        if not _workers(setting):
            yield from map(fetch, urls)
            return
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(fetch, urls[0])
            for url in urls[1:]:
                shard, ahead = ahead.result(), thread.submit(fetch, url)
                yield shard
            yield ahead.result()

    def samples(urls: list[str]) -> Iterator[dict[str, Any]]:
        for shard in shards(random.sample(urls, len(urls))):
            sample: dict[str, Any] = {}
            for name, content in iter_tarfile(shard):
                key, _, field = name.partition(".")
                if key != sample.get("__key__"):
                    if sample:
                        yield sample
                    sample = {"__key__": key}
                sample[field] = content
            yield sample

    def build(urls: list[str]) -> Iterator[Any]:
        buffer: list[Any] = []
        for sample in samples(urls):
            if len(buffer) < BUFFER_SIZE:
                buffer.append(sample)
            else:
                slot = int(random.random() * BUFFER_SIZE)
                yield buffer[slot]
                buffer[slot] = sample
        yield from random.sample(buffer, len(buffer))

    return build


def datasets(workload: str, setting: str, *, pauses: bool = False) -> Build:
    import datasets
    import torch.utils.data

    if not pauses:  # for five seconds after a shuffled Parquet epoch, which is most of a short one
        vars(datasets.config)["SLEEP_TIME_ON_THREADS_SHUTDOWN"] = 0

    def build(urls: list[str]) -> Any:
        builder = "parquet" if workload.startswith("parquet") else "json"
        rows: Any = datasets.load_dataset(builder, data_files=urls, split="train", streaming=True)
        if not workload.endswith("in order"):
            rows = rows.shuffle(seed=0, buffer_size=BUFFER_SIZE)
        if "batches" not in workload:
            return _through_workers(rows, setting)
        if setting == "Arrow batches":
            return rows.with_format("arrow").iter(BATCH_SIZE)
        if not (workers := _workers(setting)):
            return rows.iter(BATCH_SIZE)
        return torch.utils.data.DataLoader(rows.batch(BATCH_SIZE), None, num_workers=workers)

    return build


def tf_data(workload: str, setting: str) -> Build:
    import tensorflow as tf

    tune = tf.data.AUTOTUNE
    dtypes = {"id": tf.int64, "label": tf.int64, "png": tf.string}
    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    list(tf.data.Dataset.range(1))  # starts its runtime, which is a kind of import

    def build(paths: list[str]) -> Any:
        files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
        if setting == "one file at a time":
            records = tf.data.TFRecordDataset(files)
        else:
            calls = tune if setting == "parallel interleave" else None
            records = files.interleave(tf.data.TFRecordDataset, 10, num_parallel_calls=calls)
        batches = records.shuffle(BUFFER_SIZE).batch(BATCH_SIZE)
        if workload == "example batches":
            batches = batches.map(lambda batch: tf.io.parse_example(batch, features), tune)
        return batches.prefetch(tune)

    return build


def litdata(workload: str, setting: str) -> Build:
    """Its one shard is the folder that `litdata_copy` has made."""
    import litdata

    return lambda folders: _through_workers(
        litdata.StreamingDataset(folders[0], shuffle=True), setting
    )


LOADERS: dict[str, Callable[[str, str], Build]] = {
    "shardloader": shardloader,
    "webdataset": webdataset,
    "SPDL": spdl,
    "datasets": datasets,
    PAUSING: partial(datasets, pauses=True),
    "tf.data": tf_data,
    "LitData": litdata,
}
