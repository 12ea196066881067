"""Audio and video, through PyAV."""

import io
from typing import Any

import numpy as np

from loader.decoders.packed import check_size
from loader.util import extras

AUDIO_EXTENSIONS = ("wav", "flac", "mp3", "m4a", "ogg", "opus")
VIDEO_EXTENSIONS = ("mp4", "mov", "avi", "mkv", "webm")
# A payload can claim to be a playlist, which would have FFmpeg open other files and URLs.
_CONTAINERS = {"format_whitelist": "wav,flac,mp3,mov,ogg,avi,matroska"}


def _frames(data: bytes, kind: str) -> Any:
    with extras.imported("av").open(io.BytesIO(data), container_options=_CONTAINERS) as container:
        if not (streams := getattr(container.streams, kind)):
            raise ValueError(f"the file has no {kind}")
        for frame in container.decode(streams[0]):
            yield streams[0], frame


class _Arrays(list[Any]):
    nbytes = 0

    def add(self, array: Any, max_bytes: int) -> None:
        self.nbytes += array.nbytes
        check_size(self.nbytes, max_bytes)
        self.append(array)


def audio(data: bytes, max_bytes: int) -> dict[str, Any]:
    to_floats, parts, rate = extras.imported("av").AudioResampler("flt"), _Arrays(), None
    for _, frame in _frames(data, "audio"):
        for floats in to_floats.resample(frame):
            rate = floats.sample_rate
            parts.add(floats.to_ndarray().reshape(floats.samples, -1), max_bytes)
    if not parts:
        raise ValueError("the file has no samples")
    channels = np.ascontiguousarray(np.concatenate(parts).T)
    return {"array": channels[0] if len(channels) == 1 else channels, "sampling_rate": rate}


def video(data: bytes, max_bytes: int) -> dict[str, Any]:
    frames, rate = _Arrays(), None
    for stream, frame in _frames(data, "video"):
        rate = stream.average_rate
        frames.add(frame.to_ndarray(format="rgb24"), max_bytes)
    if not frames:
        raise ValueError("the file has no frames")
    return {"frames": np.stack(frames), "frame_rate": rate and float(rate)}
