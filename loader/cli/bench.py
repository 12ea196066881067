"""`loader bench`: how fast a pipeline runs with nothing consuming it."""

import time
from contextlib import closing
from typing import Annotated

import typer

from loader.cli import common
from loader.cli.source import SourceArguments
from loader.util.progress_bar import progress_bar

_UPDATE_SECONDS = 0.1


def bench(
    source: SourceArguments,
    seconds: Annotated[float, typer.Option(min=0, help="Stop after this long.")] = 10,
    count: Annotated[
        int | None, typer.Option("-n", "--count", min=1, help="Or after this many.")
    ] = None,
    as_json: common.AsJson = False,
) -> None:
    """Run a pipeline, and show its throughput and its stats. A batch counts as one record."""
    stream = source.stream()
    done = shown = 0
    with progress_bar("Reading") as advance, closing(iter(stream)) as records:
        began = first = update = now = time.perf_counter()
        for done, _ in enumerate(records, 1):
            now = time.perf_counter()
            first = now if done == 1 else first
            if done == count or now - first >= seconds:
                break
            if now >= update:
                advance(done - shown)
                shown, update = done, now + _UPDATE_SECONDS
        advance(done - shown)
    speed, wait = done / (now - began) if done else 0, first - began if done else None
    if as_json:
        rate = {"records": done, "seconds": now - began, "records_per_second": speed}
        facts = {**rate, "seconds_to_first": wait, "stats": stream.stats().as_dict()}
        return common.say_json(facts)
    start = "" if wait is None else f", of which {wait:.2f} s until the first"
    common.say(f"{speed:,.0f} records per second: {done:,} in {now - began:.2f} s{start}\n")
    common.say(source.wording(str(stream.stats())))
