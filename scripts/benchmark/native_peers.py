"""The pipelines of the peers that are written in C++ or Rust."""

import json
import os
import random
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from benchmark.maps import fetch
from benchmark.pipelines import BATCH_SIZE, BUFFER_SIZE, IMAGE_BATCH_SIZE, IMAGE_SIZE, Build


def _shuffled(records: Iterator[Any]) -> Iterator[Any]:
    buffer = list(islice(records, BUFFER_SIZE))
    for record in records:
        slot = int(random.random() * BUFFER_SIZE)
        yield buffer[slot]
        buffer[slot] = record
    yield from random.sample(buffer, len(buffer))


def _batched(records: Iterator[Any], size: int) -> Iterator[dict[str, Any]]:
    while batch := list(islice(records, size)):
        yield {name: [record[name] for record in batch] for name in batch[0]}


def spdl(workload: str, setting: str) -> Build:
    """It only splits a tar into files. Fetching, samples, the shuffle and batches are added."""
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import urlopen

    from spdl.io import iter_tarfile

    is_batched = "batches" in workload
    must_copy = is_batched and setting != "streaming"  # a whole shard gives views, not bytes

    def shards(urls: list[str]) -> Iterator[Any]:
        if setting == "streaming":
            yield from map(urlopen, urls)
        elif setting == "0 threads fetching":
            yield from map(fetch, urls)
        else:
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
                sample[field] = content.tobytes() if must_copy else content
            yield sample

    def build(urls: list[str]) -> Iterator[Any]:
        records = _shuffled(samples(urls))
        return _batched(records, BATCH_SIZE) if is_batched else records

    return build


def dali(workload: str, setting: str) -> Build:
    """It cannot read HTTP, so its shards are local. Each has an index beside it."""
    import numpy as np
    from nvidia.dali import Pipeline, fn

    decode = fn.decoders.image
    if workload == "crops":  # This decodes only the box, which it draws within the same bounds.
        bounds = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}
        decode = partial(fn.decoders.image_random_crop, num_attempts=10, **bounds)

    def build(paths: list[str]) -> Iterator[Any]:
        with Pipeline(IMAGE_BATCH_SIZE, num_threads=2, device_id=None) as pipeline:
            jpegs = fn.readers.webdataset(
                paths=paths,
                index_paths=[f"{path}.idx" for path in paths],
                ext="jpg",
                random_shuffle=True,
                initial_fill=BUFFER_SIZE,
                pad_last_batch=True,
                name="reader",
            )
            images = decode(jpegs, device="cpu", use_fast_idct=True)
            pipeline.set_outputs(fn.resize(images, size=(IMAGE_SIZE, IMAGE_SIZE)))
        pipeline.build()
        for left in range(pipeline.epoch_size("reader"), 0, -IMAGE_BATCH_SIZE):
            [batch] = pipeline.run()
            names = [batch[i].source_info() for i in range(min(left, IMAGE_BATCH_SIZE))]
            keys = [name.rpartition(":")[2].removesuffix(".jpg") for name in names]
            yield {"__key__": keys, "jpg": [np.asarray(batch[i]) for i in range(len(keys))]}

    return build


def datago(workload: str, setting: str) -> Build:
    """It crops to a square as it resizes, and shuffles only the order of the shards."""
    import numpy as np
    from datago import DatagoClient

    os.environ["DATAGO_MAX_TASKS"] = setting.split()[0]
    square = {"default_image_size": IMAGE_SIZE, "min_aspect_ratio": 1, "max_aspect_ratio": 1}

    def build(urls: list[str]) -> Iterator[Any]:
        prefix = urls[0].rpartition("/")[0] + "/"  # It takes one pattern, and no list.
        pattern = f"{prefix}{{{','.join(url.removeprefix(prefix) for url in urls)}}}"
        config = {
            "source_type": "webdataset",
            "source_config": {"url": pattern, "random_sampling": True, "concurrent_downloads": 2},
            "image_config": {"crop_and_resize": True, "downsampling_ratio": 32, **square},
            "samples_buffer_size": 4 * IMAGE_BATCH_SIZE,
            "limit": 10**9,
        }
        client = DatagoClient(json.dumps(config))
        client.start()
        samples = iter(client.get_sample, None)
        records = ({"__key__": s.id, "jpg": s.image.to_numpy_array()} for s in samples)
        for batch in _batched(records, IMAGE_BATCH_SIZE):
            yield {**batch, "jpg": np.stack(batch["jpg"])}
        client.stop()

    return build


def polars(workload: str, setting: str) -> Build:
    """It has no streaming shuffle, so it always reads in order."""
    import polars as pl

    def build(urls: list[str]) -> Iterable[Any]:
        if workload.startswith("parquet"):
            rows = pl.scan_parquet(urls)
        else:
            rows = pl.scan_ndjson(urls, schema={"id": pl.Int64, "text": pl.String})
        for frame in rows.collect_batches():
            for batch in frame.iter_slices(BATCH_SIZE):
                yield batch.to_dict(as_series=False)

    return build


def tf_data(workload: str, setting: str) -> Build:
    import tensorflow as tf

    tune = tf.data.AUTOTUNE
    dtypes = {"id": tf.int64, "label": tf.int64, "png": tf.string}
    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    list(tf.data.Dataset.range(1))  # starts its runtime, which is a kind of import

    def build(paths: list[str]) -> Any:
        files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
        batches = tf.data.TFRecordDataset(files).shuffle(BUFFER_SIZE).batch(BATCH_SIZE)
        if workload == "example batches":
            batches = batches.map(lambda batch: tf.io.parse_example(batch, features), tune)
        return batches.prefetch(tune)

    return build
