"""Reading the same features from a batch of Examples at once, straight from the wire.

Every step moves a NumPy array of offsets, one for each record. Only the usual spelling is
followed, and every byte is accounted for. Anything else is left to protobuf.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from loader.records import Indices

# A tag is a field's number, shifted, with the wire type of all that has a length.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_BYTES, _FLOATS, _INTEGERS = _FIRST, _SECOND, _THIRD
_LONGEST_LENGTH, _LONGEST_INTEGER, _LONGEST_NAME = 5, 10, 256  # in bytes


class Column(NamedTuple):
    values: Any  # of all records, end to end: an array of numbers, or a list of bytes
    counts: Indices

    def split(self, edges: Indices) -> list["Column"]:
        """Return the records between each edge and the next."""
        places = np.append(0, self.counts.cumsum())[edges].tolist()
        spans = zip(pairwise(places), pairwise(edges.tolist()), strict=True)
        return [Column(self.values[slice(*own)], self.counts[slice(*rows)]) for own, rows in spans]


def _refuse(condition: Any) -> None:
    if np.count_nonzero(condition):  # several times as fast as `any` on short arrays
        raise ValueError("not the usual spelling of an Example")


def _gaps(totals: Indices) -> Indices:
    """Undo `cumsum`."""
    gaps = totals.copy()
    gaps[1:] -= totals[:-1]
    return gaps


class _Wire:
    def __init__(self, records: list[bytes]) -> None:
        self.data = b"".join([*records, bytes(_LONGEST_NAME)])
        self.raw = np.frombuffer(self.data, np.uint8)
        lengths = np.fromiter(map(len, records), np.int64, len(records))
        self.stops = lengths.cumsum()
        self.starts = self.stops - lengths

    def _bytes_at(self, offsets: Indices) -> Indices:
        return self.raw.take(offsets).astype(np.int64)

    def field(self, at: Indices, tag: Any) -> tuple[Indices, Indices]:
        """Return where the content of the field at `at` starts, and where it claims to stop."""
        _refuse(self.raw.take(at) != tag)
        length = byte = self._bytes_at(at + 1)
        start, shift = at + 2, 7
        while np.count_nonzero(goes_on := byte >> 7):
            _refuse(shift == 7 * _LONGEST_LENGTH)
            byte = self._bytes_at(start) * goes_on
            length = length + (byte - goes_on << shift)  # less the bit that said to go on
            start, shift = start + goes_on, shift + 7
        return start, start + length

    def sole_field(self, at: Indices, tag: Any, limit: Indices) -> Indices:
        start, stop = self.field(at, tag)
        _refuse(stop != limit)
        return start

    def names(self, starts: Indices, stops: Indices) -> Any:
        lengths = stops - starts
        _refuse(not 0 < (width := int(lengths.max())) <= _LONGEST_NAME)
        ahead = np.ndarray(len(self.data) - width + 1, f"S{width}", self.data, strides=1)
        masks = np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0)
        letters = ahead[starts][..., None].view(np.uint8) * masks
        _refuse(np.count_nonzero(letters) != lengths.sum())
        return letters.view(f"S{width}")[..., 0]

    def column(self, kind: int, starts: Indices, stops: Indices) -> Column:
        if kind == _INTEGERS:
            return self._integers(starts, stops)
        data, spans = self.data, zip(starts.tolist(), stops.tolist(), strict=True)
        parts = [data[start:stop] for start, stop in spans]
        if kind == _BYTES:
            return Column(parts, np.ones(len(parts), np.int64))
        counts, rest = np.divmod(stops - starts, 4)
        _refuse(kind != _FLOATS or rest)
        return Column(np.frombuffer(b"".join(parts), "<f4").astype(np.float32), counts)

    def _integers(self, starts: Indices, stops: Indices) -> Column:
        """Decode varints: each has seven bits to a byte, and the eighth set in all but its last."""
        lengths = stops - starts
        _refuse(self.raw.take(stops - 1) >> 7)
        _refuse(lengths == 0)
        totals = lengths.cumsum()
        places = np.arange(totals[-1])
        packed = self._bytes_at((stops - totals).repeat(lengths) + places)
        ends = (packed < 0x80).nonzero()[0] + 1
        _refuse((sizes := _gaps(ends)) > _LONGEST_INTEGER)
        firsts = ends - sizes
        values = np.add.reduceat((packed & 0x7F) << 7 * (places - firsts.repeat(sizes)), firsts)
        return Column(values, _gaps(firsts.searchsorted(totals)))


def columns_of(records: list[bytes]) -> dict[str, Column]:
    """Return the columns, sorted by name. The records may have their features in any order."""
    _refuse(not records)
    wire = _Wire(records)
    at = wire.sole_field(wire.starts, _FIRST, wire.stops)
    starts_each: list[Indices] = []
    stops_each: list[Indices] = []
    while not starts_each or np.count_nonzero(at != wire.stops):
        start, at = wire.field(at, _FIRST)
        _refuse(at > wire.stops)
        starts_each.append(start)
        stops_each.append(at)
    starts, stops = np.array(starts_each), np.array(stops_each)  # by feature and record
    name_starts, name_stops = wire.field(starts, _FIRST)
    _refuse(name_stops > stops)
    features = wire.sole_field(name_stops, _SECOND, stops)
    kinds = wire.raw.take(features)
    starts = wire.sole_field(wire.sole_field(features, kinds, stops), _FIRST, stops)
    names = wire.names(name_starts, name_stops)
    is_one_order = not np.count_nonzero(names != names[:, :1])
    by_name = names[:, 0].argsort() if is_one_order else (names.argsort(0), np.arange(len(records)))
    names, kinds, starts, stops = (each[by_name] for each in (names, kinds, starts, stops))
    _refuse(not is_one_order and names != names[:, :1])
    _refuse(kinds != kinds[:, :1])
    _refuse(names[1:, 0] == names[:-1, 0])
    return {
        name.decode(): wire.column(kind, starts[row], stops[row])
        for row, (name, kind) in enumerate(zip(names[:, 0], kinds[:, 0].tolist(), strict=True))
    }
