"""Images, through Pillow, under webdataset's names for the results."""

import io
import math
import re
from typing import Any

import numpy as np

from loader import extras

EXTENSIONS = ("jpg", "jpeg", "png", "webp", "tif", "tiff", "bmp", "gif", "ppm", "pgm", "pbm")
MAX_PIXELS = 178_956_970  # where Pillow refuses too
# Whatever a field is called, its bytes reach only these of Pillow's many decoders.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")

_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM", re.DOTALL)

_MODES = ("l", "rgb", "rgba")
# By name: the mode, the dtype, and whose type holds the pixels.
SPECS = {
    **{f"{mode}8": (mode, "uint8", "numpy") for mode in _MODES},
    **{mode: (mode, "float32", "numpy") for mode in _MODES},
    **{f"pil{mode}": (mode or "rgb", "uint8", "pil") for mode in ("", *_MODES)},
    **{f"torch{mode}8": (mode, "uint8", "torch") for mode in _MODES},
    **{f"torch{mode}": (mode or "rgb", "float32", "torch") for mode in ("", *_MODES)},
}


def is_image(data: object) -> bool:
    return isinstance(data, bytes) and bool(_MAGIC.match(data))


def is_pillow(value: object) -> bool:
    return type(value).__module__.startswith("PIL.")


class ImageDecoder:
    def __init__(self, spec: str, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        mode, self._dtype, self._holder = SPECS[spec]
        self._mode = mode.upper()

    def __call__(self, data: bytes, *, upright: bool = False) -> Any:
        pillow = extras.imported("PIL.Image")
        # Pillow's own limit is process-wide, and is raised only for one who asks for more.
        if self._max_pixels > max(MAX_PIXELS, pillow.MAX_IMAGE_PIXELS or math.inf):
            pillow.MAX_IMAGE_PIXELS = self._max_pixels  # type: ignore[attr-defined]
        too_large = f"the image has more than max_pixels ({self._max_pixels:,})"
        try:
            with pillow.open(io.BytesIO(data), formats=_FORMATS) as stored:
                if stored.width * stored.height > self._max_pixels:
                    raise ValueError(too_large)
                turned = (
                    extras.imported("PIL.ImageOps").exif_transpose(stored) if upright else stored
                )
                image = turned.convert(self._mode)
        except pillow.DecompressionBombError:
            raise ValueError(too_large) from None
        except pillow.UnidentifiedImageError:
            raise ValueError(f"not an image: it starts with {data[:8]!r}") from None
        if self._holder == "pil":
            return image
        pixels = np.array(image)
        if self._dtype == "float32":
            pixels = pixels.astype(np.float32) / np.float32(255)
        if self._holder == "numpy":
            return pixels
        channels_first = pixels.transpose(2, 0, 1) if pixels.ndim == 3 else pixels
        return extras.imported("torch").from_numpy(np.ascontiguousarray(channels_first))
