"""The numbers that an image file holds, where Pillow would stretch, invert or shorten them."""

import re
import sys
from typing import Any

import numpy as np

from loader.decoders import image_files
from loader.decoders.faults import NotDamage

_BITS_TAG, _PHOTOMETRIC_TAG, _PLANAR_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 284, 339
_WHITE_IS_ZERO, _IN_PLANES, _UNSIGNED, _SIGNED = 0, 2, 1, 2
# Of a 16-bit colour Pillow keeps the high byte. Told the other byte order, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB|RGBA|RGBX|CMYK);16([BLN])")
# libtiff has already put these in the machine's byte order, and Pillow would swap them again.
_SWAPPED_TWICE = ("I;16BS", "I;32BS", "F;32BF")


class Stored:
    """Reads the header of an image that is open, and whose pixels are not yet decoded."""

    def __init__(self, image: Any, data: bytes) -> None:
        self._image, self._data = image, data
        self._packing = _packing(image.tile[0]) if image.tile else ""
        tags = image.tag_v2 if image.format == "TIFF" else {}
        self._sample_format = tags.get(_SAMPLE_FORMAT_TAG, (_UNSIGNED,))[0]
        self._is_in_planes = tags.get(_PLANAR_TAG) == _IN_PLANES and len(image.getbands()) > 1
        self.is_negative = tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO and image.mode != "1"
        self.largest = self._largest()
        if self._is_in_planes and self.largest > 255 and image.tile[0].codec_name == "raw":
            raise NotDamage("Pillow misreads an uncompressed TIFF with 16-bit colours in planes")

    def _largest(self) -> int:
        """Give the largest value that the header allows."""
        image = self._image
        if image.format == "TIFF":
            return int(2 ** image.tag_v2.get(_BITS_TAG, (1,))[0] - 1)
        if image.format == "PPM" and image.tile[0].codec_name != "raw" and image.mode != "1":
            return int(image.tile[0].args[-1])
        if image.format in ("PNG", "PPM") and (bits := re.search(r";(\d+)", self._packing)):
            return int(2 ** int(bits[1]) - 1)
        if image.format == "AVIF" and (config := re.search(rb"av1C\x81.(.)", self._data, re.S)):
            return {0x40: 1023, 0x60: 4095}.get(config[1][0] & 0x60, 255)
        return 255

    @property
    def has_white(self) -> bool:
        """Tell whether `largest` stands for white. Signed, 32-bit and float samples have none."""
        return self._sample_format == _UNSIGNED and self.largest <= 65535

    @property
    def is_readable(self) -> bool:
        """Pillow divides a premultiplied alpha out, and loses one that has a plane to itself."""
        mode = self._image.mode
        if self._packing.startswith("RGBa") or (self._is_in_planes and mode in ("LA", "PA")):
            return False
        if self.largest <= 255 or mode.startswith(("I", "F")):
            return True
        if self._image.format == "PPM":
            return bool(self._image.tile[0].codec_name == "ppm")
        is_colour = self._packing == "LA;16B" or _SIXTEEN_BIT_COLOUR.fullmatch(self._packing)
        return bool(is_colour) and not self._is_in_planes

    def values(self, upright: bool | None) -> Any:
        image = self._image
        if not self.is_readable:
            kind = f"{self.largest.bit_length()}-bit {image.mode} {image.format}"
            raise NotDamage(f"Pillow cannot give the stored values of this {kind} image")
        if image.format == "PPM" and image.tile[0].codec_name == "ppm":
            return self._binary_netpbm()
        if self._packing in _SWAPPED_TWICE and image.tile[0].codec_name == "libtiff":
            image.tile = [_repacked(image.tile[0], self._packing.replace("B", "N"))]
        values = np.array(image_files.loaded(image, upright))
        if image.mode == "1":
            return (values.view(np.uint8) > 0).view(np.uint8)
        if image.mode in ("P", "PA", "F"):
            return values
        if values.dtype == np.uint8 and self.largest > 255:
            return self._with_low_bytes(values, upright)
        if self.is_negative and image.mode == "L":
            values = 255 - values
        stretched = 255 if image.mode != "I" else 65535
        if self.largest < stretched and not image.mode.startswith("I;16"):
            values = np.rint(values * (self.largest / stretched))
        kind = "i" if self._sample_format == _SIGNED else "u"
        return values.astype(f"{kind}{-(-self.largest.bit_length() // 8)}", copy=False)

    def _binary_netpbm(self) -> Any:
        """Its samples lie in rows after the header, and Pillow would loop over them in Python."""
        image, dtype = self._image, np.dtype(">u2" if self.largest > 255 else "u1")
        shape = image.height, image.width, *([3] if image.mode == "RGB" else [])
        count, start = int(np.prod(shape)), image.tile[0].offset
        if len(self._data) - start < count * dtype.itemsize:
            raise ValueError("the image file is truncated")
        values = np.frombuffer(self._data, dtype, count, start)
        return values.reshape(shape).astype(dtype.newbyteorder("="))

    def _with_low_bytes(self, high: Any, upright: bool | None) -> Any:
        is_grey = self._packing == "LA;16B"  # It opens as RGBA, and so has room for all 4 bytes.
        packing = "RGBA" if is_grey else self._packing[:-1] + _OTHER_ORDER[self._packing[-1]]
        with image_files.opened(self._data, high.size) as again:
            again.tile = [_repacked(tile, packing) for tile in again.tile]
            low = np.array(image_files.loaded(again, upright))
        return low.view(">u2").astype(np.uint16) if is_grey else high.astype(np.uint16) << 8 | low


def _packing(tile: Any) -> str:
    """Give what Pillow calls the raw mode: how the samples lie in the file."""
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _repacked(tile: Any, packing: str) -> Any:
    return tile._replace(
        args=(packing, *tile.args[1:]) if isinstance(tile.args, tuple) else packing
    )
