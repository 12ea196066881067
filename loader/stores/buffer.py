"""Memory to read into, which becomes a fragment with no copy once it is full."""

import ctypes
import io

# With no string to copy, this leaves out the clearing that `bytes(length)` does.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Buffer:
    def __init__(self, length: int, head: bytes = b"") -> None:
        # A BytesIO can be written in place, and then shares its bytes.
        self._memory, self._length = io.BytesIO(_new_bytes(None, length)), length
        self.filled = self._memory.write(head)

    @property
    def is_full(self) -> bool:
        return self.filled == self._length

    def room(self) -> memoryview:
        """Whoever writes here adds the count to `filled`."""
        return self._memory.getbuffer()[self.filled :]

    def fragment(self) -> bytes:
        return self._memory.getvalue()[: self.filled]
