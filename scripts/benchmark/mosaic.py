"""Mosaic's `streaming`, which reads tokens that are packed already, from a copy in its own format.

Run as a program, this makes the copy from Parquet shards, and prints the seconds that it took.
"""

import sys
import time
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

from benchmark import maps
from benchmark.pipelines import ROW_TOKENS, TEXTS_A_CALL, TOKEN_BATCH_SIZE, Build


def _streaming() -> Any:
    # Neither is used here. One needs a torchvision, which fails beside a CPU build of torch, and
    # the other would add transformers to the peak memory.
    for name in ("streaming.vision", "streaming.text"):
        sys.modules[name] = ModuleType(name)
    import streaming

    return streaming


def mosaic(workload: str, setting: str) -> Build:
    """Its one shard is the folder of the copy."""
    import numpy as np

    streaming = _streaming()

    def batches(rows: Iterator[Any]) -> Iterator[Any]:
        """This is faster than a torch DataLoader."""
        while batch := [row["input_ids"] for row in islice(rows, TOKEN_BATCH_SIZE)]:
            yield {"input_ids": np.stack(batch)}

    options = {"shuffle": True, "batch_size": TOKEN_BATCH_SIZE}
    return lambda folders: batches(iter(streaming.StreamingDataset(local=folders[0], **options)))


def convert(folder: str, shards: list[str]) -> float:
    import numpy as np
    import pyarrow.parquet as pq

    streaming, tokenize = _streaming(), maps.tokenizer(shards[0])
    began, rest = time.perf_counter(), []
    with streaming.MDSWriter(out=folder, columns={"input_ids": "ndarray:int32"}) as writer:
        for shard in shards:
            for texts in pq.ParquetFile(shard).iter_batches(TEXTS_A_CALL, columns=["text"]):
                for document in tokenize(texts.to_pydict())["input_ids"]:
                    rest += document
                    while len(rest) >= ROW_TOKENS:
                        writer.write({"input_ids": np.array(rest[:ROW_TOKENS], np.int32)})
                        del rest[:ROW_TOKENS]
        if rest:
            rest += [maps.PAD] * (ROW_TOKENS - len(rest))
            writer.write({"input_ids": np.array(rest, np.int32)})
    return time.perf_counter() - began


if __name__ == "__main__":
    print(convert(sys.argv[1], sys.argv[2:]))
