"""The source behind `from_generator`: one call of the function for each shard."""

import os
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loader.plan import Traits
from loader.plan.dealing import ANY_SIZE, Manifest, Piece, stride_of
from loader.records import Chunk, Chunks, ListBlock, Numbered, Position
from loader.resume.replay import replay_error
from loader.stages.parts.pacing import paced
from loader.stages.parts.sharded import Unfetched
from loader.stages.parts.stride import strided
from loader.util.read_ahead import ReadAhead

_ASYNC_RECORDS_AHEAD = 32


@dataclass(frozen=True)
class FromGenerator(Unfetched):
    function: Callable[..., Any]
    kwargs: Mapping[str, Any] = field(repr=False)

    signed = ("generator",)
    label = "from_generator"
    traits = Traits(
        keeps_columns=True, cannot_move="what a generator gives may depend on where it runs"
    )

    def __post_init__(self) -> None:
        lengths = {name: len(values) for name, values in self._lists().items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"the lists in gen_kwargs are shards, so they must be as long: {lengths}; "
                "pass a tuple for a value that every call needs whole"
            )

    def _lists(self) -> dict[str, list[Any]]:
        return {name: value for name, value in self.kwargs.items() if isinstance(value, list)}

    def shard_names(self) -> list[str]:
        shards = zip(*self._lists().values(), strict=True) if self._lists() else [()]
        return [" ".join(map(_name, values)) for values in shards]

    def whole_manifest(self) -> Manifest:
        count = len(self.shard_names())
        return Manifest([*map(Piece, range(count))], [ANY_SIZE] * count, lambda shard: False)

    def read(self, piece: Piece, start: Position) -> Chunks:
        if not piece.cuts:
            return self._records(piece.shard, start)
        warnings.warn(
            f"a generator has too few shards, so {stride_of(piece.cuts)[1]} readers share one by "
            "stride: each generates all of its records. Pass a longer list in gen_kwargs",
            stacklevel=1,
        )
        return strided(partial(self._records, piece.shard), piece.cuts, start)

    async def _records(self, shard: int, start: Position) -> Chunks:
        own = {name: values[shard : shard + 1] for name, values in self._lists().items()}
        count, seen = 0, start or 0
        try:
            async with aclosing(_slices(self.function(**{**self.kwargs, **own}))) as slices:
                async for rows in slices:
                    if count + len(rows) > seen:
                        trail = Numbered(f"shard {shard}, record", range(count, count + len(rows)))
                        yield Chunk(ListBlock(rows), trail).slice(max(0, seen - count), len(rows))
                    count += len(rows)
        except Exception as error:
            error.add_note(f"in from_generator, at record {count} of shard {shard}")
            raise
        if count < seen:
            raise replay_error()


def _name(value: Any) -> str:
    """Keep what is the same in every process. A URL's query may be a signature."""
    is_plain = isinstance(value, str | int | float | os.PathLike)
    return str(value).partition("?")[0] if is_plain else type(value).__name__


async def _slices(records: Any) -> AsyncGenerator[list[Any], None]:
    if not isinstance(records, Iterable | AsyncIterable):
        raise TypeError(f"the function must yield records, not return {type(records).__name__}")
    async with AsyncExitStack() as stack:
        if isinstance(records, Iterable):
            stack.callback(getattr(records, "close", lambda: None))
            async for rows in await stack.enter_async_context(aclosing(paced(iter(records)))):
                yield rows
            return
        # A slice is what has arrived: no record waits for the next one.
        queue = ReadAhead(_one_by_one(records), _ASYNC_RECORDS_AHEAD)
        stack.push_async_callback(queue.aclose)
        while arrived := await queue.get():
            while more := queue.poll():
                arrived += more
            yield arrived


async def _one_by_one(records: Any) -> AsyncGenerator[list[Any], None]:
    try:
        async for record in records:
            yield [record]
    finally:
        if close := getattr(records, "aclose", None):
            await close()
