"""Calling a user's function on every record, in order: one call at a time or several."""

import asyncio
import inspect
import os
import reprlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from time import perf_counter
from types import CoroutineType
from typing import Any, TypeAlias

from loader import arguments, tasks
from loader.arguments import AUTOTUNE, Autotune
from loader.chunk import CHUNK_RECORDS, Chunk, Chunks, Trail
from loader.errors import FormatError
from loader.read_ahead import ReadAhead
from loader.stages.pacing import Pacer

_AWAITABLE = (CoroutineType, asyncio.Future)
_DEFAULT_ASYNC_CALLS = 16
_PIECE_SECONDS = 0.02

# Stretches of the input, each with the results for its records.
Results: TypeAlias = AsyncGenerator[tuple[Chunk, list[Any]], None]


@dataclass(frozen=True)
class Call:
    """A function for each record. `finish(record, result)` may then rework its result."""

    label: str
    function: Callable[[Any], Any]
    finish: Callable[[Any, Any], Any] | None = None
    parallelism: int | None = None
    is_async: bool = False

    @classmethod
    def of(
        cls,
        stage: str,
        function: Callable[..., Any],
        parallelism: int | Autotune | None = None,
        finish: Callable[[Any, Any], Any] | None = None,
    ) -> "Call":
        """Check a user's arguments."""
        arguments.function("fn", function)
        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        if parallelism is AUTOTUNE:
            parallelism = _DEFAULT_ASYNC_CALLS if is_async else os.cpu_count() or 1
        width = arguments.integer_or_default("num_parallel_calls", parallelism)
        name = getattr(function, "__name__", type(function).__name__)
        return cls(f"{stage}({name})", function, finish, width, is_async)

    def over(self, inputs: Chunks) -> aclosing[Results]:
        run = _in_turn if self.parallelism is None else _in_parallel
        return aclosing(run(self, inputs))

    def explain(self, error: BaseException, trail: Trail, index: int, record: Any = None) -> None:
        if isinstance(error, FormatError) and not error.shard:
            error.position = trail.origin(index)
        note = f"in {self.label}, on the record from {trail.origin(index)}"
        if isinstance(record, dict) and "__key__" in record:
            note += f", key {reprlib.repr(record['__key__'])}"
        error.add_note(note)


async def _in_turn(call: Call, inputs: Chunks) -> Results:
    function, finish = call.function, call.finish
    pacer = Pacer()
    async for chunk in inputs:
        rows, done = chunk.block.rows(), 0
        while done < len(rows):
            size, deadline = pacer.next_slice()
            results: list[Any] = []
            try:
                for row in rows[done : done + size]:
                    result = function(row)
                    if isinstance(result, _AWAITABLE):
                        result = await result
                    results.append(finish(row, result) if finish else result)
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


class _Piece:
    """A few records that several workers share, each taking the next one not yet begun."""

    def __init__(self, call: Call, chunk: Chunk) -> None:
        self.call, self.chunk, self.rows = call, chunk, chunk.block.rows()
        self.unclaimed = deque(range(len(self.rows)))
        self.results: list[Any] = [None] * len(self.rows)
        self.errors: dict[int, BaseException] = {}
        self.workers: list[asyncio.Task[None]] = []
        self.seconds = 0.0

    def __len__(self) -> int:
        return 1  # the queue counts pieces

    def fail(self, index: int, error: BaseException) -> None:
        self.errors[index] = error
        self.unclaimed.clear()

    def call_plain(self) -> int | None:
        """Make calls until none is left, or return the index of one that must be awaited."""
        while True:
            try:
                index = self.unclaimed.popleft()
            except IndexError:
                return None
            try:
                self.results[index] = self.call.function(self.rows[index])
            except BaseException as error:
                self.fail(index, error)
            if isinstance(self.results[index], _AWAITABLE):
                return index

    async def work(self, slots: asyncio.Semaphore, threads: tasks.Threads) -> None:
        async with slots:
            began = perf_counter()
            while self.unclaimed:
                index = (
                    self.call_plain() if self.call.is_async else await threads.call(self.call_plain)
                )
                if index is not None:
                    await self._await(index, self.results[index])
            self.seconds += perf_counter() - began

    async def _await(self, index: int, result: Awaitable[Any]) -> None:
        try:
            self.results[index] = await result
        except Exception as error:
            self.fail(index, error)

    def finish(self) -> list[Any]:
        """The results before the first error."""
        good = self.results[: min(self.errors, default=len(self.rows))]
        if self.call.finish:
            for index, result in enumerate(good):
                try:
                    good[index] = self.call.finish(self.rows[index], result)
                except Exception as error:
                    self.fail(index, error)
                    return good[:index]
        return good


async def _in_parallel(call: Call, inputs: Chunks) -> Results:
    width = call.parallelism or 1
    slots = asyncio.Semaphore(width)
    begun: deque[_Piece] = deque()
    size = 1

    async def pieces() -> AsyncGenerator[_Piece, None]:
        async with aclosing(inputs):
            async for chunk in inputs:
                done = 0
                while done < len(chunk):
                    piece = _Piece(call, chunk.slice(done, done + size))
                    for _ in range(min(width, len(piece.rows))):
                        piece.workers.append(asyncio.create_task(piece.work(slots, threads)))
                    begun.append(piece)
                    done += len(piece.rows)
                    yield piece

    with tasks.Threads(width) as threads:
        queue = ReadAhead(pieces(), max_records=2 * width)
        try:
            while piece := await queue.get():
                for worker in piece.workers:
                    await asyncio.wait([worker])
                    worker.result()
                begun.popleft()
                # Long enough to pay for the hand-over to a thread, and no longer.
                fitting = int(len(piece.rows) * _PIECE_SECONDS / max(piece.seconds, 1e-9))
                size = max(1, min(fitting, size + len(piece.rows), CHUNK_RECORDS))
                if results := piece.finish():
                    yield piece.chunk.slice(0, len(results)), results
                if (error := piece.errors.get(len(results))) is not None:
                    call.explain(error, piece.chunk.trail, len(results), piece.rows[len(results)])
                    raise error
        finally:
            await _abandon(queue.task, begun)


async def _abandon(feeder: asyncio.Task[None], pieces: deque[_Piece]) -> None:
    for piece in pieces:
        piece.unclaimed.clear()
    try:
        await tasks.cancel([feeder, *(worker for piece in pieces for worker in piece.workers)])
    finally:
        for piece in pieces:
            for result in piece.results:
                if isinstance(result, CoroutineType):
                    result.close()  # or Python warns that it was never awaited
