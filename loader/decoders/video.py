"""Video, through PyAV."""

from typing import Any

import numpy as np

from loader.decoders.containers import Arrays, frames_of
from loader.decoders.limits import Limits

EXTENSIONS = ("mp4", "mov", "avi", "mkv", "webm")


class Video:
    def decode(self, data: bytes, limits: Limits) -> dict[str, Any]:
        frames, rate = Arrays(), None
        for stream, frame in frames_of(data, "video"):
            rate = stream.average_rate
            frames.add(frame.to_ndarray(format="rgb24"), limits.max_bytes)
        if not frames:
            raise ValueError("the file has no frames")
        return {"frames": np.stack(frames), "frame_rate": rate and float(rate)}
