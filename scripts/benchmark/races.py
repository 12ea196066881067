"""The workloads of the speed part, each with its shards and its contestants' settings.

These settings were tried too, and lose:
- webdataset: 0 workers on small records, 2 on undecoded JPEGs and 3 on resized ones.
- datasets: 0 workers on rows, 2 on batches and on tokens, and tokenising and grouping in two maps.
- Polars: chunks of 256.
- Mosaic: a torch DataLoader, with 0 workers or 2.
- LitData: 2 workers.
- SPDL: streaming on small records, and 0 threads fetching on JPEGs.
- DALI: the exact IDCT. Its resize antialiases, which is its default and what ours does.
- datago: 2 tasks and 16.
- tf.data: an interleave, whether parallel or not.
- aiohttp: a read buffer of 4 MiB.
"""

from typing import NamedTuple


class Race(NamedTuple):
    title: str
    workload: str
    files: str
    peers: dict[str, tuple[str, ...]]  # Each has its settings, of which the best counts.
    setting: str = "defaults"  # This one is ours.
    is_https: bool = False
    more_rounds: int = 0  # Short epochs vary the most, and long ones the least.


_NO_WORKERS, _WORKERS = ("0 workers",), ("2 workers",)
_SPDL = {"SPDL": ("0 threads fetching", "1 thread fetching")}
_AIOHTTP = {"aiohttp alone": ("64 KiB buffer", "512 KiB buffer")}
_POLARS = {"Polars": ("its own chunks",)}
_PYARROW = {"pyarrow alone": ("2 threads",)}
_TF_DATA = {"tf.data": ("one file at a time",)}
_TEXT_ROWS = {"loader.hf": _NO_WORKERS, "datasets": _WORKERS}
_USTAR, _PAX, _PHOTOS = "fashion-0?.tar", "pax-0?.tar", "photos-*.tar"

RACES = {
    "tar": Race(
        "Small tar records",
        "tar",
        _USTAR,
        {**_SPDL, "LitData": _NO_WORKERS, "webdataset": _WORKERS},
        more_rounds=2,
    ),
    "pax": Race("Small tar records, PAX", "tar", _PAX, {**_SPDL}, more_rounds=2),
    "tar-batches": Race(
        "Small tar records, batches", "tar batches", _USTAR, {**_SPDL}, more_rounds=2
    ),
    "pax-batches": Race(
        "Small tar records, PAX, batches", "tar batches", _PAX, {**_SPDL}, more_rounds=2
    ),
    "photos": Race(
        "JPEGs, undecoded",
        "photos",
        _PHOTOS,
        {"SPDL": ("streaming", "1 thread fetching"), "webdataset": _NO_WORKERS},
    ),
    "http": Race("JPEGs in order, HTTP", "photos in order", _PHOTOS, {**_AIOHTTP}, more_rounds=2),
    "https": Race(
        "JPEGs in order, HTTPS",
        "photos in order",
        _PHOTOS,
        {**_AIOHTTP},
        is_https=True,
        more_rounds=2,
    ),
    "images": Race(
        "JPEGs, resized to 224",
        "images",
        "photos-0[0-3].tar",
        {"DALI": ("2 threads",), "datago": ("8 tasks", "32 tasks"), "webdataset": _WORKERS},
        more_rounds=-1,
    ),
    "crops": Race(
        "JPEGs, random resized crop to 224",
        "crops",
        "photos-0[0-3].tar",
        {"DALI": ("2 threads",)},
        more_rounds=-1,
    ),
    "jsonl": Race("JSONL.gz, rows", "jsonl", "*.jsonl.gz", {**_TEXT_ROWS}),
    "jsonl-batches": Race(
        "JSONL.gz, batches", "jsonl batches", "*.jsonl.gz", {**_POLARS, "datasets": _NO_WORKERS}
    ),
    "parquet": Race("Parquet, rows", "parquet", "*.parquet", {**_TEXT_ROWS}),
    "parquet-batches": Race(
        "Parquet, batches",
        "parquet batches",
        "*.parquet",
        {**_POLARS, "datasets": _NO_WORKERS, **_PYARROW},
        more_rounds=2,
    ),
    "parquet-in-order": Race(
        "Parquet, batches, in order",
        "parquet batches in order",
        "*.parquet",
        {**_POLARS, "datasets": ("Arrow batches",), **_PYARROW},
        more_rounds=2,
    ),
    "tfrecord": Race("TFRecord, raw batches", "tfrecord batches", "*.tfrecord", {**_TF_DATA}),
    "examples": Race("TFRecord, parsed batches", "example batches", "*.tfrecord", {**_TF_DATA}),
    "heavy-map": Race(
        "A heavy map in Python",
        "heavy map",
        "documents-0[0-3].jsonl.gz",
        {"shardloader": ("no workers",)},
        "parallel(2)",
        more_rounds=-1,
    ),
    "tokens": Race(
        "Tokens, packed",
        "tokens",
        "documents-00.parquet",
        {
            "datasets": _NO_WORKERS,
            "Mosaic": _NO_WORKERS,
            "tokenizer alone": ("text in memory",),
        },
    ),
}
