"""One epoch of one loader, in a process of its own. Prints a line of JSON.

To `time` it, the clock starts after the imports and covers building the pipeline and the whole
epoch. To `check` it, every record's content goes into a sum that all loaders must agree on.
"""

import gc
import json
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmark import bare, mosaic, native_peers, pipelines, python_peers
from benchmark.maps import PAD
from benchmark.pipelines import IMAGE_SIZE, Build
from benchmark.usage import cpu_seconds, peak_megabytes

LOADERS: dict[str, Callable[[str, str], Build]] = {
    "shardloader": pipelines.shardloader,
    "loader.hf": pipelines.loader_hf,
    "webdataset": python_peers.webdataset,
    "datasets": python_peers.datasets,
    "LitData": python_peers.litdata,
    "Mosaic": mosaic.mosaic,
    "SPDL": native_peers.spdl,
    "DALI": native_peers.dali,
    "datago": native_peers.datago,
    "Polars": native_peers.polars,
    "tf.data": native_peers.tf_data,
    "aiohttp alone": bare.aiohttp_alone,
    "pyarrow alone": bare.pyarrow_alone,
    "tokenizer alone": bare.tokenizer_alone,
}


def _is_batched(workload: str) -> bool:
    return "batches" in workload or workload in ("images", "crops")


def _length(batch: Any) -> int:
    return len(next(iter(batch.values())) if isinstance(batch, dict) else batch)


def _values(column: Any) -> list[Any]:
    """Of a list, or a column of NumPy, torch, TensorFlow or Arrow."""
    column = column.numpy() if hasattr(column, "numpy") else column
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def _records(workload: str, epoch: Iterable[Any]) -> Iterator[Any]:
    if not _is_batched(workload):
        yield from epoch
        return
    for batch in epoch:
        if names := list(batch) if isinstance(batch, dict) else getattr(batch, "column_names", []):
            for values in zip(*(_values(batch[name]) for name in names), strict=True):
                yield dict(zip(names, values, strict=True))
        else:
            yield from ({"bytes": value} for value in _values(batch))


def _checksum(record: dict[str, Any]) -> int:
    checksum = 0
    for name, value in sorted(record.items()):
        if name in ("__url__", "__local_path__"):
            continue
        if getattr(value, "shape", None) == (IMAGE_SIZE, IMAGE_SIZE, 3):
            value = ""  # decoders round differently; the tests compare our pixels with Pillow's
        content = value if isinstance(value, bytes | memoryview) else str(value).encode()
        checksum = zlib.crc32(content, zlib.crc32(name.encode(), checksum))
    return checksum


def _tokens(rows: Any) -> int:
    """Count the tokens in lists, or in an array of packed rows without its padding."""
    return sum(map(len, rows)) if isinstance(rows, list) else int((rows != PAD).sum())


def _count(workload: str, epoch: Iterable[Any]) -> int:
    if workload == "tokens":
        return sum(_tokens(batch["input_ids"]) for batch in epoch)
    if _is_batched(workload):
        return sum(map(_length, epoch))
    count = 0
    for _ in epoch:
        count += 1
    return count


def _check(workload: str, epoch: Iterable[Any]) -> tuple[int, int]:
    """Return the count of records and a sum of their content. Neither depends on the order."""
    count = total = 0
    if workload == "tokens":
        import numpy as np

        for batch in epoch:
            tokens = np.concatenate(batch["input_ids"], dtype=np.int64)
            tokens = tokens[tokens != PAD]
            count, total = count + len(tokens), total + int(tokens @ tokens)
    else:
        for record in _records(workload, epoch):
            count, total = count + 1, total + _checksum(record)
    return count, total


def main() -> None:
    mode, name, workload, setting, *urls = sys.argv[1:]
    build = LOADERS[name](workload, setting)
    # Loading a tokenizer is like an import, so those pipelines are built before the clock starts.
    built = build(urls) if workload == "tokens" else None
    gc.collect()  # the imports have made one due
    cpu, began = cpu_seconds(), time.perf_counter()
    epoch = build(urls) if built is None else built
    if name == "aiohttp alone":
        count, total = sum(epoch), 0
    else:
        count, total = _check(workload, epoch) if mode == "check" else (_count(workload, epoch), 0)
    seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
    figures = {"seconds": seconds, "speed": count / seconds, "cpu": cpu, "peak": peak_megabytes()}
    print(json.dumps({"count": count, "total": total, **figures}))


if __name__ == "__main__":
    main()
