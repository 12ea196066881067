"""Which documents share a row: the longest first, each in the fullest row that has room for it.

States depend on this rule, and on the order of the rows.
"""

import asyncio
from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np

from loader.records import CHUNK_RECORDS, Indices


class Fit(NamedTuple):
    """The segments, row by row. Each is a document, or a part of one that is longer than a row."""

    documents: Indices
    starts: Indices  # in the documents laid end to end
    lengths: Indices
    rows: Indices  # each row's first segment, and then the count of all


async def fit(lengths: Indices, width: int) -> Fit:
    counts = -(-lengths // width)
    documents = np.arange(len(lengths)).repeat(counts)
    offsets = width * (np.arange(len(documents)) - (counts.cumsum() - counts)[documents])
    sizes = np.minimum(lengths[documents] - offsets, width)
    longest = await _longest_in_row(sizes, width)
    # A row stands where its longest segment stood, so that the order has no trend in length.
    # It moves back as far as it must for a cut document's parts to come in their order.
    places, later_parts = np.arange(len(sizes)), np.flatnonzero(offsets)
    np.maximum.at(places, longest[later_parts], later_parts)
    order = np.argsort(places[longest], kind="stable")
    rows = np.flatnonzero(np.diff(longest[order], prepend=-1, append=-1))
    return Fit(documents[order], (sizes.cumsum() - sizes)[order], sizes[order], rows)


async def _longest_in_row(sizes: Indices, width: int) -> Indices:
    """Give each segment a row, which is named by the segment that opened it."""
    order, rows = np.argsort(-sizes, kind="stable"), np.empty(len(sizes), np.int64)
    rooms: list[tuple[int, int]] = []  # the room left in a row, and the row; ascending
    for start in range(0, len(order), CHUNK_RECORDS):
        some = order[start : start + CHUNK_RECORDS]
        for segment, size in zip(some.tolist(), sizes[some].tolist(), strict=True):
            at = bisect_left(rooms, (size, 0))
            room, row = rooms.pop(at) if at < len(rooms) else (width, segment)
            rows[segment] = row
            if room > size:
                insort(rooms, (room - size, row))
        await asyncio.sleep(0)
    return rows
