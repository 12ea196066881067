"""Opening audio and video with PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loader.decoders.limits import Limits
from loader.util import extras

# A payload can claim to be a playlist, which would have FFmpeg open other files and URLs.
_CONTAINERS = {
    "format_whitelist": "wav,w64,aiff,au,caf,nistsphere,flac,mp3,aac,amr,ogg,mov,avi,matroska",
    "protocol_whitelist": "none",
}
_ATTACHED_PICTURE = 0x400


class Unreadable(ValueError):
    """This library cannot read the file, though another may."""


def pixel_limit(limits: Limits) -> dict[str, str]:
    """This stops FFmpeg before it allocates. It counts padding too, so the exact check is ours."""
    return {"max_pixels": str(min(2 * limits.max_pixels + (1 << 16), (1 << 31) - 1))}


@contextmanager
def opened(data: bytes, kind: str, limits: Limits) -> Iterator[Any]:
    """Give the first stream of a kind, which is "audio" or "video"."""
    av = extras.imported("av")
    # Tags are in any encoding, and we use none. PyAV 19 takes them all, and has no such option.
    tags = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        # FFmpeg decodes some frames as it opens a file.
        container = av.open(
            io.BytesIO(data), container_options=_CONTAINERS, options=pixel_limit(limits), **tags
        )
    except (av.FFmpegError, OSError) as error:
        cause = f"{error.strerror}; it starts with {data[:8]!r}"
        raise Unreadable(f"the file cannot be read as {kind}: {cause}") from error
    with container:
        streams = [each for each in getattr(container.streams, kind) if not _is_cover(each)]
        if not streams:
            raise ValueError(f"the file has no {kind}")
        if streams[0].codec_context is None:
            raise Unreadable(f"FFmpeg has no decoder for the file's {kind}")
        try:
            yield streams[0]
        except av.FFmpegError as error:  # One of these is a MemoryError, for a false size.
            raise ValueError(f"the {kind} is damaged: {error.strerror}") from error


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition.value & _ATTACHED_PICTURE)


def packets_of(stream: Any) -> Iterator[Any]:
    """Leave out empty packets, which a decoder takes for the end."""
    return (packet for packet in stream.container.demux(stream) if packet.size)
