"""The fields that `pack` packs: checking them, laying them end to end, and making rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loader.records import Block, Chunk, ColumnBlock, Indices
from loader.records.padding import array_of, check_fits, filled
from loader.stages.parts.calls import Call
from loader.stages.parts.measuring import field_of, results_of

BOUNDARY_FIELDS = ("segment_ids", "position_ids")
_INT64 = np.dtype(np.int64)


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that a field has in the rows."""
    return _INT64 if dtype.kind in "iu" else dtype


def _gaps(offsets: Indices, end: int) -> Indices:
    """This is several times as quick as `np.diff` with `append`, on short arrays."""
    gaps: Indices = np.concatenate([offsets[1:], [end]]) - offsets
    return gaps


@dataclass(frozen=True)
class RowFormat:
    length: int
    fields: tuple[str, ...]
    pads: tuple[float, ...] | None

    def rows(
        self, columns: list[NDArray[Any]], segments: Indices, rows: Indices
    ) -> list[dict[str, NDArray[Any]]]:
        """Cut up the columns. `segments` and `rows` are the offsets at which those begin."""
        total = len(columns[0])
        lengths, firsts = _gaps(segments, total), segments.searchsorted(rows)
        earlier = firsts.repeat(_gaps(firsts, len(segments)))
        numbers = np.arange(1, len(segments) + 1) - earlier
        columns = [*columns, numbers.repeat(lengths), np.arange(total) - segments.repeat(lengths)]
        cut: list[Any]
        if total == len(rows) * self.length:
            cut = [column.reshape(-1, self.length) for column in columns]
        elif self.pads is None:
            cut = [np.split(column, rows[1:]) for column in columns]
        else:
            widths = _gaps(rows, total)
            pairs = zip(columns, (*self.pads, 0, 0), strict=True)
            cut = [filled(column, widths, self.length, pad) for column, pad in pairs]
        names = (*self.fields, *BOUNDARY_FIELDS)
        return [dict(zip(names, row, strict=True)) for row in zip(*cut, strict=True)]


class Documents(NamedTuple):
    """The documents of a chunk before any bad one, and its error."""

    columns: list[NDArray[Any]]  # for each field, the values end to end, perhaps not yet widened
    lengths: Indices
    failure: Exception | None = None


class DocumentReader:
    """A field keeps one dtype throughout, or a row's would depend on where chunks were cut."""

    def __init__(self, format: RowFormat) -> None:
        self._fields, self._pads = format.fields, format.pads
        self._dtypes: dict[str, np.dtype[Any]] = {}

    async def read(self, chunk: Chunk) -> Documents:
        if found := self._from_columns(chunk.block):
            return found
        documents, failure = await results_of(Call("pack", self._document), chunk, self._fields)
        columns = [
            np.concatenate(
                [document[number] for document in documents] or [[]],
                dtype=self._dtypes.get(name, _INT64),
                casting="unsafe",  # The values were checked, and an empty list counts as floats.
            )
            for number, name in enumerate(self._fields)
        ]
        return Documents(columns, np.array([len(each[0]) for each in documents], int), failure)

    def _from_columns(self, block: Block) -> Documents | None:
        """Take the usual case in bulk. The code for one record raises the errors."""
        if not isinstance(block, ColumnBlock):
            return None
        found = list(filter(None, map(block.integer_lists, self._fields)))
        if len(found) < len(self._fields):
            return None
        lengths = found[0][1].astype(np.int64)
        if not all(np.array_equal(lengths, other) for _, other in found[1:]):
            return None
        try:
            for name in self._fields if lengths.any() else ():
                self._settle(name, _INT64)
        except (TypeError, ValueError):
            return None
        return Documents([values for values, _ in found], lengths)

    def _document(self, record: Any) -> list[NDArray[Any]]:
        arrays = [self._array(name, field_of(record, name)) for name in self._fields]
        if len(arrays) > 1 and len(set(map(len, arrays))) > 1:
            lengths = dict(zip(self._fields, map(len, arrays), strict=True))
            raise ValueError(f"the fields to pack differ in length: {lengths}")
        return arrays

    def _array(self, name: str, value: Any) -> NDArray[Any]:
        array = array_of(value)
        dtype = array.dtype
        kinds, wanted = ("iu", "integers") if len(self._fields) == 1 else ("iubf", "numbers")
        if array.ndim != 1 or (array.size and dtype.kind not in kinds):
            found = f"{type(value).__name__} ({dtype}, shape {array.shape})"
            raise TypeError(f"{name!r} must be a flat sequence of {wanted}, not {found}")
        if array.size and dtype is not self._dtypes.get(name):
            if dtype == np.uint64 and array.max() >> np.uint64(63):
                raise OverflowError(f"{name!r} has a token that does not fit int64")
            self._settle(name, widened(dtype))
        return array

    def _settle(self, name: str, dtype: np.dtype[Any]) -> None:
        if name not in self._dtypes and self._pads:
            check_fits(self._pads[self._fields.index(name)], dtype, repr(name))
        if (earlier := self._dtypes.setdefault(name, dtype)) != dtype:
            raise TypeError(
                f"{name!r} holds {dtype} here, but {earlier} in the documents before; "
                "convert them to one type first"
            )
