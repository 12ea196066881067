"""`pack`: documents of tokens in rows of one length.

`Pack` lays them end to end and cuts them. A row's position is the one before the document that
holds its last token, and the count of that document's tokens used. `PackWhole` fits the documents
of each window together.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loader.plan import Context, Stage, Transform
from loader.records import CHUNK_RECORDS, Chunk, Chunks, Indices, ListBlock, Picked, Position
from loader.records.padding import checked_pad
from loader.resume.replay import Replay, Replayed, Span, replay_error
from loader.stages.parts.documents import BOUNDARY_FIELDS, DocumentReader, RowFormat, widened
from loader.stages.parts.fitting import Fit, fit
from loader.stages.parts.windows import windows
from loader.util import arguments

_CHUNK_TOKENS, _FEWEST_CHUNK_TOKENS = 1 << 17, 1 << 15


class _Documents(NamedTuple):
    """One chunk of the input, without its tokens."""

    ends: Indices  # counted over all tokens, like `first`
    first: int
    first_number: int  # among all documents


class _Packed(Replayed, frozen=True):
    documents: list[_Documents]
    starts: range  # of the rows, among all tokens

    def span(self, i: int) -> Span:
        stop = min(self.starts[i] + self.starts.step, self.starts.stop)
        ends, first, number = next(each for each in self.documents if each.ends[-1] >= stop)
        index = int(np.searchsorted(ends, stop))
        used, number = stop - (ends.item(index - 1) if index else first), number + index
        return Span(number, number + 1, number, {"used": used})

    def origin(self, i: int) -> str:
        return f"the packed row that ends in {super().origin(i)}"


class _Tape:
    """The tokens that are not in a row yet. They are counted from the first row of this run."""

    def __init__(self, format: RowFormat, replay: Replay, chunk_rows: int) -> None:
        self._format, self._replay, self._chunk_rows = format, replay, chunk_rows
        self._columns: list[list[NDArray[Any]]] = []  # those of each chunk
        self._documents: list[_Documents] = []
        self._cut = self.end = 0

    def add(self, columns: list[NDArray[Any]], documents: _Documents) -> None:
        if len(columns[0]):
            self._columns.append(columns)
            self._documents.append(documents)
            self.end += len(columns[0])

    def rows(self, *, final: bool = False) -> Iterator[Chunk]:
        length, first = self._format.length, self._cut
        stop = self.end if final else self.end - self.end % length
        if stop > first:
            columns = [_joined(parts) for parts in zip(*self._columns, strict=True)]
            self._columns = [[column[stop - first :].copy() for column in columns]]
            ends = np.concatenate([documents.ends for documents in self._documents])
            step = length * self._chunk_rows
            for low in range(first, stop, step):
                high = min(low + step, stop)
                begins, row_starts = np.zeros(high - low, bool), np.arange(0, high - low, length)
                starts = ends[np.searchsorted(ends, low) : np.searchsorted(ends, high)] - low
                begins[starts] = begins[row_starts] = True
                some = [c[low - first : high - first].astype(widened(c.dtype)) for c in columns]
                rows = self._format.rows(some, np.flatnonzero(begins), row_starts)
                trail = _Packed(self._replay.history, self._documents[:], range(low, high, length))
                yield Chunk(ListBlock(rows), trail)
            self._cut = stop
            self._documents = [each for each in self._documents if each.ends[-1] > stop]
        held = self._documents
        self._replay.forget_before(held[0].first_number if held else self._replay.count)


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Keep narrow integers so, unless the parts differ."""
    dtypes = {part.dtype for part in parts}
    return np.concatenate(parts, dtype=dtypes.pop() if len(dtypes) == 1 else widened(dtypes.pop()))


