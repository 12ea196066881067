"""`loader check`: read every shard to its end, and list what is wrong."""

import itertools
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TextIO

import typer

from loader.cli import common
from loader.cli.faults import scan
from loader.cli.source import SourceArguments
from loader.cli.wording import Wording
from loader.decoders.limits import MAX_DECODED_BYTES, MAX_PIXELS
from loader.errors import LoaderError
from loader.runtime import counting
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.listing import Shard
from loader.shards.source import Files
from loader.util import arguments, tasks
from loader.util.progress_bar import progress_bar

_SHARDS_AT_ONCE = 4


@dataclass
class _Findings:
    """One shard's faults wait in a file, since there may be more than memory holds."""

    shard: Shard
    path: Path
    sound: int = 0
    count: int = 0

    def faults(self) -> Iterator[dict[str, Any]]:
        with self.path.open() as file:
            yield from map(json.loads, file)


def check(
    source: SourceArguments,
    decode: Annotated[
        bool, typer.Option("--decode", help="Also decode each field, to find bad images.")
    ] = False,
    max_pixels: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --decode: the largest image.")
    ] = MAX_PIXELS,
    max_decoded_bytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --decode: the largest other field.")
    ] = MAX_DECODED_BYTES,
    allow_pickle: Annotated[
        bool, typer.Option("--allow-pickle", help="With --decode: load pickles, which run code.")
    ] = False,
    as_json: common.AsJson = False,
) -> None:
    """Read everything, and list each damaged record. Exits with 1 if there is one."""
    goes_on = arguments.skips(source.given.get("on_error", "skip"))
    files = source.without("on_error").whole_shards()
    options = replace(files.format_options, skips_damage=goes_on)
    # A copy in a cache says nothing about the shard as it is now.
    files = replace(files, cache=None, format_options=options)
    limits = {"max_pixels": max_pixels, "max_decoded_bytes": max_decoded_bytes}
    decoding = {**limits, "allow_pickle": allow_pickle} if decode else None
    with TemporaryDirectory(prefix="loader-check-") as folder:
        results = [_Findings(each, Path(folder, str(n))) for n, each in enumerate(files.shards)]
        _fill(results, files, decoding, source.wording)
        (_say_json if as_json else _say_text)(results)
    if any(each.count for each in results):
        raise typer.Exit(1)


def _fill(
    results: list[_Findings], files: Files, decoding: dict[str, Any] | None, wording: Wording
) -> None:
    finished = itertools.count(1)

    async def read(found: _Findings) -> None:
        file: TextIO | None = None

        def note(error: LoaderError) -> None:
            nonlocal file
            file = file or stack.enter_context(found.path.open("w"))
            place = {"shard": found.shard.address.name, "position": error.position}
            fault = {**place, "cause": wording(error.cause), "error": type(error).__name__}
            print(json.dumps(fault), file=file)
            found.count += 1

        with ExitStack() as stack:
            found.sound = await scan(replace(files, shards=(found.shard,)), decoding, note, advance)
        advance(0, next(finished))

    # A count is not to be had from a source that skips.
    strict = replace(files, format_options=replace(files.format_options, skips_damage=False))
    with progress_bar("Checking", len(results), counting.if_cheap(strict)) as advance:
        wait_for(lambda: tasks.in_parallel(read, results, _SHARDS_AT_ONCE))


def _say_text(results: list[_Findings]) -> None:
    damaged = [each for each in results if each.count]
    for each in damaged:
        for fault in each.faults():
            common.say(str(LoaderError(fault["cause"], fault["shard"], fault["position"])))
    records, faults = sum(each.sound for each in results), sum(each.count for each in results)
    verdict = f"{len(damaged):,} damaged or unreadable, with {faults:,} fault(s)"
    common.say(
        f"{records:,} records in {len(results):,} shard(s): {verdict if faults else 'all sound'}"
    )


def _say_json(results: list[_Findings]) -> None:
    damaged = [each for each in results if each.count]
    facts = {
        "shards": len(results),
        "records": sum(each.sound for each in results),
        "damaged": [
            {**next(each.faults()), "good_records": each.sound, "faults": each.count}
            for each in damaged
        ],
    }
    # The object is printed in parts, so that its last list is never in memory.
    common.say(json.dumps(facts, ensure_ascii=False)[:-1] + ', "faults": [', end="")
    faults = itertools.chain.from_iterable(each.faults() for each in damaged)
    for number, fault in enumerate(faults):
        common.say(", " * bool(number) + json.dumps(fault, ensure_ascii=False), end="")
    common.say("]}")
