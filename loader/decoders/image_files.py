"""Opening an image with Pillow, within the limits and with errors that name the cause."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loader.decoders.faults import NotDamage
from loader.decoders.limits import MAX_PIXELS
from loader.util import extras

# Whatever a field is called, its bytes reach only these of Pillow's many decoders.
_SUPPORTED = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "PPM": rb"P[1-6f]\s",
    "AVIF": rb"....ftyp(?:....){0,8}avi[fs]",
}
_OTHERS = {
    "a HEIC image": rb"....ftyp(?:hei[cmsx]|hev[cx]|m[is]f1)",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG 2000 image": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "an OpenEXR image": rb"v/1\x01",
    "an SVG drawing": rb"(?:<\?xml.{,400}?)?<svg",
    "a web page": rb"(?i)\s{,400}<(?:!doctype html|html)",
}
_UNREAD_SAMPLES = {"JPEG": "such as 12-bit ones", "TIFF": "such as doubles or many bands"}
_OPTIONAL = {"WEBP": "WebP", "AVIF": "AVIF"}
_ORIENTATION_TAG = 0x0112
# By EXIF orientation, this is what takes an upright image back to how it was stored.
_BACK = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def _recognised(data: bytes, magics: dict[str, bytes]) -> str | None:
    return next((name for name, magic in magics.items() if re.match(magic, data, re.DOTALL)), None)


def is_image(data: object) -> bool:
    return isinstance(data, bytes) and bool(_recognised(data, _SUPPORTED))


@contextmanager
def opened(data: bytes, max_pixels: int) -> Iterator[Any]:
    """Read only the header. The pixels are decoded when they are first used."""
    pillow: Any = extras.imported("PIL.Image")
    # Pillow's own limit is process-wide, and is raised only for one who asks for more.
    if max_pixels > max(MAX_PIXELS, pillow.MAX_IMAGE_PIXELS or math.inf):
        pillow.MAX_IMAGE_PIXELS = max_pixels
    too_large = f"the image has more than max_pixels ({max_pixels:,})"
    format = _format(data)
    try:
        with pillow.open(io.BytesIO(data), formats=[format]) as image:
            if image.width * image.height > max_pixels:
                raise ValueError(too_large)
            yield image
    except pillow.DecompressionBombError:
        raise ValueError(too_large) from None
    except pillow.UnidentifiedImageError:
        cause = f"its {format} header is damaged"
        if format in _UNREAD_SAMPLES:
            cause += f", or it has samples that Pillow cannot read, {_UNREAD_SAMPLES[format]}"
        raise ValueError(f"not an image that can be read: {cause}") from None
    except OSError as error:
        if str(error).endswith("not available"):  # Pillow was built without that codec.
            raise NotDamage(error) from error
        raise


def _format(data: bytes) -> str:
    if not (format := _recognised(data, _SUPPORTED)):
        if other := _recognised(data, _OTHERS):
            raise ValueError(f"not an image in a supported format: it is {other}")
        cause = f"it starts with {data[:8]!r}" if data else "it is empty"
        raise ValueError(f"not an image: {cause}")
    if format in _OPTIONAL and not _has_codec(format):
        raise NotDamage(f"this Pillow was built without {_OPTIONAL[format]}")
    return format


def _has_codec(format: str) -> bool:
    features = extras.imported("PIL.features")
    return format.lower() in features.modules and features.check(format.lower())


def orientation(image: Any) -> Any:
    return image.getexif().get(_ORIENTATION_TAG, 1)


def loaded(image: Any, upright: bool | None) -> Any:
    """Decode the pixels. With None, Pillow has its way: it turns a TIFF, and nothing else."""
    if upright:
        return extras.imported("PIL.ImageOps").exif_transpose(image)
    if upright is False and image.format == "TIFF" and (back := _BACK.get(orientation(image))):
        return image.transpose(extras.imported("PIL.Image").Transpose[back])
    image.load()
    return image
