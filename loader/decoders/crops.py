"""Which part of an image to keep. It depends only on the image's size and the random bits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

# These are the defaults of torchvision's RandomResizedCrop, and its count of tries.
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
_TRIES = 10
_LOW_64 = 2**64 - 1

Size = tuple[int, int]  # The height comes first.
Bounds = tuple[float, float]


class Box(NamedTuple):
    """The edges in pixels, in Pillow's order. The right and bottom ones lie outside."""

    left: int
    top: int
    right: int
    bottom: int


def uniforms(state: int) -> Iterator[float]:
    """Draw from [0, 1) by SplitMix64. So few draws are faster in plain Python than in NumPy."""
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) & _LOW_64
        bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & _LOW_64
        bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & _LOW_64
        yield ((bits ^ bits >> 31) >> 11) / 2**53


def whole(shape: Size) -> Box:
    return Box(0, 0, shape[1], shape[0])


def centered(shape: Size, ratio: float) -> Box:
    """Give the largest box in the middle whose width is `ratio` times its height."""
    rows, columns = shape
    width = max(1, round(min(columns, rows * ratio)))
    height = max(1, round(min(rows, columns / ratio)))
    left, top = (columns - width) // 2, (rows - height) // 2
    return Box(left, top, left + width, top + height)


def drawn(shape: Size, scale: Bounds, ratio: Bounds, draws: Iterator[float]) -> Box:
    """Draw an area uniformly and a ratio log-uniformly, until such a box fits."""
    rows, columns = shape
    for _ in range(_TRIES):
        area = rows * columns * (scale[0] + (scale[1] - scale[0]) * next(draws))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** next(draws)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= columns and 0 < height <= rows:
            left = int(next(draws) * (columns - width + 1))
            top = int(next(draws) * (rows - height + 1))
            return Box(left, top, left + width, top + height)
    return centered(shape, min(max(columns / rows, ratio[0]), ratio[1]))
