"""Our pipeline for each workload, and what the peers' pipelines share with it.

Peers import this file in their own environments, so it imports nothing of ours at the top. Each
contestant is a function that does its imports, and returns one that builds the pipeline from a
list of shards.
"""

from collections.abc import Callable, Iterable
from typing import Any

from benchmark import maps

BUFFER_SIZE, BATCH_SIZE, IMAGE_BATCH_SIZE, IMAGE_SIZE = 1000, 256, 64, 224
TEXTS_A_CALL, ROW_TOKENS, TOKEN_BATCH_SIZE = 1000, 2048, 8
Build = Callable[[list[str]], Iterable[Any]]


def shardloader(workload: str, setting: str) -> Build:
    import uvloop  # noqa: F401 (the clock starts after the imports)

    import loader
    import loader.stores.http
    import loader.stores.local

    if workload.startswith(("parquet", "tokens")):
        import loader.shards.readers.parquet_reader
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
        if workload == "crops":
            image = loader.Image(size=IMAGE_SIZE, crop="random")
            return stream.decode(image, num_parallel_calls=loader.AUTOTUNE).batch(IMAGE_BATCH_SIZE)
        if workload == "tokens":
            stream = stream.map(maps.tokenizer(urls[0]), batched=True, batch_size=TEXTS_A_CALL)
            return stream.pack(ROW_TOKENS, "input_ids", pad=maps.PAD).batch(TOKEN_BATCH_SIZE)
        if workload == "heavy map":
            stream = stream.map(maps.word_statistics)
        if "batches" in workload:
            stream = stream.batch(BATCH_SIZE)
        if workload == "example batches":
            dtypes = {"id": "int64", "label": "int64", "png": "bytes"}
            return stream.parse_example({n: {"dtype": d, "shape": []} for n, d in dtypes.items()})
        return stream.parallel(2) if setting == "parallel(2)" else stream

    return build


def loader_hf(workload: str, setting: str) -> Build:
    """This is the program of `datasets`, with the import changed."""
    import uvloop  # noqa: F401 (the clock starts after the imports)

    import loader.hf as datasets
    import loader.stores.http  # noqa: F401

    def build(urls: list[str]) -> Any:
        builder = "json" if workload == "jsonl" else "parquet"
        rows = datasets.load_dataset(builder, data_files=urls, split="train", streaming=True)
        return rows.shuffle(seed=0, buffer_size=BUFFER_SIZE)

    return build
