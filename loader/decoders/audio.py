"""Audio, at the rate and with the channels that a model wants."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from loader.decoders import samples
from loader.decoders.limits import Limits
from loader.decoders.packed import check_size
from loader.util import arguments, extras

EXTENSIONS = ("wav", "flac", "mp3", "m4a", "ogg", "opus")
# The resampler's time and memory grow with the ratio of the rates, however short the sound.
MAX_RESAMPLING = 1024


@dataclass(frozen=True)
class Audio:
    """How `decode` turns a sound into `{"array", "sampling_rate"}`.

    The array is `float32`, of shape (samples,) for one channel and (channels, samples) for more.

    Args:
        sampling_rate: Resamples to this many samples a second. None keeps each file's own rate.
        mono: If true, the channels are averaged into one.

    Raises:
        TypeError: The rate is not an integer, or `mono` is not a bool.
        ValueError: The rate is below 1.
    """

    sampling_rate: int | None = None
    _: KW_ONLY
    mono: bool = False

    def __post_init__(self) -> None:
        if self.sampling_rate is not None:
            rate = arguments.integer("sampling_rate", self.sampling_rate)
            object.__setattr__(self, "sampling_rate", rate)
        if not isinstance(self.mono, bool):
            raise TypeError(f"mono must be True or False, not {self.mono!r}")

    def decode(self, data: bytes, limits: Limits) -> dict[str, Any]:
        """Decode the file in `data`, unless it is damaged or would pass `limits`."""
        sound, rate = samples.read(data, limits)
        if self.mono and sound.shape[1] > 1:
            # This is far faster than a mean along so short an axis.
            sound = (sum(sound.T[1:], sound.T[0]) / np.float32(sound.shape[1]))[:, None]
        if self.sampling_rate and self.sampling_rate != rate:
            sound, rate = _resampled(sound, rate, self.sampling_rate, limits), self.sampling_rate
        channels = np.ascontiguousarray(sound.T)
        return {"array": channels[0] if len(channels) == 1 else channels, "sampling_rate": rate}


def _resampled(sound: Any, rate: int, wanted: int, limits: Limits) -> Any:
    """The length is rounded up, as in librosa and torchaudio, so that no sound becomes empty."""
    count = -(-len(sound) * wanted // rate)
    check_size(4 * count * sound.shape[1], limits.max_bytes)
    if max(rate, wanted) > MAX_RESAMPLING * min(rate, wanted):
        raise ValueError(f"its rate of {rate:,} Hz is too far from {wanted:,} Hz to resample")
    resampled = extras.imported("soxr").resample(sound, rate, wanted)[:count]
    missing = count - len(resampled)
    return np.pad(resampled, ((0, missing), (0, 0))) if missing else resampled
