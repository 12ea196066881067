"""The race against the peers: on each workload, our median over each peer's best median."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmark import chart
from benchmark.harness import OURS, SCRIPTS, Bench, Entry, last_line, verdict
from benchmark.pipelines import PAUSING

CHART = SCRIPTS.parent / "docs/speed.png"
_WORKERS = ("0 workers", "2 workers")
_SETTINGS = {
    "webdataset": _WORKERS,
    "datasets": _WORKERS,
    PAUSING: _WORKERS,
    "LitData": _WORKERS,
    "SPDL": ("0 threads fetching", "1 thread fetching"),
    "tf.data": ("one file at a time", "interleave", "parallel interleave"),
}
# Its epoch would be too short to time.
_TFRECORD_PASSES = 5


class Race(NamedTuple):
    title: str
    workload: str
    files: str
    targets: dict[str, float | None]  # by peer
    peer_settings: tuple[str, ...] | None = None
    ours: Entry = OURS


RACES = {
    "tar": Race(
        "Small tar records",
        "tar",
        "fashion-0?.tar",
        {"webdataset": 10, "SPDL": 1.1, "LitData": None},
    ),
    "pax": Race("Small tar records, PAX", "tar", "pax-0?.tar", {"webdataset": 10, "SPDL": 1.1}),
    "photos": Race("JPEGs, undecoded", "photos", "photos-*.tar", {"webdataset": 2.5, "SPDL": 1.1}),
    "images": Race(
        "JPEGs, resized to 224",
        "images",
        "photos-0[0-5].tar",
        {"webdataset": 1.4},
        ("2 workers", "3 workers"),
        Entry("shardloader", "num_parallel_calls=AUTOTUNE"),
    ),
    "jsonl": Race("JSONL.gz, rows", "jsonl", "*.jsonl.gz", {"datasets": 3.5}),
    "jsonl-batches": Race("JSONL.gz, batches", "jsonl batches", "*.jsonl.gz", {"datasets": 1.5}),
    "parquet": Race("Parquet, rows", "parquet", "*.parquet", {"datasets": None, PAUSING: 8}),
    "parquet-batches": Race(
        "Parquet, batches", "parquet batches", "*.parquet", {"datasets": None, PAUSING: 10}
    ),
    "arrow": Race(
        "Parquet, batches, unshuffled",
        "parquet batches in order",
        "*.parquet",
        {"datasets": None},
        ("Arrow batches",),
    ),
    "tfrecord": Race("TFRecord, raw batches", "tfrecord batches", "*.tfrecord", {"tf.data": 1}),
    "examples": Race("TFRecord, parsed batches", "example batches", "*.tfrecord", {"tf.data": 0.7}),
}


def _litdata_copy(bench: Bench, shards: list[Path], folder: str) -> str:
    command = [bench.peer_python, "-m", "benchmark.litdata_copy", folder, *map(str, shards)]
    print(f"  LitData reads a local copy, which took {last_line(command):.1f} s to convert")
    return folder


def _run(bench: Bench, race: Race) -> dict[str, float]:
    """By loader, the median of its best setting."""
    print(f"{race.title} (records/s: median, lowest to highest; CPU time; peak memory)")
    shards = bench.shards(race.files)
    is_from_disk = "tf.data" in race.targets
    urls = [*map(str, shards)] * _TFRECORD_PASSES if is_from_disk else bench.urls(shards)
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        entries = [race.ours]
        for peer in race.targets:
            copy = _litdata_copy(bench, shards, scratch) if peer == "LitData" else None
            entries += [Entry(peer, s, copy) for s in race.peer_settings or _SETTINGS[peer]]
        medians = bench.race(race.workload, urls, entries)
    return {
        name: max(speed for entry, speed in medians.items() if entry.loader == name)
        for name in (OURS.loader, *race.targets)
    }


def speed(bench: Bench, names: list[str] | None = None) -> bool:
    """A run of all the races also draws the chart."""
    met, results = True, {}
    for race in (RACES[name] for name in names or RACES):
        best = _run(bench, race)
        results[race.title] = {name: speed for name, speed in best.items() if name != PAUSING}
        for peer, target in race.targets.items():
            ratio = best[OURS.loader] / best[peer]
            if target:
                met &= verdict(f"{ratio:.2f}x {peer}, target {target}x", ratio >= target)
            else:
                print(f"  {ratio:.2f}x {peer}, with no target", flush=True)
    if not names:
        chart.draw(results, CHART)
    return met
