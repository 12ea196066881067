"""Checking the arguments of `decode`."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from loader.decoders import Decoder
from loader.decoders.audio import Audio
from loader.decoders.images import MODES, Image
from loader.decoders.limits import Limits
from loader.decoders.video import Video
from loader.util import arguments

T = TypeVar("T", Audio, Video)


def by_kind(image: Any, image_size: Any, audio: Any, video: Any) -> dict[str, Decoder | None]:
    return {
        "Image": _image(image, image_size),
        "Audio": _switched("audio", audio, Audio, "sampling_rate"),
        "Video": _switched("video", video, Video, "num_frames"),
    }


def _image(image: Any, size: Any) -> Image | None:
    if isinstance(image, Image):
        if size is not None:
            raise ValueError("give the size to the Image, and not as image_size")
        return image
    if size is not None:
        if image is None:
            raise ValueError("image_size needs `image`")
        size = arguments.size("image_size", size)
    return None if image is None else Image(arguments.choice("image", image, MODES), size=size)


def _switched(name: str, value: Any, kind: type[T], setting: str) -> T | None:
    if isinstance(value, kind):
        return value
    if value not in (True, False, None):
        example = f"loader.{kind.__name__}({setting}=...)"
        raise TypeError(f"{name} must be True, False or {example}, not {value!r}")
    return kind() if value else None


def own(decoders: Any) -> dict[str, Decoder | None]:
    if not isinstance(decoders, Mapping | None):
        raise TypeError("decoders must be a dict from extensions to functions")
    for name, decoder in (decoders or {}).items():
        if decoder in (Image, Audio, Video):
            raise TypeError(f"decoders[{name!r}] is a class; write loader.{decoder.__name__}()")
        if not isinstance(decoder, Image | Audio | Video | None):
            arguments.function(f"decoders[{name!r}]", decoder)
    return dict(decoders or {})


def limits(max_pixels: Any, max_bytes: Any, *decoders: Decoder | None) -> Limits:
    """Check the limits too against the sizes that the decoders are asked for."""
    max_pixels = arguments.integer("max_pixels", max_pixels)
    for decoder in decoders:
        size = decoder.size if isinstance(decoder, Image | Video) else None
        if isinstance(size, tuple) and math.prod(size) > max_pixels:
            raise ValueError(f"size or image_size has more than max_pixels ({max_pixels:,})")
    return Limits(max_pixels, arguments.integer("max_decoded_bytes", max_bytes))
