"""Loops that are not loaders. Each does only the part of a workload that no loader can skip."""

from collections.abc import Iterable
from typing import Any

from benchmark import maps
from benchmark.pipelines import TEXTS_A_CALL, Build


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
