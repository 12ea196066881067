"""`loader check`: read every shard to its end."""

import itertools
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any

import typer

from loader.api.stream import Stream
from loader.cli import common
from loader.errors import LoaderError
from loader.formats import FORMATS
from loader.plan import Context
from loader.runtime import counting
from loader.runtime.loop_thread import wait_for
from loader.shards.layouts.listing import Shard
from loader.util import tasks
from loader.util.progress_bar import progress_bar

_SHARDS_AT_ONCE = 4


def check(
    urls: common.Urls,
    decode: Annotated[bool, typer.Option("--decode", help="Also decode each field.")] = False,
    format: common.Format = None,
    compression: common.Compression = None,
    as_json: common.AsJson = False,
) -> None:
    """Read everything, and list each damaged shard. Exits with 1 if there is one."""
    files = common.whole_shards(common.stream_of(urls, format=format, compression=compression))
    strict = replace(files.format_options, skips_damage=False)
    files = replace(files, cache=None, format_options=strict)
    finished = itertools.count(1)

    async def read(shard: Shard) -> tuple[int, dict[str, Any] | None]:
        stream, count = Stream(replace(files, shards=(shard,))), 0
        if decode:
            holds_examples = FORMATS[shard.format].holds_examples
            stream = stream.parse_example() if holds_examples else stream.decode()
        try:
            async with aclosing(stream._plan.chunks(Context(0), None)) as chunks:
                async for chunk in chunks:
                    count += len(chunk)
                    advance(len(chunk))
        except LoaderError as error:
            place = {"shard": shard.address.name, "position": error.position}
            return count, {**place, "cause": error.cause, "error": type(error).__name__}
        finally:
            advance(0, next(finished))
        return count, None

    with progress_bar("Checking", len(files.shards), counting.if_cheap(files)) as advance:
        results = wait_for(lambda: tasks.in_parallel(read, files.shards, _SHARDS_AT_ONCE))
    damaged = [{**problem, "good_records": count} for count, problem in results if problem]
    records = sum(count for count, _ in results)
    if as_json:
        common.say_json({"shards": len(results), "records": records, "damaged": damaged})
    else:
        for each in damaged:
            common.say(str(LoaderError(each["cause"], each["shard"], each["position"])))
        verdict = f"{len(damaged):,} damaged or unreadable" if damaged else "all sound"
        common.say(f"{records:,} records in {len(results):,} shard(s): {verdict}")
    if damaged:
        raise typer.Exit(1)
