"""The contract of a writer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeVar

from loader.formats.compression import compressor

_T = TypeVar("_T")


class Encoded(NamedTuple):
    content: Any
    nbytes: int
    features: Mapping[str, Any] | None = None


class Writer(ABC):
    end_bytes: ClassVar[int] = 0  # This many zeros follow the last record.
    keeps_features: ClassVar[bool] = False

    def __init__(self, compression: str | None) -> None:
        self.compression = compression

    @abstractmethod
    def encode(self, record: Any, number: int) -> Encoded: ...

    def write(self, records: Iterable[Encoded], file: BinaryIO, folder: Path) -> None:
        packer = compressor(self.compression)
        for record in records:
            file.write(packer.compress(record.content))
        file.write(packer.compress(bytes(self.end_bytes)) + packer.flush())


def by_field(encode: Callable[[str, Any], _T], record: Mapping[str, Any]) -> list[_T]:
    """Encode each field, and name the one that is refused."""
    encoded = []
    for name, value in record.items():
        try:
            encoded.append(encode(name, value))
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot write the field {name!r}: {error}") from None
    return encoded


def fields_of(record: Any, format: str) -> Mapping[str, Any]:
    if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
        raise TypeError(f"{format} needs dicts with string keys, not a {type(record).__name__}")
    return record
