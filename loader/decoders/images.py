"""Images, through Pillow, under webdataset's names for the results."""

import io
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from loader.decoders.faults import NotDamage
from loader.decoders.limits import MAX_PIXELS, Limits
from loader.decoders.resizing import reduced_jpeg, resized
from loader.util import arguments, extras

EXTENSIONS = ("jpg", "jpeg", "png", "webp", "tif", "tiff", "bmp", "gif", "ppm", "pgm", "pbm")
# Whatever a field is called, its bytes reach only these of Pillow's many decoders.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")

_JPEG = b"\xff\xd8\xff"
_ORIENTATION = re.compile(rb"Exif\0|tiff:Orientation")
_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM", re.DOTALL)

_MODES = ("l", "rgb", "rgba")
# Each name gives the mode, the dtype, and the library whose type holds the pixels.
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


class Image:
    def __init__(self, mode: str = "rgb8", *, size: Any = None, seed: int = 0) -> None:
        self.size: tuple[int, int] | None = None
        if size is not None:
            sides = size if isinstance(size, list | tuple) else (size, size)
            if len(sides) != 2:
                raise ValueError("size is one integer or (height, width)")
            self.size = arguments.integer("size", sides[0]), arguments.integer("size", sides[1])
        mode, self._dtype, self._holder = SPECS[arguments.choice("mode", mode, SPECS)]
        self._mode, self.seed, self.is_random = mode.upper(), seed, False

    def decode(self, data: bytes, limits: Limits, bits: int, is_column: bool) -> Any:
        """`bits` are 64 random ones, which the fields of a record share if their seeds agree."""
        pillow = extras.imported("PIL.Image")
        if (pixels := self._resized_jpeg(data, is_column, limits.max_pixels)) is None:
            image = self._whole(pillow, data, is_column, limits.max_pixels)
            if self.size:
                image = image.resize(self.size[::-1], pillow.Resampling.BILINEAR)
        elif self._mode == "RGB" and self._holder != "pil":
            return self._held(pixels)
        else:
            image = pillow.fromarray(pixels).convert(self._mode)
        return image if self._holder == "pil" else self._held(np.array(image))

    def _resized_jpeg(self, data: bytes, upright: bool, max_pixels: int) -> Any:
        if not (self.size and data.startswith(_JPEG)) or (upright and _ORIENTATION.search(data)):
            return None
        with suppress(ValueError):  # Pillow is more lenient, and has the last word on damage.
            rows, columns, colours, _ = extras.imported("simplejpeg").decode_jpeg_header(data)
            if rows * columns <= max_pixels and colours in ("YCbCr", "Gray"):
                return resized(reduced_jpeg(data, (rows, columns), self.size), self.size)
        return None

    def _whole(self, pillow: Any, data: bytes, upright: bool, max_pixels: int) -> Any:
        # Pillow's own limit is process-wide, and is raised only for one who asks for more.
        if max_pixels > max(MAX_PIXELS, pillow.MAX_IMAGE_PIXELS or math.inf):
            pillow.MAX_IMAGE_PIXELS = max_pixels
        too_large = f"the image has more than max_pixels ({max_pixels:,})"
        try:
            with pillow.open(io.BytesIO(data), formats=_FORMATS) as stored:
                if stored.width * stored.height > max_pixels:
                    raise ValueError(too_large)
                turned = (
                    extras.imported("PIL.ImageOps").exif_transpose(stored) if upright else stored
                )
                return turned.convert(self._mode)
        except pillow.DecompressionBombError:
            raise ValueError(too_large) from None
        except pillow.UnidentifiedImageError:
            if data[8:12] == b"WEBP" and not extras.imported("PIL.features").check("webp"):
                raise NotDamage("this Pillow was built without WebP") from None
            raise ValueError(f"not an image: it starts with {data[:8]!r}") from None
        except OSError as error:
            if str(error).endswith("not available"):  # Pillow was built without that codec.
                raise NotDamage(error) from error
            raise

    def _held(self, pixels: Any) -> Any:
        if self._dtype == "float32":
            pixels = pixels.astype(np.float32) / np.float32(255)
        if self._holder == "numpy":
            return pixels
        channels_first = pixels.transpose(2, 0, 1) if pixels.ndim == 3 else pixels
        return extras.imported("torch").from_numpy(np.ascontiguousarray(channels_first))
