"""Run the benchmark's parts, one process at a time. Exits with 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

import nginx
from benchmark import data, growth, loopback, scale, wan
from benchmark.harness import SCRIPTS, Bench

PARTS = {
    "speed": loopback.speed,
    "training": loopback.training,
    "memory": loopback.memory,
    "state": loopback.state,
    "wan": wan.speed,
    "resume": wan.resume,
    "waiting": scale.waiting,
    "planning": scale.planning,
    "growth": growth.growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=SCRIPTS.parent / "build/benchmark")
    parser.add_argument("--peer-python", required=True, help="has webdataset, datasets and torch")
    options = parser.parse_args()
    folder = options.data.resolve()
    data.build(folder)
    with nginx.serve(folder) as base:
        bench = Bench(folder, base, options.peer_python, options.rounds)
        met = [PARTS[part](bench) for part in options.only or PARTS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
