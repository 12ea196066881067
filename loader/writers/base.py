"""The contract of a writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from loader.formats.compression import compressor


class Encoded(NamedTuple):
    content: Any
    nbytes: int


class Writer(ABC):
    end_bytes: ClassVar[int] = 0  # This many zeros follow the last record.

    def __init__(self, compression: str | None) -> None:
        self.compression = compression

    @abstractmethod
    def encode(self, record: Any, number: int) -> Encoded: ...

    def write(self, records: Iterable[Encoded], file: BinaryIO, folder: Path) -> None:
        packer = compressor(self.compression)
        for record in records:
            file.write(packer.compress(record.content))
        file.write(packer.compress(bytes(self.end_bytes)) + packer.flush())


def fields_of(record: Any, format: str) -> Mapping[str, Any]:
    if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
        raise TypeError(f"{format} needs dicts with string keys, not a {type(record).__name__}")
    return record
