"""Opening audio and video with PyAV."""

import io
from typing import Any

from loader.decoders.packed import check_size
from loader.util import extras

# A payload can claim to be a playlist, which would have FFmpeg open other files and URLs.
_CONTAINERS = {"format_whitelist": "wav,flac,mp3,mov,ogg,avi,matroska"}


def frames_of(data: bytes, kind: str) -> Any:
    with extras.imported("av").open(io.BytesIO(data), container_options=_CONTAINERS) as container:
        if not (streams := getattr(container.streams, kind)):
            raise ValueError(f"the file has no {kind}")
        for frame in container.decode(streams[0]):
            yield streams[0], frame


class Arrays(list[Any]):
    nbytes = 0

    def add(self, array: Any, max_bytes: int) -> None:
        self.nbytes += array.nbytes
        check_size(self.nbytes, max_bytes)
        self.append(array)
