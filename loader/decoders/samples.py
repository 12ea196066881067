"""Reading the samples of a sound: with libsndfile, and with FFmpeg where that falls short."""

import io
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from loader.decoders import headers, mp3, ogg
from loader.decoders.containers import Unreadable, opened, packets_of
from loader.decoders.limits import Limits
from loader.decoders.packed import check_size
from loader.util import extras

_UNKNOWN_LENGTH = (1 << 63) - 1


def read(data: bytes, limits: Limits) -> tuple[Any, int]:
    """Return `float32` of shape (samples, channels), and the rate."""
    data = mp3.without_tags(headers.checked(mp3.without_tags(data)))
    first, second = _by_libsndfile, _by_ffmpeg
    # libsndfile stops after an Ogg file's first stream, and at its guess of an MP3's length.
    if (ogg.count_streams(data) > 1) if data.startswith(b"OggS") else mp3.is_uncounted(data):
        first, second = second, first
    try:
        return first(data, limits)
    except Unreadable:
        return second(data, limits)


def _check_count(count: int, promised: int) -> None:
    if count < promised:
        raise ValueError(f"the file is damaged or cut short: {count:,} of {promised:,} samples")


@cache
def _soundfile() -> Any:
    """A program that has installed only PyAV can do without it."""
    try:
        import soundfile
    except (ModuleNotFoundError, OSError):
        return None
    return soundfile


def _by_libsndfile(data: bytes, limits: Limits) -> tuple[Any, int]:
    if not (soundfile := _soundfile()):
        raise Unreadable("FFmpeg cannot read the file; soundfile, of the `media` extra, may")
    try:
        file = soundfile.SoundFile(_Memory(data))
    except soundfile.LibsndfileError as error:
        raise Unreadable(
            f"the file cannot be read as audio: it starts with {data[:8]!r}"
        ) from error
    with file:
        if file.frames == _UNKNOWN_LENGTH:
            raise Unreadable("the file does not give its length")
        check_size(4 * file.frames * file.channels, limits.max_bytes)
        file.seekable = lambda: False  # Or `read` ends with a seek, which decodes a block again.
        # NumPy turns stored integers into the same floats several times faster.
        as_integers = file.subtype == "PCM_16" and file.format != "FLAC"
        try:
            samples = file.read(file.frames, "int16" if as_integers else "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            kind = Unreadable if file.format == "OGG" else ValueError  # Its pages were sound.
            raise kind(f"the file is damaged or cut short: {error.error_string}") from error
        if file.format in ("FLAC", "MP3") and not mp3.is_uncounted(data):
            _check_count(len(samples), file.frames)
        return samples * np.float32(2**-15) if as_integers else samples, file.samplerate


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        """A damaged header can send libsndfile anywhere, and a callback has no way to raise."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return self.tell()


def _by_ffmpeg(data: bytes, limits: Limits) -> tuple[Any, int]:
    with opened(data, "audio", limits) as stream:
        codec = stream.codec_context
        codec.options = {"err_detect": "crccheck+explode"} if codec.name == "flac" else {}
        # It refuses a change of the rate or the channels midway.
        converter = extras.imported("av").AudioResampler("flt")
        parts, nbytes = [], 0
        for frame in _frames(stream):
            for floats in converter.resample(frame):
                part, rate = floats.to_ndarray().reshape(floats.samples, -1), floats.sample_rate
                check_size(nbytes := nbytes + part.nbytes, limits.max_bytes)
                parts.append(part)
        if not parts:
            if not codec.sample_rate or stream.frames:
                raise ValueError("the file has no samples")
            parts, rate = [np.empty((0, len(codec.layout.channels)), np.float32)], codec.sample_rate
        samples = np.concatenate(parts)
        if data.startswith(b"fLaC"):
            _check_count(len(samples), int.from_bytes(data[21:26], "big") % (1 << 36))
        return samples, rate


def _frames(stream: Any) -> Iterator[Any]:
    av, codec, failure = extras.imported("av"), stream.codec_context, None
    for packet in packets_of(stream):
        if failure:
            raise failure
        try:
            yield from codec.decode(packet)
        except av.InvalidDataError as error:
            if stream.container.format.name != "mp3":
                raise
            failure = error  # It does no harm if this was a tag at the end.
    yield from codec.decode(None)
