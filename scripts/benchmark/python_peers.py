"""The pipelines of the peers that are written in Python, the way their users would write them."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from benchmark import maps
from benchmark.pipelines import (
    BATCH_SIZE,
    BUFFER_SIZE,
    IMAGE_BATCH_SIZE,
    IMAGE_SIZE,
    ROW_TOKENS,
    TEXTS_A_CALL,
    TOKEN_BATCH_SIZE,
    Build,
)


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


def _packed(rows: Any, tokenize: Callable[[Any], Any], workers: int) -> Any:
    """Tokenise and pack a stream of `datasets`. One map is faster than the usual two."""
    import torch.utils.data

    def group_texts(batch: dict[str, Any]) -> dict[str, Any]:
        # The usual one drops each call's last, short row, but all must give the same tokens.
        tokens = list(chain.from_iterable(tokenize(batch)["input_ids"]))
        starts = range(0, len(tokens), ROW_TOKENS)
        return {"input_ids": [tokens[start : start + ROW_TOKENS] for start in starts]}

    def collate(batch: list[Any]) -> dict[str, Any]:
        return {"input_ids": [row["input_ids"] for row in batch]}

    # Workers divide the row groups, unless the shuffle has merged them into one shard.
    rows = rows.reshard() if workers else rows
    rows = rows.shuffle(seed=0, buffer_size=BUFFER_SIZE, max_buffer_input_shards=1)
    rows = rows.map(
        group_texts, batched=True, batch_size=TEXTS_A_CALL, remove_columns=rows.column_names
    )
    if not workers:
        return rows.iter(TOKEN_BATCH_SIZE)
    return torch.utils.data.DataLoader(
        rows, TOKEN_BATCH_SIZE, collate_fn=collate, num_workers=workers
    )


def datasets(workload: str, setting: str) -> Build:
    import datasets
    import torch.utils.data

    # It would sleep for five seconds after a shuffled Parquet epoch, which is most of a short one.
    vars(datasets.config)["SLEEP_TIME_ON_THREADS_SHUTDOWN"] = 0

    def build(urls: list[str]) -> Any:
        builder = "json" if workload.startswith("jsonl") else "parquet"
        rows: Any = datasets.load_dataset(builder, data_files=urls, split="train", streaming=True)
        if workload == "tokens":
            return _packed(rows, maps.tokenizer(urls[0]), _workers(setting))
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


def litdata(workload: str, setting: str) -> Build:
    """Its one shard is the folder that `litdata_copy` has made."""
    import litdata

    return lambda folders: _through_workers(
        litdata.StreamingDataset(folders[0], shuffle=True), setting
    )
