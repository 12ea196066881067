"""Audio, through PyAV."""

from typing import Any

import numpy as np

from loader.decoders.containers import Arrays, frames_of
from loader.decoders.limits import Limits
from loader.util import extras

EXTENSIONS = ("wav", "flac", "mp3", "m4a", "ogg", "opus")


class Audio:
    def decode(self, data: bytes, limits: Limits) -> dict[str, Any]:
        to_floats, parts, rate = extras.imported("av").AudioResampler("flt"), Arrays(), None
        for _, frame in frames_of(data, "audio"):
            for floats in to_floats.resample(frame):
                rate = floats.sample_rate
                parts.add(floats.to_ndarray().reshape(floats.samples, -1), limits.max_bytes)
        if not parts:
            raise ValueError("the file has no samples")
        channels = np.ascontiguousarray(np.concatenate(parts).T)
        return {"array": channels[0] if len(channels) == 1 else channels, "sampling_rate": rate}
