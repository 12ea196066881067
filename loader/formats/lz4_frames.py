"""Writing an lz4 frame, with the interface of `bz2.BZ2Compressor`."""

from lz4.frame import LZ4FrameCompressor


class Compressor:
    def __init__(self) -> None:
        self._frame = LZ4FrameCompressor(content_checksum=True)
        self._header: bytes = self._frame.begin()

    def compress(self, data: bytes) -> bytes:
        header, self._header = self._header, b""
        return header + bytes(self._frame.compress(data))

    def flush(self) -> bytes:
        return self._header + bytes(self._frame.flush())
