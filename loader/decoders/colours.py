"""Bringing an image of any depth and colour model to grey, RGB or RGBA."""

from typing import Any

import numpy as np

from loader.decoders import image_files
from loader.decoders.faults import NotDamage
from loader.decoders.stored_values import Stored
from loader.util import extras

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow has the same weights.
# A filter that was run over floats may have overshot black or white by this share.
_OVERSHOOT = 0.1


def converted(image: Any, data: bytes, mode: str, upright: bool | None, as_floats: bool) -> Any:
    """Give a Pillow image, or an array from 0 to 1 if `as_floats` and 8 bits would lose detail."""
    stored = Stored(image, data)
    key = image.info.get("transparency") if mode == "RGBA" else None
    # Pillow would clip the first, and compares a transparent colour only at 8 bits.
    is_deep_grey = image.mode.startswith(("I", "F"))
    has_odd_key = key is not None and image.mode in ("L", "RGB") and stored.largest != 255
    has_detail = as_floats and stored.largest > 255 and stored.is_readable and image.mode != "CMYK"
    if not (is_deep_grey or has_odd_key or has_detail):
        return _by_pillow(image_files.loaded(image, upright), mode)
    values = stored.values(upright)
    white = stored.largest if stored.has_white and image.mode != "F" else _white(values)
    levels = np.atleast_3d(values.astype(np.float32) / np.float32(white)).clip(0, 1)
    if stored.is_negative:
        levels = 1 - levels
    if key is not None:
        levels = np.dstack([levels, (np.atleast_3d(values) != key).any(axis=2)])
    levels = _in_mode(levels, mode)
    if as_floats:
        return levels
    return extras.imported("PIL.Image").fromarray(np.rint(levels * 255).astype(np.uint8))


def _by_pillow(image: Any, mode: str) -> Any:
    if mode != "RGBA" and isinstance(image.info.get("transparency"), bytes):
        del image.info["transparency"]  # Or Pillow warns that it drops the palette's alpha.
    if image.mode == "LAB":
        image = image.convert("RGB")
    return image.convert(mode)


def _white(values: Any) -> int:
    """Take the first usual range that holds all the values, since the file names none."""
    low, high, is_float = values.min(), values.max(), values.dtype.kind == "f"
    margin = _OVERSHOOT if is_float else 0
    whites = (1, 255, 65535) if is_float else (255, min(65535, np.iinfo(values.dtype).max))
    for white in whites:
        if -margin * max(high, 1) <= low and high <= (1 + margin) * white:
            return white
    raise NotDamage(
        f"its {values.dtype} values run from {low} to {high}, which is no range of brightness; "
        'loader.Image("raw") gives them as they are'
    )


def _in_mode(levels: Any, mode: str) -> Any:
    """The channels of `levels` are grey or RGB, and then perhaps alpha."""
    is_grey = levels.shape[2] < 3
    colour, alpha = np.split(levels, [1 if is_grey else 3], axis=2)
    if mode == "L":
        return colour[..., 0] if is_grey else (colour * _LUMA).sum(axis=2).clip(0, 1)
    channels = [colour] * 3 if is_grey else [colour]
    if mode == "RGBA":
        channels.append(alpha if alpha.size else np.ones_like(levels[..., :1]))
    return np.dstack(channels)
