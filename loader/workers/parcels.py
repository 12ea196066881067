"""A worker's side of `parallel`, whatever the engine: a plan goes in, and parcels come out."""

import pickle
import traceback
import warnings
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from loader.records import Block, ListBlock
from loader.stats.tally import Counts, Tally
from loader.workers.gather import gathered
from loader.workers.trails import PickledTrail, Sender

PARCELS_AHEAD = 3
# A smaller array is not worth a mapping, and would keep its large neighbours alive.
_LARGE_ARRAY_BYTES = 128 << 10


class WorkerLost(Exception):
    """An engine's word that a worker ended before its last message."""


class Order(NamedTuple):
    """Pickled, so that a failure to unpickle is an error like any other."""

    plan: bytes
    start: bytes  # a context and a position


class Message(NamedTuple):
    """With no block, it is the last."""

    counts: Counts  # so far
    block: Block | None = None
    trail: PickledTrail | None = None
    error: BaseException | None = None
    warned: Sequence[tuple[str, type[Warning], str, int]] = ()


class Parcel(NamedTuple):
    """A pickled message, with its large arrays left where they are."""

    pickled: bytes | bytearray
    arrays: Sequence[Any]

    @classmethod
    def of(cls, message: Message) -> "Parcel":
        arrays = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= _LARGE_ARRAY_BYTES:
                arrays.append(np.frombuffer(view, np.uint8))
            return view.nbytes < _LARGE_ARRAY_BYTES

        return cls(cloudpickle.dumps(message, protocol=5, buffer_callback=stays_inside), arrays)

    def open(self) -> Message:
        message: Message = pickle.loads(self.pickled, buffers=self.arrays)
        return message


async def parcels(
    order: Order, warned_before: Sequence[warnings.WarningMessage] = ()
) -> AsyncGenerator[Parcel, None]:
    def packed(**content: Any) -> Parcel:
        news = caught[:]  # a thread may add to it meanwhile
        warned = [(str(w.message), w.category, w.filename, w.lineno) for w in news]
        parcel = Parcel.of(Message(**content, warned=warned, counts=tally.counts))
        del caught[: len(news)]
        return parcel

    tally, trails = Tally(), Sender()
    with warnings.catch_warnings(record=True) as caught:
        caught += warned_before
        try:
            plan, (context, start) = map(pickle.loads, order)
            context = replace(context, tally=tally)
            async with context.resources, aclosing(gathered(plan.run(context, start))) as chunks:
                async for chunk in chunks:
                    try:
                        parcel = packed(block=_compact(chunk.block), trail=trails.pack(chunk.trail))
                    except Exception as error:
                        origin = chunk.trail.origin(0)
                        error.add_note(f"in parallel, pickling a record at or after {origin}")
                        raise
                    yield parcel
        except Exception as error:
            yield packed(error=_portable(error))
        else:
            yield packed()


def _compact(block: Block) -> Block:
    """A slice of columns would bring along all that it was cut from."""
    return block if isinstance(block, ListBlock) else block.take(np.arange(len(block)))


class _Rebuilt:
    """Unpickles as an error of the same type and text, without calling its `__init__`."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        error = self._error
        return _rebuild, (type(error), str(error), error.__notes__)


def _rebuild(kind: type[Exception], text: str, notes: list[str]) -> Exception:
    error = kind.__new__(kind)
    error.args, error.__notes__ = (text,), notes
    return error


def _portable(error: Exception) -> Any:
    """Pickling drops the traceback, and fails for many exceptions with arguments of their own."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    error.add_note(f"raised in a worker of parallel:\n{trace}")
    for candidate in (error, _Rebuilt(error)):
        with suppress(Exception):
            if str(pickle.loads(cloudpickle.dumps(candidate))) == str(error):
                return candidate
    return RuntimeError(trace)
