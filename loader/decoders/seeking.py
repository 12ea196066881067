"""Finding evenly spaced frames of a video, and decoding as few others as can be.

Reading a file's packets costs little next to decoding them. Their times, once sorted, tell which
packet holds the nth frame, whatever the header says and however the rate varies. So we list them
all, and start the decoder at the keyframe before each frame that is wanted. Where times cannot be
trusted, or the decoder does not give what they promise, every frame is decoded and counted.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from loader.util import extras

# It takes a frame, and the places that the frame has in the result.
Keep: TypeAlias = Callable[[Any, Sequence[int]], None]

# Of these, a packet is one frame, and a keyframe needs nothing that came before it.
_SEEKABLE = {"h264", "hevc", "vp8", "vp9", "libdav1d", "mpeg4", "mpeg2video", "mjpeg", "prores"}
# An MPEG-4 packet this small may only say that nothing has changed, and give no frame.
_PLACEHOLDER_BYTES = 8
_HELD_PIXELS = 1 << 28


def places(total: int, count: int) -> dict[int, list[int]]:
    """Map the index of each frame that is wanted to its places among the `count` given."""
    found: dict[int, list[int]] = {}
    for place, index in enumerate(np.linspace(0, total - 1, count).round().astype(int).tolist()):
        found.setdefault(index, []).append(place)
    return found


def shown(codec: Any, packets: list[Any]) -> list[Any]:
    """Leave out what an edit has trimmed, and the frames that VP8 has only for reference."""
    is_vp8 = codec.name == "vp8"
    return [p for p in packets if not p.is_discard and (not is_vp8 or memoryview(p)[0] & 0x10)]


def every_frame(codec: Any, packets: list[Any]) -> Iterator[Any]:
    for packet in (*packets, None):
        yield from codec.decode(packet)


def by_seeking(stream: Any, packets: list[Any], count: int, keep: Keep) -> bool:
    """Return whether it worked. If not, some frames that were kept may be the wrong ones."""
    codec = stream.codec_context
    visible = shown(codec, packets)
    if not _has_true_times(stream, packets, visible):
        return False
    times = sorted(packet.pts for packet in visible)
    wanted = {times[index]: found for index, found in places(len(times), count).items()}
    try:
        for run in _runs(packets, set(wanted)):
            for frame in _decoded(codec, run, set(wanted)):
                keep(frame, wanted.pop(frame.pts))
    except extras.imported("av").FFmpegError:
        return False
    return not wanted


def _has_true_times(stream: Any, packets: list[Any], visible: list[Any]) -> bool:
    codec = stream.codec_context
    name, times = codec.name, [packet.pts for packet in visible]
    if not (times and packets[0].is_keyframe) or any(packet.pts is None for packet in packets):
        return False
    if name not in _SEEKABLE:
        return False
    if name == "mpeg4" and any(packet.size <= _PLACEHOLDER_BYTES for packet in packets):
        return False
    # AVI has only the order of decoding, and so has a file that was copied from a raw stream.
    if codec.has_b_frames and all(a < b for a, b in pairwise(times)):
        return False
    keys = [packet.pts for packet in packets if packet.is_keyframe]
    is_in_order = min(times) >= keys[0] and all(a < b for a, b in pairwise(keys))
    return is_in_order and len(set(times)) == len(times)


def _runs(packets: list[Any], wanted: set[int]) -> Iterator[list[Any]]:
    """Give the runs of packets that lead from a keyframe to wanted frames."""
    keys = [at for at, packet in enumerate(packets) if packet.is_keyframe]
    key_times = [packets[at].pts for at in keys]
    # A frame that is shown before its keyframe also needs the keyframe before that.
    spans = sorted(
        (keys[bisect_right(key_times, packet.pts) - 1], at + 1)
        for at, packet in enumerate(packets)
        if packet.pts in wanted
    )
    # The decoder must see a change of its settings, even where no frame is wanted.
    spans = sorted([*spans, *((at, at + 1) for at in keys if _changes_settings(packets[at]))])
    start, end = spans[0]
    for first, last in spans:
        if first > end:
            yield packets[start:end]
            start = first
        end = max(end, last)
    yield packets[start:end]


def _changes_settings(packet: Any) -> bool:
    return hasattr(packet, "has_sidedata") and packet.has_sidedata("new_extradata")


def _decoded(codec: Any, run: list[Any], wanted: set[int]) -> Iterator[Any]:
    """Give the wanted frames of a run, for as long as the decoder agrees with the packets."""
    codec.flush_buffers()
    last = None
    for packet in (*run, None):
        if packet is not None and codec.name == "h264":
            # Only in H.264 is it sure that no frame depends on those that this skips.
            codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        for frame in codec.decode(packet):
            if last is None:
                is_sound = frame.key_frame or run[0].is_discard
            else:
                is_sound = frame.pts is not None and frame.pts > last
            if not is_sound or frame.is_corrupt:
                return
            if (last := frame.pts) in wanted:
                yield frame


def by_counting(codec: Any, packets: list[Any], count: int, keep: Keep) -> None:
    """Decode every frame, and convert only those that are wanted."""
    guess = len(shown(codec, packets))
    wanted, total, pixels = places(guess, count), 0, 0
    held: list[Any] = []  # With these, a wrong guess costs a short video no second pass.
    for total, frame in enumerate(every_frame(codec, packets), 1):
        if total - 1 in wanted:
            keep(frame, wanted[total - 1])
        if (pixels := pixels + frame.width * frame.height) <= _HELD_PIXELS:
            held.append(frame)
    if total and total != guess:
        codec.flush_buffers()
        wanted = places(total, count)
        for index, frame in enumerate(held if len(held) == total else every_frame(codec, packets)):
            if index in wanted:
                keep(frame, wanted[index])
