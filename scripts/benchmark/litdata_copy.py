"""Convert tar shards to LitData's own format. Prints the seconds that it took."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import litdata
import webdataset


def samples(shard: str) -> Iterator[dict[str, Any]]:
    for sample in webdataset.WebDataset([shard], shardshuffle=False):
        yield {name: sample[name] for name in ("__key__", "png", "cls")}


if __name__ == "__main__":
    folder, *shards = sys.argv[1:]
    began = time.perf_counter()
    litdata.optimize(
        samples, shards, output_dir=folder, chunk_bytes="64MB", num_workers=2, start_method="fork"
    )
    print(f"\n{time.perf_counter() - began}")
