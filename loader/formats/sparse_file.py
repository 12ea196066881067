"""A file of which only some ranges have been fetched."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, TypeAlias

ByteRange: TypeAlias = tuple[int, int]
Fragment: TypeAlias = tuple[int, memoryview]  # an offset, and the bytes there

# Skipping a gap smaller than this is not worth another request.
NEGLIGIBLE_GAP = 4096
_OFFSET = itemgetter(0)


def merged(spans: Iterable[ByteRange]) -> list[ByteRange]:
    result: list[ByteRange] = []
    for start, stop in sorted(spans):
        if result and start <= result[-1][1] + NEGLIGIBLE_GAP:
            result[-1] = (result[-1][0], max(stop, result[-1][1]))
        else:
            result.append((start, stop))
    return result


class SparseFile(io.RawIOBase):
    """The fragments are sorted. A read ends where they do not meet."""

    def __init__(self, fragments: Sequence[Fragment], size: int) -> None:
        self.fragments, self._size, self._at = fragments, size, 0
        self.was_read = False

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, count: int = -1) -> Any:
        self.was_read = True
        index = bisect_right(self.fragments, self._at, key=_OFFSET)
        parts, stop = [], self._at + count
        for start, data in islice(self.fragments, max(0, index - 1), None):
            if not start <= self._at < stop:
                break
            parts.append(data[self._at - start : stop - start])
            self._at += len(parts[-1])
        return parts[0] if len(parts) == 1 else b"".join(parts)
