"""One timed epoch of one loader, in a process of its own. Prints a line of JSON.

The peers run this file in their own environment, so it imports nothing of ours at the top.
The clock starts after the imports and covers building the pipeline and the whole epoch.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

BUFFER_SIZE, BATCH_SIZE = 1000, 256
FIELDS = {"tar": ("__key__", "png"), "photos": ("__key__", "jpg"), "jsonl": ("id", "text")}
Build = Callable[[list[str]], Iterable[Any]]


def shardloader(workload: str, setting: str) -> Build:
    import loader
    import loader.stores.http

    if workload == "parquet":
        import loader.shards.parquet_reader

    def build(urls: list[str]) -> Iterable[Any]:
        if workload == "photos":
            return loader.read(urls)
        stream = loader.read(urls).shuffle(buffer_size=BUFFER_SIZE, seed=0)
        return stream.batch(BATCH_SIZE) if workload == "parquet" else stream

    return build


def webdataset(workload: str, setting: str) -> Build:
    import torch.utils.data
    import webdataset

    def build(urls: list[str]) -> Iterable[Any]:
        if workload == "photos":
            samples: Iterable[Any] = webdataset.WebDataset(urls, shardshuffle=False)
        else:
            samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(BUFFER_SIZE)
        if not (workers := int(setting.split()[0])):
            return samples
        # Lists of samples cross between processes far faster than single ones.
        size = 16 if workload == "photos" else BATCH_SIZE
        groups = torch.utils.data.DataLoader(samples, size, collate_fn=list, num_workers=workers)
        return (sample for group in groups for sample in group)

    return build


def datasets(workload: str, setting: str) -> Build:
    import datasets
    import torch.utils.data

    def build(urls: list[str]) -> Iterable[Any]:
        builder = "parquet" if workload == "parquet" else "json"
        rows: Any = datasets.load_dataset(builder, data_files=urls, split="train", streaming=True)
        rows = rows.shuffle(seed=0, buffer_size=BUFFER_SIZE)
        if setting == "0 workers":
            return rows.iter(BATCH_SIZE) if workload == "parquet" else iter(rows)  # type: ignore[no-any-return]
        collate = torch.utils.data.default_collate if workload == "parquet" else list
        groups: Iterable[Any] = torch.utils.data.DataLoader(
            rows, batch_size=BATCH_SIZE, collate_fn=collate, num_workers=2
        )
        return groups if workload == "parquet" else (row for group in groups for row in group)

    return build


def tally(workload: str, records: Iterable[Any]) -> tuple[int, int]:
    """The count of records, and a sum over their ids and sizes that all loaders must agree on."""
    count = total = 0
    if workload == "parquet":
        for batch in records:
            count += len(batch["text"])
            ids = batch["id"] if isinstance(batch["id"], list) else batch["id"].tolist()
            total += sum(ids) + sum(map(len, batch["text"]))
    else:
        key, payload = FIELDS[workload]
        for record in records:
            count += 1
            total += int(record[key]) + len(record[payload])
    return count, total


def peak_megabytes() -> float:
    # getrusage would include the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    name, workload, setting, *urls = sys.argv[1:]
    loaders = {"shardloader": shardloader, "webdataset": webdataset, "datasets": datasets}
    build = loaders[name](workload, setting)
    began = time.perf_counter()
    count, total = tally(workload, build(urls))
    speed = count / (time.perf_counter() - began)
    print(json.dumps({"count": count, "total": total, "speed": speed, "peak": peak_megabytes()}))


if __name__ == "__main__":
    main()
