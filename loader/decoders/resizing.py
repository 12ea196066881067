"""A JPEG at a wanted size, in the fastest way."""

from functools import cache
from typing import Any

import numpy as np

from loader.util import extras


def reduced_jpeg(data: bytes, shape: tuple[int, int], size: tuple[int, int]) -> Any:
    """Halve it while it still covers `size`. Other scales have no SIMD code, and are slower."""
    (rows, columns), (height, width) = shape, size
    factor = next((n for n in (8, 4, 2) if rows >= n * height and columns >= n * width), 1)
    least = {"min_height": -(-rows // factor), "min_width": -(-columns // factor)}
    return extras.imported("simplejpeg").decode_jpeg(data, **least)


@cache
def _simd() -> Any:
    """It has no wheel for some processors, and there Pillow gives the same within one level."""
    try:
        import cykooz_resizer
    except ModuleNotFoundError:
        return None
    return cykooz_resizer


def resized(pixels: Any, size: tuple[int, int]) -> Any:
    """Stretch RGB pixels with an antialiased bilinear filter."""
    height, width = size
    if not (simd := _simd()):
        pillow = extras.imported("PIL.Image")
        return np.array(
            pillow.fromarray(pixels).resize((width, height), pillow.Resampling.BILINEAR)
        )
    source = simd.ImageData(*pixels.shape[1::-1], simd.PixelType.U8x3, pixels.tobytes())
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))
    simd.Resizer().resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3).copy()
