"""Flat token files: integers from end to end, after a fixed header or that of a `.npy` file."""

from __future__ import annotations

import io
from collections.abc import Hashable, Sequence
from math import prod
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from loader.errors import FormatError
from loader.formats.parser import FormatSpec, refuse_a_pointer
from loader.records import Block, ColumnBlock, Indices
from loader.records.fields import dicts
from loader.util import arguments

FIELD = "input_ids"
HEAD_BYTES = 4096  # holds the header of any `.npy` file of integers


class Extent(NamedTuple):
    """The bytes of a file that are tokens. A stream's end may be unknown until it comes."""

    first: int
    stop: int | None


class Tokens(FormatSpec):
    """The format of flat token files, raw or `.npy`, for `read(..., format=Tokens(...))`.

    Each record is `{"input_ids": array}`.

    Args:
        dtype: The integer type of the tokens in the file, such as `"uint16"`.
        length: How many tokens a record has. A file's last record may be shorter.
        header_bytes: How many bytes come before the tokens of a raw file.

    Raises:
        TypeError: NumPy does not know `dtype`, or a count is not an integer.
        ValueError: `dtype` is no integer type, `length` is below 1, or `header_bytes` is negative.
    """

    format = "tokens"

    def __init__(self, dtype: DTypeLike, length: int, *, header_bytes: int = 0) -> None:
        self.dtype = np.dtype(dtype)
        if self.dtype.kind not in "iu":
            raise ValueError(f"dtype must be an integer type, such as 'uint16', not {dtype!r}")
        self.length = arguments.integer("length", length)
        self.header_bytes = arguments.integer("header_bytes", header_bytes, 0)

    def __repr__(self) -> str:
        return f"Tokens({self.dtype.str!r}, {self.length}, header_bytes={self.header_bytes})"


def extent_of(tokens: Tokens, head: bytes, size: int | None, shard: str) -> Extent:
    """The bytes tell whether there is a header, since raw files are often named `.npy` too."""
    refuse_a_pointer(head, shard)
    extent = Extent(tokens.header_bytes, None)
    if head.startswith(npy.MAGIC_PREFIX):
        extent = _npy_extent(tokens, head, shard)
    if size is None:
        return extent
    check_size(tokens, extent, size, shard)
    return Extent(extent.first, size)


def _npy_extent(tokens: Tokens, head: bytes, shard: str) -> Extent:
    file = io.BytesIO(head[:HEAD_BYTES])
    try:
        is_old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, is_by_column, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise FormatError(f"cannot read the .npy header: {error}", shard, "byte 0") from None
    if dtype != tokens.dtype:
        cause = f"the .npy header says that the dtype is {dtype}, not {tokens.dtype}"
    elif tokens.header_bytes not in (0, file.tell()):
        cause = f"the .npy header has {file.tell()} bytes, not header_bytes={tokens.header_bytes}"
    elif is_by_column and len(shape) > 1:
        cause = "the .npy header says that the array is in Fortran order, so its rows are not flat"
    else:
        return Extent(file.tell(), file.tell() + prod(shape) * dtype.itemsize)
    raise FormatError(cause, shard, "byte 0").unskippable()


def check_size(tokens: Tokens, extent: Extent, size: int, shard: str) -> None:
    position, width = f"byte {size}", tokens.dtype.itemsize
    if extent.stop not in (None, size):
        cause = f"the .npy header says that the file has {extent.stop} bytes, but it has {size}"
        raise FormatError(cause, shard, position)
    if size < extent.first:
        raise FormatError(f"the file is shorter than header_bytes={extent.first}", shard, position)
    if (size - extent.first) % width:
        cause = (
            f"the size of its tokens, {size - extent.first} bytes, is not a multiple of {width}, "
            f"that of {tokens.dtype}: the file is cut, or the dtype or header_bytes is wrong"
        )
        raise FormatError(cause, shard, position).unskippable()


class TokenBlock(ColumnBlock):
    """Each record is `bytes` of its own, so a shuffle moves only pointers and pins no buffer."""

    __slots__ = ("_cells", "_dtype", "_layout")

    def __init__(self, cells: NDArray[Any], dtype: np.dtype[Any], layout: Any) -> None:
        self._cells, self._dtype, self._layout = cells, dtype, layout

    @classmethod
    def of(cls, data: memoryview, record_bytes: int, dtype: np.dtype[Any]) -> TokenBlock:
        if not dtype.isnative:
            data = np.frombuffer(data, dtype).byteswap().data
        cells = np.frombuffer(data, f"V{record_bytes}").astype(object)
        return cls(cells, dtype.newbyteorder("="), {FIELD: 0})

    def _like(self, cells: NDArray[Any]) -> TokenBlock:
        return TokenBlock(cells, self._dtype, self._layout)

    def __len__(self) -> int:
        return len(self._cells)

    def slice(self, start: int, stop: int) -> Block:
        return self._like(self._cells[start:stop])

    def take(self, indices: Indices) -> Block:
        return self._like(self._cells.take(indices))

    @property
    def kind(self) -> Hashable:
        return TokenBlock, self._dtype, repr(self._layout)

    def joined(self, others: Sequence[Any]) -> Block | None:
        if any(other.kind != self.kind for other in others):
            return None
        return self._like(np.concatenate([self._cells, *(other._cells for other in others)]))

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._cells.tolist()))

    @property
    def layout(self) -> Any:
        return self._layout

    def with_layout(self, layout: Any) -> ColumnBlock:
        return TokenBlock(self._cells, self._dtype, layout)

    def _arrays(self) -> list[NDArray[Any]]:
        return [np.frombuffer(cell, self._dtype).copy() for cell in self._cells.tolist()]

    def _end_to_end(self) -> NDArray[Any]:
        return np.frombuffer(bytearray().join(self._cells.tolist()), self._dtype)

    def _column(self) -> Any:
        is_even = len(set(map(len, self._cells.tolist()))) == 1
        return self._end_to_end().reshape(len(self), -1) if is_even else self._arrays()

    def rows(self) -> list[Any]:
        columns = [self._arrays() for _ in self._layout]
        if isinstance(self._layout, tuple):
            return list(zip(*columns, strict=True))
        return dicts(list(self._layout), columns)

    def columns(self) -> Any:
        if isinstance(self._layout, tuple):
            return tuple(self._column() for _ in self._layout)
        return {name: self._column() for name in self._layout}
