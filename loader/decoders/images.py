"""`Image`: what an image field becomes, under webdataset's names for the results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from loader.decoders import colours, crops, image_files, jpeg, resizing
from loader.decoders.crops import Bounds, Box, Size
from loader.decoders.limits import Limits
from loader.decoders.stored_values import Stored
from loader.util import arguments, extras

EXTENSIONS = (
    *("jpg", "jpeg", "png", "webp", "avif", "tif", "tiff"),
    *("bmp", "gif", "ppm", "pgm", "pbm"),
)

_COLOURS = ("l", "rgb", "rgba")
# Each name gives the channels, the dtype, and the library whose type holds the pixels.
SPECS = {
    **{f"{mode}8": (mode, "uint8", "numpy") for mode in _COLOURS},
    **{mode: (mode, "float32", "numpy") for mode in _COLOURS},
    **{f"pil{mode}": (mode or "rgb", "uint8", "pil") for mode in ("", *_COLOURS)},
    **{f"torch{mode}8": (mode, "uint8", "torch") for mode in _COLOURS},
    **{f"torch{mode}": (mode or "rgb", "float32", "torch") for mode in ("", *_COLOURS)},
}
MODES = {**SPECS, "raw": ("as stored", "as stored", "numpy")}


def is_pillow(value: object) -> bool:
    return type(value).__module__.startswith("PIL.")


class Image:
    """How `decode` turns an image into pixels. Give it as `image`, or in `decoders` for one field.

    Args:
        mode: `"l8"`, `"rgb8"` or `"rgba8"` gives a `uint8` array. Without the 8, it is `float32`
            from 0 to 1. With `torch` in front, as in `"torchrgb8"`, it is a tensor with channels
            first. `"pil"`, `"pill"`, `"pilrgb"` and `"pilrgba"` give a Pillow image. `"raw"` gives
            the stored values, such as a mask's classes, and resizes by nearest neighbour.
        size: The result's (height, width), or one number for a square. None keeps each image's own.
        crop: `"center"` takes the largest box of that shape from the middle. `"random"` draws a box
            as torchvision's `RandomResizedCrop` does. None stretches the whole image.
        scale: The least and the most of the image's area in a random box, by default (0.08, 1).
        ratio: The least and the most of a random box's width over its height, by default (3/4,
            4/3).
        flip: If true, half of the records are mirrored left to right.
        upright: Whether to turn an image by its EXIF orientation first. None turns those of Hugging
            Face columns and of folders, but not the fields of a tar.
        seed: Decides the draws, together with the epoch and the record's place in the stream.
            Fields of one record get the same flip if their seeds agree, and the same box if their
            sizes do too.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The mode is unknown, `crop` has no `size`, or `scale` or `ratio` is out of range
            or lacks `crop="random"`.
    """

    def __init__(
        self,
        mode: str = "rgb8",
        *,
        size: int | Sequence[int] | None = None,
        crop: Literal["center", "random"] | None = None,
        scale: Sequence[float] = crops.SCALE,
        ratio: Sequence[float] = crops.RATIO,
        flip: bool = False,
        upright: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.mode = arguments.choice("mode", mode, MODES)
        self.size = None if size is None else arguments.size("size", size)
        self.crop = None if crop is None else arguments.choice("crop", crop, ("center", "random"))
        self.scale, self.ratio = _bounds("scale", scale), _bounds("ratio", ratio)
        self.flip, self.upright = flip, upright
        self.seed = arguments.integer("seed", seed, minimum=None)
        arguments.flag_or_default("upright", upright)
        if not isinstance(flip, bool):
            raise TypeError(f"flip must be True or False, not {flip!r}")
        if self.crop and not self.size:
            raise ValueError(f"crop={crop!r} needs a size")
        if self.scale[1] > 1:
            raise ValueError(f"scale is a share of the image's area, so at most 1, not {scale!r}")
        if self.crop != "random" and (self.scale, self.ratio) != (crops.SCALE, crops.RATIO):
            raise ValueError('scale and ratio need crop="random"')

    def __repr__(self) -> str:
        usual = {**vars(Image()), "mode": self.mode}
        given = [f"{name}={value!r}" for name, value in vars(self).items() if value != usual[name]]
        return f"Image({', '.join([repr(self.mode), *given])})"

    @property
    def is_random(self) -> bool:
        return self.flip or self.crop == "random"

    def decode(self, data: bytes, limits: Limits, bits: int, is_column: bool) -> Any:
        """`bits` are 64 random ones, which the fields of a record share if their seeds agree."""
        upright = True if self.upright is None and is_column else self.upright
        pixels = self._from_jpeg(data, limits.max_pixels, upright, bits)
        if pixels is None:
            with image_files.opened(data, limits.max_pixels) as image:
                pixels = self._from_pillow(image, data, upright, bits)
        return self._held(pixels, self.flip and next(crops.uniforms(bits)) < 0.5)

    def _box(self, shape: Size, bits: int) -> Box:
        if self.crop == "random":
            draws = crops.uniforms(bits)
            next(draws)  # The first decides the flip.
            return crops.drawn(shape, self.scale, self.ratio, draws)
        if self.crop and self.size:
            return crops.centered(shape, self.size[1] / self.size[0])
        return crops.whole(shape)

    def _from_jpeg(self, data: bytes, max_pixels: int, upright: bool | None, bits: int) -> Any:
        """Take the fast way, or return None if it does not serve."""
        if not (self.size and self.mode != "raw" and data.startswith(jpeg.MAGIC)):
            return None
        with suppress(ValueError):  # Pillow is more lenient, and has the last word on damage.
            file = jpeg.Jpeg(data)
            if file.shape[0] * file.shape[1] > max_pixels:
                return None
            if upright and file.may_be_turned:
                with image_files.opened(data, max_pixels) as image:
                    if not self.crop or image_files.orientation(image) != 1:
                        return None
            pixels = file.resized(self._box(file.shape, bits), self.size)
            channels, _, holder = MODES[self.mode]
            if channels == "rgb" and holder != "pil":
                return pixels
            return extras.imported("PIL.Image").fromarray(pixels).convert(channels.upper())
        return None

    def _from_pillow(self, image: Any, data: bytes, upright: bool | None, bits: int) -> Any:
        channels, dtype, _ = MODES[self.mode]
        if self.mode == "raw":
            pixels = Stored(image, data).values(upright)
        else:
            pixels = colours.converted(image, data, channels.upper(), upright, dtype == "float32")
        if not self.size:
            return pixels
        if is_pillow(pixels):
            return resizing.bilinear_image(pixels, self._box(pixels.size[::-1], bits), self.size)
        resize = resizing.nearest if self.mode == "raw" else resizing.bilinear_floats
        return resize(pixels, self._box(pixels.shape[:2], bits), self.size)

    def _held(self, pixels: Any, is_flipped: bool) -> Any:
        _, dtype, holder = MODES[self.mode]
        if holder == "pil":
            return extras.imported("PIL.ImageOps").mirror(pixels) if is_flipped else pixels
        if is_pillow(pixels):
            pixels = np.array(pixels)
        if is_flipped:
            pixels = resizing.mirrored(pixels)
        if dtype == "float32" and pixels.dtype == np.uint8:
            pixels = pixels.astype(np.float32) / np.float32(255)
        if holder == "numpy":
            return pixels
        channels_first = pixels.transpose(2, 0, 1) if pixels.ndim == 3 else pixels
        return extras.imported("torch").from_numpy(np.ascontiguousarray(channels_first))


def _bounds(name: str, pair: Any) -> Bounds:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (least, most), not {pair!r}")
    least, most = (arguments.positive(name, bound) for bound in pair)
    if least > most:
        raise ValueError(f"{name} must be (least, most) in that order, not {pair!r}")
    return least, most
