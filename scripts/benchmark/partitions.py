"""What partitions cost: in speed on one rank, and in the start and the state of a large job."""

import json
import statistics
import sys
import tempfile
import time
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader
from benchmark.harness import Bench, last_line, rounded, verdict
from benchmark.usage import peak_megabytes

_PARTITIONS, _DOCUMENTS_EACH, _ROW_GROUP = 64, 20_000, 5000
_RANKS, _MANY_PARTITIONS, _SOURCES, _SHARDS_EACH = 64, 1024, 20, 5000
_OWN_PARTITIONS = _MANY_PARTITIONS // _RANKS
_ROW, _BATCH, _MEDIAN = 512, 16, 70


def _documents(count: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    ends = np.ceil(rng.lognormal(np.log(_MEDIAN), 0.75, count)).cumsum(dtype=np.int32)
    tokens = rng.zipf(1.2, ends[-1]) % 50_000
    return pa.table({"input_ids": pa.ListArray.from_arrays([0, *ends], tokens.astype(np.int32))})


def _in_a_new_process(*arguments: object) -> Any:
    return last_line([sys.executable, "-m", __name__, *map(str, arguments)])


def partitions(bench: Bench) -> bool:
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        Path(scratch).chmod(0o755)
        [url] = bench.urls([Path(scratch)])
        return _on_one_rank(bench, Path(scratch), url) & _in_a_large_job(bench, Path(scratch), url)


def _on_one_rank(bench: Bench, folder: Path, url: str) -> bool:
    print(f"{_PARTITIONS} Parquet shards of tokens, shuffled, packed and batched on one rank")
    for shard in range(_PARTITIONS):
        table = _documents(_DOCUMENTS_EACH, shard)
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=_ROW_GROUP)
    runs: dict[int, list[Any]] = {0: [], _PARTITIONS: []}
    for number in range(max(1, bench.rounds - 1)):
        for count in sorted(runs, reverse=bool(number % 2)):
            runs[count].append(_in_a_new_process("epoch", url, count))
    speeds = {count: statistics.median(run["speed"] for run in runs[count]) for count in runs}
    for count, speed in speeds.items():
        peak = statistics.median(run["peak"] for run in runs[count])
        print(f"  partitions={count or None}: {rounded(speed)} tokens/s, {peak:.0f} MB")
    print(f"  with them, {speeds[_PARTITIONS] / speeds[0]:.0%} of the speed")
    totals = {run["total"] for each in runs.values() for run in each}
    return verdict("the same tokens", len(totals) == 1)


def _in_a_large_job(bench: Bench, folder: Path, url: str) -> bool:
    print(
        f"Rank 0 of {_RANKS}, with {_MANY_PARTITIONS:,} partitions and a mix of {_SOURCES} "
        f"shuffled sources of {_SHARDS_EACH:,} JSONL shards"
    )
    lines = "".join(json.dumps(row) + "\n" for row in _documents(2000, 0).to_pylist())
    for source in range(_SOURCES):
        (folder / str(source)).mkdir()
        (first := folder / f"{source}/0.jsonl").write_text(lines)
        for shard in range(1, _SHARDS_EACH):
            (folder / f"{source}/{shard}.jsonl").hardlink_to(first)
    runs = [_in_a_new_process("start", url) for _ in range(bench.few_rounds)]
    seconds, last = statistics.median(run["seconds"] for run in runs), runs[-1]
    print(
        f"  {last['all']:.1f} s to a batch of each of its partitions, and {last['peak']:.0f} MB.\n"
        f"  Once each partition has given 10 batches, this rank's state has "
        f"{last['bytes']:,} bytes, so the job's has {_RANKS * last['bytes']:,}, or "
        f"{_RANKS * last['compressed']:,} compressed"
    )
    return verdict(f"{seconds:.1f} s to the first batch, limit 10 s", seconds < 10)


def _epoch(url: str, count: str) -> dict[str, float]:
    import loader.shards.readers.parquet_reader
    import loader.stores.http

    began = time.perf_counter()
    documents = loader.read(f"{url}/{{0..{_PARTITIONS - 1}}}.parquet").shuffle()
    batches = documents.pack(_ROW, "input_ids", pad=0).batch(_BATCH)
    tokens = total = 0
    for batch in batches.distribute(0, 1, partitions=int(count) or None):
        tokens += int(np.count_nonzero(batch["segment_ids"]))
        total += int(batch["input_ids"].sum())
    return {"speed": tokens / (time.perf_counter() - began), "total": total}


def _start(url: str) -> dict[str, float]:
    began = time.perf_counter()
    sources = {
        f"source {n}": loader.read(f"{url}/{n}/{{0..{_SHARDS_EACH - 1}}}.jsonl").shuffle().repeat()
        for n in range(_SOURCES)
    }
    stream = loader.mix(sources).pack(_ROW, "input_ids").batch(_BATCH)
    batches = iter(stream.distribute(0, _RANKS, partitions=_MANY_PARTITIONS))
    next(batches)
    seconds = time.perf_counter() - began
    times = [time.perf_counter() for _ in islice(batches, 10 * _OWN_PARTITIONS - 1)]
    state = json.dumps(batches.state_dict(), separators=(",", ":")).encode()
    sizes = {"bytes": len(state), "compressed": len(zlib.compress(state))}
    return {"seconds": seconds, "all": times[_OWN_PARTITIONS - 2] - began, **sizes}


if __name__ == "__main__":
    figures = {"epoch": _epoch, "start": _start}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
    print(json.dumps({**figures, "peak": peak_megabytes()}))
