"""Images, through Pillow, under webdataset's names for the results."""

import io
import re
from typing import Any

import numpy as np

EXTENSIONS = ("jpg", "jpeg", "png", "webp", "tif", "tiff", "bmp", "gif", "ppm", "pgm", "pbm")
# Whatever a field is called, its bytes reach only these of Pillow's many decoders.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")

_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM", re.DOTALL)

_MODES = ("l", "rgb", "rgba")
SPECS = {
    **{f"{mode}8": (mode, "uint8") for mode in _MODES},
    **{mode: (mode, "float32") for mode in _MODES},
    **{f"pil{mode}": (mode, "pil") for mode in _MODES},
    "pil": ("rgb", "pil"),
}


def is_image(data: object) -> bool:
    return isinstance(data, bytes) and bool(_MAGIC.match(data))


class ImageDecoder:
    def __init__(self, spec: str) -> None:
        mode, self._result = SPECS[spec]
        self._mode = mode.upper()

    def __call__(self, data: bytes, *, upright: bool = False) -> Any:
        try:
            from PIL import Image, ImageOps, UnidentifiedImageError
        except ImportError:
            raise ImportError(
                "decoding images needs Pillow, the `images` extra: pip install pillow"
            ) from None
        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as stored:
                image = (ImageOps.exif_transpose(stored) if upright else stored).convert(self._mode)
        except UnidentifiedImageError:
            raise ValueError(f"not an image: it starts with {data[:8]!r}") from None
        if self._result == "pil":
            return image
        pixels = np.array(image)
        return pixels if self._result == "uint8" else pixels.astype(np.float32) / np.float32(255)