def _chunk_rows(length: int, context: Context) -> int:
    """Each partition holds a chunk while it waits for its turn."""
    tokens = max(_CHUNK_TOKENS // context.partitions, _FEWEST_CHUNK_TOKENS)
    return max(1, min(tokens // length, 2 * CHUNK_RECORDS))


@dataclass(frozen=True)
class _Packing(Transform):
    format: RowFormat

    label = "pack"

    @property
    def field(self) -> str | tuple[str, ...]:
        """A state names a sole field without a list around it."""
        fields = self.format.fields
        return fields if len(fields) > 1 else fields[0]


@dataclass(frozen=True)
class Pack(_Packing):
    signed = ("pack", "format.length", "field")

    async def chunks(self, context: Context, start: Position) -> Chunks:
        replay, used = Replay(start), start["used"] if start else 0
        reader = DocumentReader(self.format)
        tape = _Tape(self.format, replay, _chunk_rows(self.format.length, context))
        async with self.inputs(context, replay.anchor) as inputs:
            async for chunk in inputs:
                number = replay.add(chunk)
                columns, lengths, failure = await reader.read(chunk)
                if len(lengths) and used > lengths[0]:
                    raise replay_error()
                first = tape.end - used
                documents = _Documents(first + lengths.cumsum(), first, number)
                tape.add([column[used:] for column in columns], documents)
                used = 0
                del chunk, columns  # Many partitions may wait here at once.
                for rows in tape.rows():
                    yield rows
                    await asyncio.sleep(0)
                if failure is not None:
                    raise failure
        replay.end()
        for rows in tape.rows(final=True):
            yield rows


@dataclass(frozen=True)
class PackWhole(_Packing):
    buffer_size: int

    split = False
    signed = (*Pack.signed, "split", "buffer_size")

    async def chunks(self, context: Context, start: Position) -> Chunks:
        reader, step = DocumentReader(self.format), _chunk_rows(self.format.length, context)
        async with aclosing(windows(self, context, start, self.buffer_size)) as inputs:
            async for window in inputs:
                columns, lengths, failure = await reader.read(window.records)
                if failure is not None:
                    raise failure
                fitted = await fit(lengths, self.format.length)
                trail = window.trail(lengths, fitted.documents[fitted.rows[:-1]], "packed row")
                for low in range(window.given, len(fitted.rows) - 1, step):
                    rows = self._rows(columns, fitted, fitted.rows[low : low + step + 1])
                    yield Chunk(ListBlock(rows), Picked(trail, range(low, low + len(rows))))
                    await asyncio.sleep(0)

    def _rows(self, columns: list[NDArray[Any]], fitted: Fit, bounds: Indices) -> list[Any]:
        """Make the rows that lie between these segments."""
        starts, lengths = (each[bounds[0] : bounds[-1]] for each in (fitted.starts, fitted.lengths))
        offsets = lengths.cumsum() - lengths
        tokens = (starts - offsets).repeat(lengths) + np.arange(lengths.sum())
        gathered = [column[tokens].astype(widened(column.dtype), copy=False) for column in columns]
        return self.format.rows(gathered, offsets, offsets[bounds[:-1] - bounds[0]])


def packing(
    upstream: Stage,
    length: int,
    field: str | Sequence[str],
    pad: Any,
    split: bool,
    buffer_size: int,
) -> Stage:
    if not isinstance(field, Sequence):  # A set would have another order in another process.
        raise TypeError(f"field must be a string or a list of them, not {field!r}")
    fields = arguments.field_names("field", field)
    for name in fields:
        if name in BOUNDARY_FIELDS:
            raise ValueError(f"pack makes a field {name!r} of its own; rename that column first")
        if fields.count(name) > 1:
            raise ValueError(f"field names {name!r} twice")
    if not isinstance(split, bool):
        raise TypeError(f"split must be True or False, not {split!r}")
    format = RowFormat(arguments.integer("length", length), fields, _pads(pad, fields))
    buffer_size = arguments.integer("buffer_size", buffer_size)
    return Pack(upstream, format) if split else PackWhole(upstream, format, buffer_size)


def _pads(pad: Any, fields: tuple[str, ...]) -> tuple[float, ...] | None:
    if pad is None:
        return None
    pads = pad if isinstance(pad, Mapping) else dict.fromkeys(fields, pad)
    if set(pads) != set(fields):
        raise ValueError(f"pad must name just the packed fields, {list(fields)}, not {list(pads)}")
    if len(fields) == 1:
        return (arguments.integer("pad", pads[fields[0]], None),)
    return tuple(checked_pad(pads)[name] for name in fields)
