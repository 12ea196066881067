"""What the streaming parsers share: a buffer, the records found in it, and where each ends."""

import dataclasses
import io
from abc import ABC, abstractmethod
from array import array
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from loader.errors import FormatError
from loader.formats.filters import Filters
from loader.records import Block, ListBlock

LONG_RECORD = 1 << 20
LONG_SLICE = 4  # The reader may feed this many of a parser's slices at once.
LFS_POINTER = b"version https://git-lfs."


def refuse_a_pointer(head: bytes, shard: str) -> None:
    if head.startswith(LFS_POINTER):
        cause = "this is a Git LFS pointer, not the data; fetch that with `git lfs pull`"
        raise FormatError(cause, shard, "byte 0").unskippable()


class FormatSpec:
    """What `format=` takes in place of a name, for a format that has settings of its own.

    Its `repr` is part of a state's fingerprint.
    """

    format: ClassVar[str]


@dataclass(frozen=True)
class FormatOptions:
    columns: tuple[str, ...] | None = None
    max_record_bytes: int = 512 << 20
    delimiter: str | None = None
    quotechar: str | None = '"'
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    key_ends_at: str = "first"
    max_nesting: int = 500
    skips_damage: bool = False
    spec: FormatSpec | None = None
    filters: Filters | None = None
    column_names: tuple[str, ...] | None = None
    skipinitialspace: bool | None = None
    field: str | None = None
    # Each CSV column's type, and the first shard to show it. The shards of a `read` share this.
    types_seen: dict[str, tuple[str, str]] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    def of_sample(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Keep its key, its URL, and those of `columns` that it has."""
        kept = ("__key__", "__url__", *(self.columns or sample))
        return {name: sample[name] for name in kept if name in sample}

    def too_long(self, size: int) -> str:
        limit = self.max_record_bytes
        return f"a record of {size} bytes or more is over max_record_bytes ({limit})"

    def signature(self) -> list[Any]:
        """List those that move the records' ends."""
        settings = [self.encoding, self.skip_rows, self.key_ends_at]
        named = {"column_names": self.column_names, "field": self.field}
        given: list[Any] = [[name, value] for name, value in named.items() if value is not None]
        given += ["skipinitialspace"] * bool(self.skipinitialspace)
        return [*([] if settings == [None, None, "first"] else settings), *given]


class Parsed(NamedTuple):
    """Records, each with the byte offset of its end and the count of lines or records by then."""

    records: list[Any]
    ends: "array[int]"  # these outlive the records, so they hold no objects
    numbers: "array[int]"

    @classmethod
    def empty(cls) -> "Parsed":
        return cls([], array("q"), array("q"))


class Boundary(NamedTuple):
    at: int
    seen: int  # a parser that comes from before needs the bytes up to here to close its record


class Parser(ABC):
    """`feed` it bytes, then `finish`. Either may raise; `drain` still gives the good records."""

    unit = "record"  # what `Parsed.numbers` counts
    has_fields: ClassVar[bool] = True
    slice_bytes: ClassVar[int] = 256 << 10  # parsed in a millisecond or two
    has_boundaries: ClassVar[bool] = False
    guesses_boundaries: ClassVar[bool] = False

    def __init__(self, shard: str, path: str, options: FormatOptions) -> None:
        self.shard, self.path, self.options = shard, path, options
        self.compressed = False
        self.counts_from_the_start = True
        self.out = Parsed.empty()
        self.skipped: list[FormatError] = []
        self.doubts: dict[Hashable, str] = {}  # An iteration warns once for each key.
        self.again = False  # set by `parse` when it stops before what it cannot use yet
        self.jump(0, 0)

    @staticmethod
    @abstractmethod
    def recognises(head: bytes) -> bool:
        """Tell whether a file that starts so is in this format, though it looks compressed."""

    @abstractmethod
    def parse(self, data: bytes, final: bool) -> int:
        """Add the records in `data`, which starts at `self.offset`. Return the bytes used."""

    def can_split(self, head: bytes) -> bool:
        """Tell whether a file that starts so has the boundaries that its format usually has."""
        return not head.startswith(LFS_POINTER)

    def boundary(self, data: bytes, offset: int) -> Boundary | None:
        """Find a place between records in `data`, which is from any `offset` in the file.

        More data gives the same place, and a later `offset` never an earlier one.
        """
        return None

    @property
    def needs_head(self) -> bool:
        """Tell whether it must see more of the file's start before it can `jump`."""
        return False

    def jump(self, offset: int, number: int) -> None:
        """Expect the bytes after a record that ended at `offset`."""
        self.offset, self.number = offset, number
        self.wanted = 0
        self.hold(b"")

    def hold(self, data: bytes, more: bytes = b"") -> None:
        """A BytesIO grows in place and shares its bytes, so a long record is held only once."""
        self._buffer = io.BytesIO(data)
        self._buffer.seek(0, io.SEEK_END)
        self._buffer.write(more)

    def feed(self, data: bytes) -> None:
        if self._buffer.tell():
            self._buffer.write(data)
        else:
            self.hold(data)  # with no copy
        if self._buffer.tell() >= self.wanted:
            self.parse_buffered()

    def parse_buffered(self, *, final: bool = False) -> None:
        self.again = True
        while self.again:
            self.wanted, self.again = 0, False
            used = self.parse(self._buffer.getvalue(), final)
            self.offset += used
            self.hold(self._buffer.getvalue()[used:])
        if not self.wanted and self._buffer.tell() > LONG_RECORD:
            # Of unknown length: looking again at every fragment would take quadratic time.
            self.wanted = min(2 * self._buffer.tell(), self.options.max_record_bytes + 1)

    def finish(self) -> None:
        self.parse_buffered(final=True)

    def abandon(self) -> None:
        """Give up the records held back, as damage further on leaves no more bytes to come."""
        self.parse_buffered()

    def block(self) -> Block:
        """Return the records that have been found since the last `drain`."""
        return ListBlock(self.out.records)

    def drain(self) -> tuple[Block, "array[int]", "array[int]"]:
        block, (_, ends, numbers), self.out = self.block(), self.out, Parsed.empty()
        return block, ends, numbers

    def damaged(self, error: FormatError) -> None:
        """Raise or note damage that the parser can get past."""
        if not self.options.skips_damage:
            raise error from None
        self.skipped.append(error.with_traceback(None))

    def doubt(self, subject: Hashable, cause: str, offset: int, number: int) -> None:
        """Note that the file can also be read in another way, which `cause` names."""
        self.doubts.setdefault(subject, str(self.error(cause, offset, number)))

    def error(self, cause: str, offset: int, number: int | None = None) -> FormatError:
        position = f"{'decompressed ' if self.compressed else ''}byte {offset}"
        if number is not None and self.counts_from_the_start:
            position = f"{self.unit} {number} ({position})"
        return FormatError(cause, self.shard, position)
