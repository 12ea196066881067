"""`pack`: documents of tokens, laid end to end and cut into rows of one length.

A row's position is the one before the document that holds its last token, and the count of that
document's tokens used.
"""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loader.plan import Context, Transform
from loader.records import Block, Chunk, Chunks, ColumnBlock, ListBlock, Position, Trail
from loader.resume.replay import Replay, Replayed, Span, replay_error
from loader.stages.parts.calls import Call

Integers: TypeAlias = NDArray[np.int64]

BOUNDARY_FIELDS = ("segment_ids", "position_ids")
_CHUNK_TOKENS = 1 << 17


class _Documents(NamedTuple):
    """One chunk of the input, without its tokens."""

    ends: Integers  # counted over all tokens, like `first`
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

    def __init__(self, stage: "Pack", replay: Replay) -> None:
        self._stage, self._replay = stage, replay
        self._tokens: list[Integers] = []
        self._documents: list[_Documents] = []
        self._cut = self.end = 0

    def add(self, tokens: Integers, documents: _Documents) -> None:
        if len(tokens):
            self._tokens.append(tokens)
            self._documents.append(documents)
            self.end += len(tokens)

    def rows(self, *, final: bool = False) -> Iterator[Chunk]:
        length, first = self._stage.length, self._cut
        stop = self.end if final else self.end - self.end % length
        if stop > first:
            tokens = np.concatenate(self._tokens, dtype=np.int64)
            ends = np.concatenate([documents.ends for documents in self._documents])
            step = length * max(1, _CHUNK_TOKENS // length)
            for low in range(first, stop, step):
                high = min(low + step, stop)
                starts = ends[np.searchsorted(ends, low) : np.searchsorted(ends, high)] - low
                rows = self._stage.rows(tokens[low - first : high - first], starts)
                trail = _Packed(self._replay.history, self._documents[:], range(low, high, length))
                yield Chunk(ListBlock(rows), trail)
            self._cut, self._tokens = stop, [tokens[stop - first :]]
            self._documents = [each for each in self._documents if each.ends[-1] > stop]
        held = self._documents
        self._replay.forget_before(held[0].first_number if held else self._replay.count)


@dataclass(frozen=True)
class Pack(Transform):
    length: int
    field: str
    pad: int | None

    signed = ("pack", "length", "field")

    def rows(self, tokens: Integers, starts: Integers) -> list[dict[str, Integers]]:
        """Cut up whole rows, or one short row. Documents begin at the offsets `starts`."""
        width = min(self.length, len(tokens))
        begins = np.zeros(len(tokens), dtype=bool)
        begins[starts] = begins[::width] = True
        offsets = np.flatnonzero(begins)
        lengths = np.diff(offsets, append=len(tokens))
        numbers = np.arange(1, len(offsets) + 1)
        segments = numbers - np.searchsorted(offsets, offsets - offsets % width)
        places = np.arange(len(tokens)) - offsets.repeat(lengths)
        columns = [tokens, segments.repeat(lengths), places]
        if self.pad is not None and width < self.length:
            missing, width = (0, self.length - width), self.length
            fills = zip(columns, (self.pad, 0, 0), strict=True)
            columns = [np.pad(column, missing, constant_values=fill) for column, fill in fills]
        names = (self.field, *BOUNDARY_FIELDS)
        rows = zip(*(column.reshape(-1, width) for column in columns), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _document(self, record: Any) -> NDArray[np.integer[Any]]:
        if not isinstance(record, Mapping):
            raise TypeError(f"a {type(record).__name__} record has no named fields")
        if self.field not in record:
            raise KeyError(f"no field {self.field!r}; the record has {', '.join(map(str, record))}")
        tokens = np.asarray(record[self.field])
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            found = f"{type(record[self.field]).__name__} ({tokens.dtype}, shape {tokens.shape})"
            raise TypeError(f"{self.field!r} must be a flat sequence of integers, not {found}")
        if tokens.dtype == np.uint64 and tokens.max(initial=0) >> np.uint64(63):
            raise OverflowError(f"{self.field!r} has a token that does not fit int64")
        return tokens

    def _tokens(self, block: Block, trail: Trail) -> tuple[Any, Any, Exception | None]:
        """Return the tokens and lengths of the documents before any bad one, and its error."""
        if isinstance(block, ColumnBlock) and (found := block.integer_lists(self.field)):
            return *found, None
        documents: list[Any] = []
        failure = None
        for record in block.rows():
            try:
                documents.append(self._document(record))
            except Exception as error:
                Call("pack", self._document).explain(error, trail, len(documents), record)
                failure = error
                break
        tokens = np.concatenate(documents or [[]], dtype=np.int64, casting="unsafe")
        return tokens, list(map(len, documents)), failure

    async def chunks(self, context: Context, start: Position) -> Chunks:
        replay, used = Replay(start), start["used"] if start else 0
        tape = _Tape(self, replay)
        async with self.inputs(context, replay.anchor) as inputs:
            async for chunk in inputs:
                number = replay.add(chunk)
                tokens, lengths, failure = self._tokens(chunk.block, chunk.trail)
                if len(lengths) and used > lengths[0]:
                    raise replay_error()
                first = tape.end - used
                ends = first + np.cumsum(lengths, dtype=np.int64)
                tape.add(tokens[used:], _Documents(ends, first, number))
                used = 0
                for rows in tape.rows():
                    yield rows
                    await asyncio.sleep(0)
                if failure is not None:
                    raise failure
        replay.end()
        for rows in tape.rows(final=True):
            yield rows
