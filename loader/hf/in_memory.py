"""Sources that the program holds: generators, and rows in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from loader.api.stream import Stream
from loader.hf import schemas
from loader.hf.casting import cast_between, with_decoding
from loader.hf.features import Features
from loader.hf.pipeline import Pipeline
from loader.hf.recipes import Shards, Share
from loader.stages.from_generator import FromGenerator
from loader.util import arguments


def of_generator(
    generator: Callable[..., Any], kwargs: Mapping[str, Any], features: Mapping[str, Any] | None
) -> Pipeline:
    arguments.function("generator", generator)
    lists = {name: list(value) for name, value in kwargs.items() if isinstance(value, list)}
    count = len(FromGenerator(generator, kwargs).shard_names())  # It checks the lists' lengths.

    def rows(_shard: list[int]) -> Iterator[dict[str, Any]]:
        own = {name: values[_shard[0] : _shard[0] + 1] for name, values in lists.items()}
        # A generator may yield one dict again and again, and we read ahead.
        yield from map(dict, generator(**{**kwargs, **own}))

    shards = Shards(range(max(1, count)), partial(_generated, rows))
    return Pipeline(shards, None, None if features is None else Features(features))


def _generated(rows: Callable[..., Any], shards: Sequence[int]) -> Stream:
    return Stream.from_generator(rows, {"_shard": list(shards)})


def of_rows(
    rows: Sequence[Mapping[str, Any]], features: Mapping[str, Any] | None, num_shards: int
) -> Pipeline:
    if arguments.integer("num_shards", num_shards) > max(1, len(rows)):
        raise ValueError(f"{len(rows)} rows cannot make {num_shards} shards")
    features = Features(schemas.of_rows(rows) if features is None else features)
    # The cast builds new lists, so a function that edits a row does not edit the next epoch's.
    copied = cast_between(None, with_decoding(features, False), True) or dict

    def run(_shard: list[int]) -> Iterator[dict[str, Any]]:
        return map(copied, Share(num_shards, _shard[0], True).of(rows))

    return Pipeline.of(Shards(range(num_shards), partial(_generated, run)), features, True)
