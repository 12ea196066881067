"""Calling a user's function on every record, in order."""

import asyncio
import inspect
import reprlib
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from time import perf_counter
from types import CoroutineType
from typing import Any, NamedTuple, TypeAlias

from loader.errors import FetchError, FormatError
from loader.records import Chunk, Chunks, Trail
from loader.stages.parts.pacing import Pacer
from loader.stats.tally import Kind
from loader.util import arguments, pipe_guard
from loader.util.arguments import AUTOTUNE, Autotune

AWAITABLE = (CoroutineType, asyncio.Future)

# Stretches of the input, each with the results for its records.
Results: TypeAlias = AsyncGenerator[tuple[Chunk, list[Any]], None]


class Failed(NamedTuple):
    """It stands in for a result until the next stage leaves the record out."""

    error: Exception


def _drop_frames(error: BaseException | None) -> None:
    """A traceback keeps all that the call had made, such as half an image, outside any budget."""
    if error is not None and error.__traceback__:
        error.__traceback__ = None
        _drop_frames(error.__cause__)
        _drop_frames(error.__context__)


@dataclass(frozen=True)
class Call:
    """A function for each record. `finish(record, result)` may then rework its result."""

    label: str
    function: Callable[[Any], Any]
    finish: Callable[[Any, Any], Any] | None = None
    parallelism: int | Autotune | None = None
    is_async: bool = False
    kind: Kind = "stage"
    gets_data: Callable[[], bool] = bool  # from files
    # This gives the results for a list of records at once, or None to have them called one by one.
    several: Callable[[list[Any]], list[Any] | None] | None = None
    may_skip: Callable[[Exception], bool] | None = None
    in_order: bool = True

    @classmethod
    def of(cls, stage: str, function: Callable[..., Any]) -> "Call":
        """Check a user's function."""
        arguments.function("fn", function)
        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        name = getattr(function, "__name__", type(function).__name__)
        return cls(f"{stage}({name})", function, is_async=is_async)

    @classmethod
    def mapping(
        cls,
        stage: str,
        function: Callable[..., Any],
        parallelism: int | Autotune | None,
        finish: Callable[[Any, Any], Any] | None = None,
    ) -> "Call":
        """Make the call of a stage that takes `num_parallel_calls`, which `stats()` may advise."""
        call = cls.of(stage, function)
        if parallelism is not AUTOTUNE:
            parallelism = arguments.integer_or_default("num_parallel_calls", parallelism)
        return replace(call, finish=finish, parallelism=parallelism, kind="function")

    def guard(self, records: list[Any]) -> AbstractContextManager[None]:
        return pipe_guard.suspecting(records) if self.gets_data() else nullcontext()

    def failed(self, error: BaseException) -> Failed | None:
        """Return what stands in for the result, if this error costs only its record."""
        if self.may_skip and isinstance(error, Exception) and self.may_skip(error):
            _drop_frames(error)
            return Failed(error)
        return None

    def finished(self, record: Any, result: Any) -> Any:
        return result if not self.finish or type(result) is Failed else self.finish(record, result)

    def explain(self, error: BaseException, trail: Trail, index: int, record: Any = None) -> None:
        if isinstance(error, FetchError | FormatError) and not error.shard:
            error.position = trail.origin(index)
        note = f"in {self.label}, on the record from {trail.origin(index)}"
        if isinstance(record, dict) and "__key__" in record:
            note += f", key {reprlib.repr(record['__key__'])}"
        error.add_note(note)


async def in_turn(call: Call, inputs: Chunks) -> Results:
    function, finish = call.function, call.finish
    pacer = Pacer()
    async for chunk in inputs:
        # A filter passes on what its function has done to these rows.
        chunk = Chunk(chunk.block.with_fixed_rows(), chunk.trail)
        rows, done = chunk.rows(), 0
        if call.several and (all_results := call.several(rows)):
            yield chunk, all_results
            continue
        while done < len(rows):
            size, deadline = pacer.next_slice()
            results: list[Any] = []
            try:
                with call.guard(rows):
                    for row in rows[done : done + size]:
                        try:
                            result = function(row)
                            if isinstance(result, AWAITABLE):
                                result = await result
                        except Exception as error:
                            if (result := call.failed(error)) is None:
                                raise
                        results.append(call.finished(row, result) if finish else result)
                        if perf_counter() > deadline:
                            break
            except Exception as error:
                call.explain(error, chunk.trail, done + len(results), row)
                if results:
                    yield chunk.slice(done, done + len(results)), results
                raise
            part = chunk.slice(done, done + len(results))
            done += len(results)
            yield part, results
            await asyncio.sleep(0)
