"""What a filter saves in fetching, and the speed of token files."""

import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader
from benchmark.harness import Bench, rounded, verdict

_ROWS, _ROW_GROUPS, _TEXT_BYTES = 200_000, 64, 200
_TOKEN_ROWS, _LENGTH, _BATCH = 1 << 16, 1024, 32


def filtered_bytes(bench: Bench) -> bool:
    print(f"A filter that keeps the last 5% of a sorted Parquet file of {_ROW_GROUPS} row groups")
    noise = np.random.default_rng(0).bytes(_ROWS * _TEXT_BYTES // 2).hex()
    texts = [noise[at : at + _TEXT_BYTES] for at in range(0, len(noise), _TEXT_BYTES)]
    table, first = pa.table({"id": np.arange(_ROWS), "text": texts}), _ROWS * 95 // 100
    with TemporaryDirectory(dir=bench.folder) as folder:
        path = Path(folder, "sorted.parquet")
        path.parent.chmod(0o755)  # The server may run as another user.
        pq.write_table(table, path, row_group_size=_ROWS // _ROW_GROUPS)
        stream = loader.read(bench.urls([path]), filters=[("id", ">=", first)])
        is_right = [row["id"] for row in stream] == list(range(first, _ROWS))
        fetched, size = stream.stats().stages[0].bytes, path.stat().st_size
    print(f"  {fetched:,} of {size:,} bytes are fetched, {fetched / size:.1%}")
    return verdict("the right records, for under 10%", is_right and fetched < size / 10)


def _sliced(path: Path, order: list[list[int]]) -> Iterator[Any]:
    """This is the usual loop of a training script."""
    tokens = np.memmap(path, np.uint16, "r")
    for rows in order:
        yield np.stack([tokens[row * _LENGTH : (row + 1) * _LENGTH] for row in rows])


def _indexed(path: Path, order: list[list[int]]) -> Iterator[Any]:
    """This is the fastest, as it copies each token only once."""
    table = np.memmap(path, np.uint16, "r").reshape(-1, _LENGTH)
    return (table[rows] for rows in order)


def _seconds(batches: Iterable[Any]) -> float:
    began = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - began


def token_files(bench: Bench) -> bool:
    print(f"A token file on disk, in shuffled batches of {_BATCH} x {_LENGTH} (tokens a second)")
    table = np.random.default_rng(0).integers(1 << 16, size=(_TOKEN_ROWS, _LENGTH), dtype=np.uint16)
    table[:, 0] = np.arange(_TOKEN_ROWS)  # With this, the bare loops can be given our order.
    with TemporaryDirectory(dir=bench.folder) as folder:
        table.tofile(path := Path(folder, "tokens.bin"))
        stream = loader.read(path, format=loader.Tokens("uint16", _LENGTH)).shuffle().batch(_BATCH)
        order = [batch["input_ids"][:, 0].tolist() for batch in stream]
        pairs = zip(stream, _sliced(path, order), strict=True)
        is_right = all(np.array_equal(batch["input_ids"], bare) for batch, bare in pairs)
        runs = [
            list(map(_seconds, (stream, _sliced(path, order), _indexed(path, order))))
            for _ in range(bench.rounds + 2)
        ]
    ours, *others = (table.size / statistics.median(each) for each in zip(*runs, strict=True))
    print(f"  Tokens: {rounded(ours)}")
    for name, speed in zip(
        ("a slice for each row", "an index for each batch"), others, strict=True
    ):
        print(f"  np.memmap with {name}: {rounded(speed)}, of which we reach {ours / speed:.0%}")
    return verdict("the same batches", is_right)
