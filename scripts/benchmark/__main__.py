"""Run the benchmark's parts, one process at a time. Exits with 1 if a target is missed."""

import argparse
import compileall
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import loader
import nginx
from benchmark import (
    bounds,
    data,
    dataloader,
    growth,
    loopback,
    overheads,
    scale,
    speed,
    tuning,
    wan,
)
from benchmark.harness import SCRIPTS, Bench

PARTS: dict[str, Callable[[Bench], bool]] = {
    "speed": speed.speed,
    "autotune": tuning.autotune,
    "start-up": overheads.start_up,
    "stats": overheads.stats_cost,
    "dataloader": dataloader.cost,
    "training": loopback.training,
    "memory": loopback.memory,
    "state": loopback.state,
    "wan": wan.speed,
    "resume": wan.resume,
    "waiting": scale.waiting,
    "planning": scale.planning,
    "growth": growth.growth,
    "bounds": bounds.bounds,
}
RACES = {name: partial(speed.speed, names=[name]) for name in speed.RACES}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument(
        "--only", choices=PARTS | RACES, action="append", help="a part, or one race"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=SCRIPTS.parent / "build/benchmark")
    parser.add_argument("--peer-python", required=True, help="has all peers but TensorFlow")
    parser.add_argument("--tensorflow-python", required=True)
    options = parser.parse_args()
    folder = options.data.resolve()
    data.build(folder)
    compileall.compile_dir(loader.__path__[0], quiet=1)  # as pip has done for the peers
    with nginx.serve(folder) as base:
        bench = Bench(folder, base, options.peer_python, options.tensorflow_python, options.rounds)
        met = [(PARTS | RACES)[part](bench) for part in options.only or PARTS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
