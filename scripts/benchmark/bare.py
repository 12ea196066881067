"""Loops that are not loaders. Each does only the part of a workload that no loader can skip."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from benchmark import maps
from benchmark.pipelines import BATCH_SIZE, BUFFER_SIZE, TEXTS_A_CALL, Build

_GROUPS_AHEAD = 4


def aiohttp_alone(workload: str, setting: str) -> Build:
    """Yield each shard's count of bytes. The setting is the size of the read buffer."""
    import aiohttp
    import uvloop

    async def count(urls: list[str]) -> list[int]:
        sizes = []
        async with aiohttp.ClientSession(read_bufsize=int(setting.split()[0]) << 10) as session:
            for url in urls:
                async with session.get(url, raise_for_status=True) as response:
                    pieces = response.content.iter_chunks()
                    sizes.append(sum([len(piece) async for piece, _ in pieces]))
        return sizes

    return lambda urls: uvloop.run(count(urls))


def tokenizer_alone(workload: str, setting: str) -> Build:
    """Call the function that we map, on text that is in memory before the clock starts."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def build(urls: list[str]) -> Iterable[Any]:
        tables = [pq.read_table(pa.BufferReader(maps.fetch(url))) for url in urls]
        texts, tokenize = pa.concat_tables(tables)["text"].to_pylist(), maps.tokenizer(urls[0])
        starts = range(0, len(texts), TEXTS_A_CALL)
        return (tokenize({"text": texts[start : start + TEXTS_A_CALL]}) for start in starts)

    return build


def pyarrow_alone(workload: str, setting: str) -> Build:
    """Fetch whole shards on one thread, and decode their row groups on two, with our checks."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    def decode(shard: Any, metadata: Any, group: int) -> Any:
        reader = pq.ParquetReader()
        reader.open(shard, metadata=metadata, pre_buffer=False, page_checksum_verification=True)
        table = reader.read_row_group(group, use_threads=False)
        table.validate(full=True)
        return table

    def tables(urls: list[str]) -> Iterator[Any]:
        with ThreadPoolExecutor(1) as fetcher, ThreadPoolExecutor(2) as decoders:
            ahead, begun = fetcher.submit(maps.fetch, urls[0]), deque[Future[Any]]()
            for url in [*urls[1:], None]:
                shard = pa.BufferReader(ahead.result())
                ahead = fetcher.submit(maps.fetch, url) if url else ahead
                metadata = pq.read_metadata(shard)
                for group in range(metadata.num_row_groups):
                    begun.append(decoders.submit(decode, shard, metadata, group))
                    if len(begun) > _GROUPS_AHEAD:
                        yield begun.popleft().result()
            yield from map(Future.result, begun)

    def in_order(urls: list[str]) -> Iterator[dict[str, Any]]:
        for table in tables(urls):
            for start in range(0, len(table), BATCH_SIZE):
                yield table.slice(start, BATCH_SIZE).to_pydict()

    def shuffled(urls: list[str]) -> Iterator[dict[str, Any]]:
        """It mixes Python's values, which is cheaper than mixing rows in Arrow."""
        pool: dict[str, Any] = {}
        rng, count = np.random.default_rng(0), 0

        def batches(order: Any) -> Iterator[dict[str, Any]]:
            for start in range(0, len(order), BATCH_SIZE):
                yield {n: c[order[start : start + BATCH_SIZE]].tolist() for n, c in pool.items()}

        for table in tables(urls):
            for name, values in table.to_pydict().items():
                pool[name] = np.append(pool.get(name, []), np.fromiter(values, object, len(table)))
            order = rng.permutation(count + len(table))
            leaving = max(0, len(order) - BUFFER_SIZE) // BATCH_SIZE * BATCH_SIZE
            yield from batches(order[:leaving])
            pool, count = {n: c[order[leaving:]] for n, c in pool.items()}, len(order) - leaving
        yield from batches(np.arange(count))

    return in_order if workload.endswith("in order") else shuffled
