"""A part of a JPEG at a wanted size, with as little decoding as libjpeg-turbo's binding allows.

A ValueError from here means only that Pillow should have a try.
"""

import re
from typing import Any

import numpy as np

from loader.decoders import resizing
from loader.decoders.crops import Box, Size
from loader.util import extras

MAGIC = b"\xff\xd8\xff"
_BASELINE, _RESTART_INTERVAL, _SCAN = 0xC0, 0xDD, 0xDA
_ORIENTATION = re.compile(rb"Exif\0|tiff:Orientation")
_UNREAD_ROWS = "extraneous bytes before marker 0xd9"
# Colour is stored at half the resolution, and is interpolated from the row below too.
_SPARE_ROWS = 2


class Jpeg:
    def __init__(self, data: bytes) -> None:
        self._data, self._codec = data, extras.imported("simplejpeg")
        rows, columns, colours, _ = self._codec.decode_jpeg_header(data)
        if colours not in ("YCbCr", "Gray"):
            raise ValueError(f"its colours are {colours}")
        self.shape: Size = rows, columns
        self._segments = _segments(data)

    @property
    def may_be_turned(self) -> bool:
        return bool(_ORIENTATION.search(self._data, 0, self._segments.get(_SCAN, len(self._data))))

    def resized(self, box: Box, size: Size) -> Any:
        """Halve it while the box still covers `size`. Other scales have no SIMD, and are slower."""
        left, top, right, bottom = box
        most = min((bottom - top) // size[0], (right - left) // size[1])
        factor = next((n for n in (8, 4, 2) if n <= most), 1)
        pixels = self._top(bottom + _SPARE_ROWS * factor, factor)
        return resizing.bilinear_rgb(pixels, tuple(edge / factor for edge in box), size)

    def _top(self, rows: int, factor: int) -> Any:
        """Decode at least these rows. The decoder stops after them if the header has no more."""
        data, segments = self._data, self._segments
        rows = max(rows, 8)  # With fewer, two scales could give the same size.
        can_stop = {_BASELINE, _SCAN} <= segments.keys() and _RESTART_INTERVAL not in segments
        if can_stop and rows < self.shape[0]:
            at, view = segments[_BASELINE] + 5, memoryview(data)
            shortened = b"".join((view[:at], rows.to_bytes(2), view[at + 2 :]))
            pixels = self._room(rows, factor)
            try:
                return self._decoded(shortened, pixels)
            except ValueError as error:
                # It reports its first complaint, and this one comes only after the last row.
                if _UNREAD_ROWS in str(error):
                    return pixels
        return self._decoded(data, self._room(self.shape[0], factor))

    def _room(self, rows: int, factor: int) -> Any:
        return np.empty((-(-rows // factor), -(-self.shape[1] // factor), 3), np.uint8)

    def _decoded(self, data: bytes, room: Any) -> Any:
        height, width, _ = room.shape
        return self._codec.decode_jpeg(data, min_height=height, min_width=width, buffer=room)


def _segments(data: bytes) -> dict[int, int]:
    """Give the offset of each marker up to the first scan, or up to anything unusual."""
    offsets: dict[int, int] = {}
    at = 2
    while _SCAN not in offsets and at + 4 <= len(data) and data[at] == 0xFF != data[at + 1]:
        offsets[data[at + 1]] = at
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return offsets
