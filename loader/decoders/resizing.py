"""Resizing and mirroring arrays of pixels.

All the resizers lay the same grid over the source, so a mask stays aligned with its image.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from loader.decoders.crops import Box, Size
from loader.util import extras


@cache
def _simd() -> Any:
    """It has no wheel for some processors, and there Pillow gives the same within one level."""
    try:
        import cykooz_resizer
    except ModuleNotFoundError:
        return None
    return cykooz_resizer


@cache
def _bilinear(simd: Any) -> Any:
    return simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))


def bilinear_rgb(pixels: Any, edges: tuple[float, ...], size: Size) -> Any:
    """Stretch a part of 8-bit RGB pixels, with antialiasing. Its edges may cut through pixels."""
    (left, top, right, bottom), (height, width) = edges, size
    x, y = math.floor(left), math.floor(top)
    pixels = pixels[y : math.ceil(bottom), x : math.ceil(right)]
    box = left - x, top - y, right - x, bottom - y
    if not (simd := _simd()):
        pillow = extras.imported("PIL.Image")
        image = pillow.fromarray(pixels).resize((width, height), pillow.Resampling.BILINEAR, box)
        return np.array(image)
    rows, columns, _ = pixels.shape
    source = simd.ImageData(columns, rows, simd.PixelType.U8x3, pixels.tobytes())
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    options = _bilinear(simd)
    if box != (0, 0, columns, rows):
        options = options.copy()
        options.crop_box = simd.CropBox(*box[:2], right - left, bottom - top)
    simd.Resizer().resize(source, target, options)
    # A bytearray makes it writable, and unlike NumPy's copy does not hand over the GIL to do so.
    return np.ndarray((height, width, 3), np.uint8, bytearray(target.get_buffer()))


def bilinear_image(image: Any, box: Box, size: Size) -> Any:
    """Cut a Pillow image first, so that nothing outside the box bleeds into it."""
    part = image if box == (0, 0, *image.size) else image.crop(box)
    return part.resize(size[::-1], extras.imported("PIL.Image").Resampling.BILINEAR)


def bilinear_floats(pixels: Any, box: Box, size: Size) -> Any:
    """Pillow has floats for one channel only, so each is resized by itself."""
    if pixels.ndim == 2:
        return np.array(bilinear_image(extras.imported("PIL.Image").fromarray(pixels), box, size))
    channels = list(pixels.transpose(2, 0, 1))
    if len(channels) == 3:
        return np.dstack([bilinear_floats(channel, box, size) for channel in channels])
    # As with 8 bits, the colour of a transparent pixel must not show in its neighbours.
    alpha = bilinear_floats(channels[3], box, size)[..., None]
    weighted = bilinear_floats(pixels[..., :3] * pixels[..., 3:], box, size)
    return np.dstack([weighted / np.where(alpha > 0, alpha, np.float32(1)), alpha]).clip(0, 1)


def nearest(values: Any, box: Box, size: Size) -> Any:
    """Take the value under the middle of each new pixel."""

    def under(start: int, stop: int, count: int) -> Any:
        return start + np.arange(1, 2 * count, 2) * (stop - start) // (2 * count)

    rows = values.take(under(box.top, box.bottom, size[0]), axis=0)
    return rows.take(under(box.left, box.right, size[1]), axis=1)


def mirrored(pixels: Any) -> Any:
    """NumPy copies one channel at a time four times as fast as it does whole pixels."""
    result = np.empty(pixels.shape, pixels.dtype)
    source, target = np.atleast_3d(pixels, result)
    for channel in range(source.shape[2]):
        target[..., channel] = source[:, ::-1, channel]
    return result
