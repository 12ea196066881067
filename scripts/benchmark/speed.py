"""The races against the peers. They print the rows of the table in docs/benchmark.md."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import trustme

import nginx
from benchmark import chart, data
from benchmark.harness import OURS, SCRIPTS, Bench, Entry, Figures, last_line, rounded
from benchmark.races import RACES, Race

CHART = SCRIPTS.parent / "docs/speed.png"
_HEADER = "| Workload | Loader | Records/s (range) | CPU s | Peak MB | Our ratio |"
# One pass would be too short to time.
_TFRECORD_PASSES = 5
_CONVERTERS = {"LitData": "benchmark.litdata_copy", "Mosaic": "benchmark.mosaic"}


@contextmanager
def over_https(bench: Bench) -> Iterator[Bench]:
    """Serve the shards with a new certificate, which processes started meanwhile trust."""
    authority = trustme.CA()
    with (
        authority.cert_pem.tempfile() as trusted,
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.tempfile() as pem,
        patch.dict(os.environ, SSL_CERT_FILE=trusted),
        nginx.serve(bench.folder, Path(pem)) as base,
    ):
        yield replace(bench, base=base)


def _entry(bench: Bench, peer: str, setting: str, shards: list[Path], scratch: str) -> Entry:
    if peer in _CONVERTERS:
        command = [bench.python(peer), "-m", _CONVERTERS[peer], scratch, *map(str, shards)]
        print(f"{peer}'s local copy took {last_line(command):.1f} s to make", file=sys.stderr)
        return Entry(peer, setting, (scratch,))
    if peer == "DALI":
        data.index_for_dali(shards, bench.peer_python)
        return Entry(peer, setting, tuple(map(str, shards)))
    if peer == "aiohttp alone":
        return Entry(peer, setting, total_bytes=sum(shard.stat().st_size for shard in shards))
    return Entry(peer, setting)


def _run(bench: Bench, race: Race) -> list[tuple[Entry, Figures]]:
    """Return our figures, then those of each peer's best setting."""
    bench = replace(bench, rounds=max(1, bench.rounds + race.more_rounds))
    shards = bench.shards(race.files)
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch, ExitStack() as stack:
        urls = (stack.enter_context(over_https(bench)) if race.is_https else bench).urls(shards)
        if "tf.data" in race.peers:
            urls = [*map(str, shards)] * _TFRECORD_PASSES
        entries = [Entry(OURS.loader, race.setting)]
        for peer, settings in race.peers.items():
            entries += [_entry(bench, peer, setting, shards, scratch) for setting in settings]
        ours, *others = zip(entries, bench.race(race.workload, urls, entries), strict=True)
    others.sort(key=lambda pair: -pair[1].speed)
    return [ours, *(next(pair for pair in others if pair[0].loader == peer) for peer in race.peers)]


def _print_rows(title: str, results: list[tuple[Entry, Figures]]) -> None:
    for place, (entry, figures) in enumerate(results):
        name = entry.loader if entry == OURS else f"{entry.loader}, {entry.setting}"
        speed = rounded(figures.speed)
        if len(figures.speeds) > 1:
            speed += f" ({rounded(min(figures.speeds))}\N{EN DASH}{rounded(max(figures.speeds))})"
        ratio = f"{results[0][1].speed / figures.speed:.2f}\N{MULTIPLICATION SIGN}" if place else ""
        cells = ["" if place else title, name, speed, f"{figures.cpu:.2f}", f"{figures.peak:,.0f}"]
        print(f"| {' | '.join(cells)} | {ratio} |".replace("  ", " "))


def speed(bench: Bench, names: list[str] | None = None) -> None:
    """A run of all the races also draws the chart, which has those against other loaders."""
    print(f"{_HEADER}\n{'|---' * 6}|")
    panels = {}
    for race in (RACES[name] for name in names or RACES):
        results = _run(bench, race)
        _print_rows(race.title, results)
        speeds = {e.loader: f.speed for e, f in results if not e.loader.endswith(("alone", ".hf"))}
        if len(speeds) > 1:
            panels[race.title] = speeds
    if not names:
        chart.draw(panels, CHART)
