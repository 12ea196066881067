"""Video, as a stack of upright RGB frames."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from loader.decoders import headers, seeking
from loader.decoders.containers import opened, packets_of, pixel_limit
from loader.decoders.limits import Limits
from loader.decoders.packed import check_size
from loader.util import arguments, extras

EXTENSIONS = ("mp4", "mov", "avi", "mkv", "webm")


@dataclass(frozen=True)
class Video:
    """How `decode` turns a video into `{"frames", "frame_rate"}`.

    The frames are `uint8`, of shape (frames, height, width, 3), and the rate is the file's own.

    Args:
        num_frames: How many frames to take, evenly spaced from the first to the last. A shorter
            video repeats some. None takes them all.
        size: Stretches each frame to (height, width), or to a square for one number. None keeps the
            size of the first frame.

    Raises:
        TypeError: The count or a side is not an integer.
        ValueError: The count or a side is below 1.
    """

    num_frames: int | None = None
    _: KW_ONLY
    size: int | tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.num_frames is not None:
            object.__setattr__(self, "num_frames", arguments.integer("num_frames", self.num_frames))
        if self.size is not None:
            object.__setattr__(self, "size", arguments.size("size", self.size))

    def decode(self, data: bytes, limits: Limits) -> dict[str, Any]:
        """Decode the file in `data`, unless it is damaged or would pass `limits`."""
        data = headers.checked(data)
        check_size(3 * (self.num_frames or 0), limits.max_bytes)
        # The second try gets a decoder that the first has left no trace in.
        found = self._decode(data, limits, may_seek=True)
        if not (found := found or self._decode(data, limits, may_seek=False)):
            raise ValueError("the file has no frames")
        return found

    def _decode(self, data: bytes, limits: Limits, may_seek: bool) -> dict[str, Any] | None:
        with opened(data, "video", limits) as stream:
            codec = stream.codec_context
            _check_pixels(codec.width * codec.height, limits)
            codec.options = pixel_limit(limits)
            packets = _packets(stream, len(data), limits)
            stack = _Stack(self.num_frames or len(seeking.shown(codec, packets)), self.size, limits)
            try:
                if self.num_frames is None:
                    for index, frame in enumerate(seeking.every_frame(codec, packets)):
                        stack.keep(frame, [index])
                elif not may_seek:
                    seeking.by_counting(codec, packets, self.num_frames, stack.keep)
                elif not seeking.by_seeking(stream, packets, self.num_frames, stack.keep):
                    return None
            except extras.imported("av").FFmpegError as error:
                if codec.width:
                    raise
                limit = f"max_pixels ({limits.max_pixels:,})"  # FFmpeg forgets a size it refuses.
                raise ValueError(f"a frame is damaged, or has more than {limit}") from error
            if not stack.count:
                return None
            rate = stream.average_rate or stream.guessed_rate
            return {"frames": stack.frames(), "frame_rate": float(rate) if rate else None}


def _check_pixels(pixels: int, limits: Limits) -> None:
    if pixels > limits.max_pixels:
        raise ValueError(f"a frame has more than max_pixels ({limits.max_pixels:,})")


def _packets(stream: Any, file_size: int, limits: Limits) -> list[Any]:
    packets, nbytes = [], 0
    for packet in packets_of(stream):
        # An index can name the same bytes again and again.
        check_size((nbytes := nbytes + packet.size) - file_size, limits.max_bytes)
        packets.append(packet)
    return packets


class _Stack:
    """The frames so far, in one array. The first frame decides its shape and which way is up."""

    def __init__(self, expected: int, size: Any, limits: Limits) -> None:
        self._expected, self._size, self._limits, self.count = expected, size, limits, 0
        module = extras.imported("av.video.reformatter")
        self._converter, filters = module.VideoReformatter(), module.Interpolation
        # Without the second flag, each two pixels would share their colour.
        self._filter = filters.BILINEAR
        if size:
            self._filter |= filters.FULL_CHR_H_INT

    def _begin(self, frame: Any) -> None:
        self._is_transposed, self._down, self._across = _orientation(frame)
        stored = (frame.height, frame.width)
        height, width = self._size or (stored[::-1] if self._is_transposed else stored)
        _check_pixels(height * width, self._limits)
        check_size(self._expected * height * width * 3, self._limits.max_bytes)
        self._array = np.empty((self._expected, height, width, 3), np.uint8)

    def keep(self, frame: Any, places: Sequence[int]) -> None:
        _check_pixels(frame.width * frame.height, self._limits)
        if not self.count:
            self._begin(frame)
        if places[-1] >= len(self._array):  # Some packet held more than one frame.
            check_size((places[-1] + 1) * self._array[0].nbytes, self._limits.max_bytes)
            self._array = np.concatenate([self._array, np.empty_like(self._array)])
        height, width = self._array.shape[1:3][:: -1 if self._is_transposed else 1]
        rgb = self._converter.reformat(frame, width, height, "rgb24", interpolation=self._filter)
        pixels = rgb.to_ndarray().swapaxes(0, int(self._is_transposed))
        self._array[places[0] : places[-1] + 1] = pixels[:: self._down, :: self._across]
        self.count = max(self.count, places[-1] + 1)

    def frames(self) -> Any:
        return self._array if self.count == len(self._array) else self._array[: self.count].copy()


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """Return whether to swap rows and columns, and then the direction of each."""
    try:
        matrix = frame.side_data["DISPLAYMATRIX"]
    except (KeyError, ValueError):  # PyAV raises the second for side data that it does not know.
        return False, 1, 1
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    if abs(b) > abs(a):
        return True, -1 if b < 0 else 1, -1 if c < 0 else 1
    return False, -1 if d < 0 else 1, -1 if a < 0 else 1
