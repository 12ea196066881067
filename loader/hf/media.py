"""The features that stand for files: images, sounds and videos."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loader.decoders import image_files, samples
from loader.decoders.audio import MAX_RESAMPLING
from loader.decoders.limits import MAX_DECODED_BYTES, MAX_PIXELS, Limits
from loader.decoders.packed import check_size
from loader.hf.refusals import check_unset, unsupported
from loader.util import extras


class Media:
    """A file, which is stored as `{"bytes", "path"}`."""

    decode: bool

    def converted(self, value: Any) -> Any:
        """Return a path, some bytes or a stored file in the form that this feature describes."""
        if isinstance(value, str | os.PathLike):
            value = {"bytes": None, "path": os.fspath(value)}
        elif isinstance(value, bytes | bytearray):
            value = {"bytes": value, "path": None}
        file = {"bytes": value.get("bytes"), "path": value.get("path")}
        return self.decode_example(file) if self.decode else file

    def decode_example(self, value: Mapping[str, Any]) -> Any:
        raise unsupported(
            f"decoding a {type(self).__name__} column",
            "call decode(False) for the files' bytes, and then .stream.decode() for video frames",
        )


def _content(file: Mapping[str, Any]) -> bytes:
    if file["bytes"] is not None:
        return bytes(file["bytes"])
    if "://" in file["path"]:
        raise unsupported("media that are named by URL", "download them with .stream.fetch()")
    return Path(file["path"]).read_bytes()


@dataclass
class Image(Media):
    """A column of PIL images, turned upright.

    `mode`, such as "RGB", converts them; by default each keeps its own. With `decode=False`, a
    value is `{"bytes", "path"}`. `id` is a label that nothing reads.
    """

    mode: str | None = None
    decode: bool = True
    id: str | None = field(default=None, repr=False)

    def converted(self, value: Any) -> Any:
        if isinstance(value, list | np.ndarray):
            pixels = np.asarray(value)
            pixels = pixels.astype(np.uint8) if pixels.ndim == 3 else pixels
            value = extras.imported("PIL.Image").fromarray(pixels)
        if not hasattr(value, "getbands"):
            return super().converted(value)
        if self.decode:
            return self._in_mode(value)
        is_for_png = value.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        value.save(file := io.BytesIO(), "PNG" if is_for_png else "TIFF")
        return super().converted(file.getvalue())

    def decode_example(self, value: Mapping[str, Any]) -> Any:
        """Return the image in `value`, which is `{"bytes", "path"}`."""
        image = extras.imported("PIL.Image").open(io.BytesIO(_content(value)))
        is_turned = image_files.orientation(image) != 1
        return self._in_mode(image_files.loaded(image, upright=is_turned or None))

    def _in_mode(self, image: Any) -> Any:
        return image if self.mode in (None, image.mode) else image.convert(self.mode)


@dataclass
class Audio(Media):
    """A column of sounds, each of which serves `["array"]` and `["sampling_rate"]`.

    `sampling_rate` resamples them, and `num_channels`, which is 1 or 2, mixes them; by default
    each keeps its own. With `decode=False`, a value is `{"bytes", "path"}`. `id` is a label that
    nothing reads. A `stream_index`, or more channels, is a NotImplementedError.
    """

    sampling_rate: int | None = None
    decode: bool = True
    num_channels: int | None = None
    stream_index: int | None = None
    id: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_unset("a file's first stream is the one read", stream_index=self.stream_index)
        if self.num_channels not in (None, 1, 2):
            raise unsupported(f"num_channels={self.num_channels}", "choose 1, 2 or None")

    def converted(self, value: Any) -> Any:
        if isinstance(value, Sound):
            value = value.file
        elif isinstance(value, Mapping) and "array" in value:
            sound, rate = np.asarray(value["array"], np.float32).T, value["sampling_rate"]
            write = extras.imported("soundfile").write
            write(file := io.BytesIO(), sound, rate, format="WAV", subtype="FLOAT")
            value = file.getvalue()
        return super().converted(value)

    def decode_example(self, value: Mapping[str, Any]) -> "Sound":
        """Return the sound in `value`, which is `{"bytes", "path"}`."""
        return Sound(value, self)


@dataclass
class Video(Media):
    """A column of videos. With `decode=False`, a value is `{"bytes", "path"}`.

    By default, reading one is a NotImplementedError.
    """

    decode: bool = True


@dataclass
class Document(Media):
    """A column of any other kind of file that `datasets` decodes, such as PDFs."""

    decode: bool = True


class Samples(NamedTuple):
    data: Any
    sample_rate: int
    duration_seconds: float
    pts_seconds: float = 0.0


class Sound:
    """The value of an `Audio` column. It is decoded when it is first asked for its samples."""

    def __init__(self, file: Mapping[str, Any], feature: Audio) -> None:
        self.file, self._feature = file, feature

    @cached_property
    def _decoded(self) -> tuple[Any, int]:
        sound, rate = samples.read(_content(self.file), Limits(MAX_PIXELS, MAX_DECODED_BYTES))
        new_rate = self._feature.sampling_rate or rate
        channels = self._feature.num_channels or sound.shape[1]
        if (new_rate, channels) != (rate, sound.shape[1]):
            sound = _resampled(sound, rate, new_rate, channels)
        return np.ascontiguousarray(sound.T), new_rate

    def __getitem__(self, key: str) -> Any:
        """Return the "array", which is the mean of the channels, or the "sampling_rate"."""
        channels, rate = self._decoded
        if key not in ("array", "sampling_rate"):
            raise KeyError(key)
        return channels.mean(axis=0) if key == "array" else rate

    def get_all_samples(self) -> Samples:
        """Return the `sample_rate`, and in `data` a torch tensor of (channels, samples)."""
        channels, rate = self._decoded
        return Samples(extras.imported("torch").tensor(channels), rate, channels.shape[1] / rate)

    def __getattr__(self, name: str) -> Any:
        if name in ("metadata", "get_samples_played_in_range"):
            raise unsupported(f"a sound's {name}", "call get_all_samples()")
        raise AttributeError(name)


def _resampled(sound: Any, rate: int, new_rate: int, channels: int) -> Any:
    """Use FFmpeg as `datasets` does, since `loader.Audio` has another filter and other gains."""
    check_size(4 * channels * len(sound) * new_rate // rate, MAX_DECODED_BYTES)
    if max(rate, new_rate) > MAX_RESAMPLING * min(rate, new_rate):
        raise ValueError(f"a sound of {rate:,} Hz is too far from {new_rate:,} Hz to resample")
    av, frames = extras.imported("av"), []
    if len(sound):
        frame = av.AudioFrame.from_ndarray(sound.reshape(1, -1), "flt", f"{sound.shape[1]}c")
        frame.sample_rate = rate
        resampler = av.AudioResampler("flt", f"{channels}c", new_rate)
        frames = resampler.resample(frame) + resampler.resample(None)
    parts = [each.to_ndarray()[0] for each in frames]
    return np.concatenate(parts or [sound[:0, 0]]).reshape(-1, channels)
