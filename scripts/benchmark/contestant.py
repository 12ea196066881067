"""One epoch of one loader, in a process of its own. Prints a line of JSON.

To `time` it, the clock starts after the imports and covers building the pipeline and the whole
epoch. To `check` it, every record's content goes into a sum that all loaders must agree on.
"""

import gc
import json
import os
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmark.pipelines import IMAGE_SIZE, LOADERS


def _is_batched(workload: str) -> bool:
    return "batches" in workload or workload == "images"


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


def _cpu_seconds() -> float:
    """Of this process, and of workers that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def peak_megabytes() -> float:
    # getrusage would include the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    mode, name, workload, setting, *urls = sys.argv[1:]
    build = LOADERS[name](workload, setting)
    gc.collect()  # the imports have made one due
    began, cpu, count, total = time.perf_counter(), _cpu_seconds(), 0, 0
    if mode == "check":
        for record in _records(workload, build(urls)):
            count, total = count + 1, total + _checksum(record)
    elif _is_batched(workload):
        count = sum(map(_length, build(urls)))
    else:
        for _ in build(urls):
            count += 1
    speed, cpu = count / (time.perf_counter() - began), _cpu_seconds() - cpu
    figures = {"speed": speed, "cpu": cpu, "peak": peak_megabytes()}
    print(json.dumps({"count": count, "total": total, **figures}))


if __name__ == "__main__":
    main()
