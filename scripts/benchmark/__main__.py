"""Run the benchmark's parts, one process at a time. Exits with 1 if a bound or a check fails."""

import argparse
import compileall
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import loader
import nginx
from benchmark import (
    data,
    dataloader,
    fill,
    gap,
    growth,
    links,
    listing,
    loopback,
    media,
    partitions,
    races,
    reading,
    scale,
    speed,
    start_up,
    stats_cost,
    tuning,
    wan,
)
from benchmark.harness import SCRIPTS, Bench
from benchmark.usage import machine_ticks

# A part that only prints figures returns None.
PARTS: dict[str, Callable[[Bench], bool | None]] = {
    "speed": speed.speed,
    "gap": gap.gap,
    "autotune": tuning.autotune,
    "start-up": start_up.start_up,
    "stats": stats_cost.stats_cost,
    "dataloader": dataloader.cost,
    "training": loopback.training,
    "memory": loopback.memory,
    "state": loopback.state,
    "wan": wan.speed,
    "resume": wan.resume,
    "waiting": scale.waiting,
    "planning": scale.planning,
    "listing": listing.listing,
    "fill": fill.fill,
    "filters": reading.filtered_bytes,
    "token-files": reading.token_files,
    "audio": media.audio,
    "video": media.video,
    "partitions": partitions.partitions,
    "links": links.links,
    "growth": growth.growth,
}
RACES = {name: partial(speed.speed, names=[name]) for name in races.RACES}


def _holds(bench: Bench, part: str) -> bool:
    began, before = time.perf_counter(), machine_ticks()
    outcome = (PARTS | RACES)[part](bench)
    worked, stolen = (now - then for now, then in zip(machine_ticks(), before, strict=True))
    print(f"\nThe part {part} took {time.perf_counter() - began:.0f} s.", end=" ")
    print(f"The host kept {stolen / max(1, worked + stolen):.0%} of the CPU time it asked for.\n")
    return outcome is not False


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument(
        "--only", choices=PARTS | RACES, action="append", help="a part, or one race"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=SCRIPTS.parent / "build/benchmark")
    parser.add_argument("--peer-python", required=True, help="has all peers but the next two")
    parser.add_argument("--tensorflow-python", required=True)
    parser.add_argument("--mosaic-python", required=True)
    options = parser.parse_args()
    folder = options.data.resolve()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    began = time.perf_counter()
    data.build(folder)
    compileall.compile_dir(loader.__path__[0], quiet=1)  # as pip has done for the peers
    with nginx.serve(folder) as base:
        pythons = options.peer_python, options.tensorflow_python, options.mosaic_python
        bench = Bench(folder, base, *pythons, options.rounds)
        failed = [part for part in options.only or PARTS if not _holds(bench, part)]
    print(f"It all took {(time.perf_counter() - began) / 60:.1f} minutes.")
    if failed:
        sys.exit(f"A bound or a check failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
