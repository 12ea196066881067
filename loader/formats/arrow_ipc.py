"""Arrow IPC, as a stream or as a file, which is a stream between a magic word and a footer.

We find where each message ends. Arrow's own reader is given a batch only once it is all there.
"""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from loader.errors import FormatError
from loader.formats.arrow_block import ArrowBlock
from loader.formats.arrow_schemas import selected, with_features
from loader.formats.arrow_types import parts_of

_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff" * 4
_UP_TO_A_MESSAGE = re.compile(rb"(?:....)+?(?=\xff{4})", re.DOTALL)
_SCHEMA, _BATCH = 1, 3


class _Fed(io.RawIOBase):
    def __init__(self) -> None:
        self.data = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, count: int = -1) -> Any:
        part, self.data = self.data[:count], self.data[count:]
        return part


def _kind_and_body_length(metadata: bytes) -> tuple[int, int]:
    """Return fields 1 and 3 of the flatbuffer table `Message`."""
    [table] = struct.unpack_from("<I", metadata)
    slots = table - struct.unpack_from("<i", metadata, table)[0]

    def field(number: int, layout: str) -> int:
        is_listed = 4 + 2 * number < struct.unpack_from("<H", metadata, slots)[0]
        at = struct.unpack_from("<H", metadata, slots + 4 + 2 * number)[0] if is_listed else 0
        return int(struct.unpack_from(layout, metadata, table + at)[0]) if at else 0

    return field(1, "<B"), field(3, "<q")


class ArrowDecoder:
    def __init__(
        self, shard: str, columns: Sequence[str] | None, folder: str | None, max_bytes: int
    ) -> None:
        self._shard, self._folder = shard, folder
        self._columns, self._max_bytes = columns, max_bytes
        self.offset = 0  # of the buffer's start
        self._buffer = bytearray()
        self._fed, self._held = _Fed(), b""  # dictionaries are read with the batch after them
        self._reader: Any = None
        self._is_file = self._has_ended = False
        self.can_jump = False  # known once it has the schema

    def jump(self, offset: int) -> None:
        self.offset, self._buffer = offset, bytearray()

    def _error(self, cause: str) -> FormatError:
        return FormatError(cause, self._shard, f"byte {self.offset}")

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def batches(self) -> Iterator[tuple[int, ArrowBlock | None]]:
        """Yield each whole batch with its offset, and None for the schema."""
        while not self._has_ended:
            try:
                if not (found := self._next_message()):
                    return
                kind, length = found
                block = self._decode(kind, bytes(memoryview(self._buffer)[:length]))
            except MemoryError:
                raise
            except (pa.ArrowException, OSError, ValueError, struct.error, StopIteration) as error:
                raise self._error(f"damaged, or not Arrow IPC: {str(error).strip()}") from None
            start = self.offset
            self._drop(length)
            if kind in (_SCHEMA, _BATCH):
                yield start, block
        if self._is_file:
            self._drop(max(0, len(self._buffer) - len(_MAGIC)))
        elif self._buffer:
            raise self._error("data follows the end marker: two streams joined with cat?")

    def _drop(self, count: int) -> None:
        del self._buffer[:count]
        self.offset += count

    def _next_message(self) -> tuple[int, int] | None:
        buffer = self._buffer
        if self.offset == 0 and buffer.startswith(_MAGIC):
            if not (rest := buffer[len(_MAGIC) :].lstrip(b"\0")):
                return None
            self._is_file = True
            self._drop(len(buffer) - len(rest))
        if len(buffer) < 8:
            return None
        if self._is_file and not self._reader and not buffer.startswith(_CONTINUATION):
            # Polars puts nothing before a file's schema, so it ends where the next message starts.
            if not (match := _UP_TO_A_MESSAGE.match(bytes(buffer[: self._max_bytes]))):
                return None
            buffer[:0] = _CONTINUATION + match.end().to_bytes(4, "little")
            self.offset -= 8
        if not buffer.startswith(_CONTINUATION):
            raise ValueError("no message starts here")
        if not (size := int.from_bytes(buffer[4:8], "little")):
            self._has_ended = True
            return 0, 8
        kind, body = 0, 0
        if len(buffer) >= 8 + size:
            kind, body = _kind_and_body_length(bytes(buffer[8 : 8 + size]))
        if not 0 <= body <= self._max_bytes - size:
            limit = f"max_record_bytes ({self._max_bytes})"
            raise self._error(f"a batch of {size + body} bytes is damaged, or over {limit}")
        return (kind, 8 + size + body) if len(buffer) >= 8 + size + body else None

    def _decode(self, kind: int, message: bytes) -> ArrowBlock | None:
        self._held += message
        if self._reader and kind != _BATCH:
            return None
        self._fed.data, self._held = memoryview(self._held), b""
        if not self._reader:
            options = pa.ipc.IpcReadOptions(use_threads=False)  # they would outlive the iterator
            self._reader = pa.ipc.open_stream(self._fed, options=options)
            schema = with_features(self._reader.schema, self._folder)
            self._schema = selected(schema, self._columns, self._shard)
            parts = (part for kind in schema.types for part in parts_of(kind))
            self.can_jump = not any(map(pa.types.is_dictionary, parts))
            return None
        batch = self._reader.read_next_batch()
        batch.validate(full=True)
        batch = batch.select(self._columns) if self._columns else batch
        return ArrowBlock(pa.RecordBatch.from_arrays(batch.columns, schema=self._schema))

    def finish(self) -> None:
        if not self._has_ended or (self._is_file and self._buffer != _MAGIC):
            raise self._error("cut, or not Arrow IPC: it has no end marker")
