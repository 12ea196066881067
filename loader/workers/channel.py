"""Parcels over a Unix socket. Large arrays are copied once, into memory that the reader maps."""

import asyncio
import ctypes
import mmap
import os
import socket
import struct
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from loader.workers.parcels import Parcel

T = TypeVar("T")

_HEADER = struct.Struct("<QQ")  # the pickle's length, and the count of arrays
_ALIGNMENT = 64


@cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    address, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.mmap.restype = ctypes.c_ssize_t
    library.mmap.argtypes = [address, size, number, number, number, ctypes.c_int64]
    library.munmap.argtypes = [address, size]
    return library


def _offsets(sizes: Sequence[int]) -> list[int]:
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


def _shared_file(arrays: Sequence[Any], stack: ExitStack) -> int:
    if hasattr(os, "memfd_create"):
        file = stack.enter_context(open(os.memfd_create("loader"), "wb"))  # noqa: SIM115
    else:
        import tempfile

        file = stack.enter_context(tempfile.TemporaryFile("wb"))  # noqa: SIM115
    for array, offset in zip(arrays, _offsets([len(array) for array in arrays]), strict=False):
        file.seek(offset)
        file.write(array)
    file.flush()
    return file.fileno()


def _mapped(descriptor: int) -> memoryview:
    """Python's `mmap` would keep a file open for each batch that the user holds on to."""
    size, access = os.fstat(descriptor).st_size, mmap.PROT_READ | mmap.PROT_WRITE
    address = libc().mmap(None, size, access, mmap.MAP_PRIVATE, descriptor, 0)
    if address == -1:
        raise MemoryError(f"cannot map a worker's arrays: {os.strerror(ctypes.get_errno())}")
    pages = _Pages(address, size)
    weakref.finalize(pages, libc().munmap, address, size).atexit = False
    return memoryview(np.asarray(pages))  # type: ignore[arg-type]


class _Pages:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}


class Channel:
    """Raises EOFError or ConnectionError once the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection

    async def _once_ready(self, call: Callable[..., T], *arguments: Any, writing: bool) -> T:
        loop, descriptor = asyncio.get_running_loop(), self._socket.fileno()
        while True:
            try:
                return call(self._socket, *arguments)
            except BlockingIOError:
                ready = asyncio.Event()
            (loop.add_writer if writing else loop.add_reader)(descriptor, ready.set)
            try:
                await ready.wait()
            finally:
                (loop.remove_writer if writing else loop.remove_reader)(descriptor)

    async def send(self, parcel: Parcel) -> None:
        sizes = [len(array) for array in parcel.arrays]
        head = _HEADER.pack(len(parcel.pickled), len(sizes)) + struct.pack(
            f"<{len(sizes)}Q", *sizes
        )
        with ExitStack() as stack:
            files = [_shared_file(parcel.arrays, stack)] if sizes else []
            parts = [head, parcel.pickled]
            sent = await self._once_ready(socket.send_fds, parts, files, writing=True)
        for part in parts:
            while sent < len(part):
                rest = memoryview(part)[sent:]
                sent += await self._once_ready(socket.socket.send, rest, writing=True)
            sent -= len(part)

    async def _read(self, count: int) -> bytearray:
        data, filled = bytearray(count), 0
        while filled < count:
            rest = memoryview(data)[filled:]
            if not (more := await self._once_ready(socket.socket.recv_into, rest, writing=False)):
                raise EOFError
            filled += more
        return data

    async def receive(self) -> Parcel:
        head, files, _, _ = await self._once_ready(socket.recv_fds, _HEADER.size, 1, writing=False)
        try:
            memory = _mapped(files[0]) if files else None
        finally:
            for descriptor in files:
                os.close(descriptor)
        length, count = _HEADER.unpack(head + await self._read(_HEADER.size - len(head)))
        sizes = struct.unpack(f"<{count}Q", await self._read(8 * count))
        if sizes and memory is None:
            raise OSError("cannot receive a worker's arrays: too many files are open")
        spans = zip(_offsets(sizes), sizes, strict=False)
        arrays = [memory[offset : offset + size] for offset, size in spans] if memory else []
        return Parcel(await self._read(length), arrays)
