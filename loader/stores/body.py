"""Receiving a response's body.

aiohttp copies each byte three times between the socket and us, which for large records costs
more than parsing them. So the rest of a long range goes from the socket straight into fragments.
aiohttp still does all else, and gets the connection back after the last byte.
"""

import asyncio
import os
from collections import deque
from contextlib import suppress

import aiohttp

from loader.stores.buffer import Buffer
from loader.stores.timeouts import Timeout

_WORTH_TAKING_OVER = 256 << 10


def _may_take_over(response: aiohttp.ClientResponse) -> bool:
    """When a server hangs up, asyncio's TLS drops what one buffer cannot take.

    So the server must mean to stay, and the body be a range, whose rest can be asked for again.
    The loop must be a tested one: Windows' proactor drops bytes if paused and resumed at once.
    """
    loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.SelectorEventLoop) and type(loop).__module__ != "uvloop":
        return False
    is_last = "close" in response.headers.get("Connection", "").lower()
    return response.status == 206 and response.version == aiohttp.HttpVersion11 and not is_last


class Body:
    def __init__(
        self, response: aiohttp.ClientResponse, timeout: float, fragment_bytes: int = 0
    ) -> None:
        self._response, self._timeout = response, timeout
        self._fragment_bytes = max(fragment_bytes, _WORTH_TAKING_OVER)
        self._receiver: _Receiver | None = None
        self.may_take_over = _may_take_over(response)
        self._missing = (response.content_length or 0) if self.may_take_over else 0

    async def read(self) -> bytes:
        """Return what has arrived, once any has. It is empty at the end."""
        if self._receiver:
            return await self._receiver.read(self._timeout)
        fragment = await self._through_aiohttp()
        self._missing -= len(fragment)
        connection, content = self._response.connection, self._response.content
        transport = connection and connection.transport
        if self._missing >= _WORTH_TAKING_OVER and transport and transport.is_reading():
            while not content.exception() and (more := content.read_nowait()):
                fragment, self._missing = fragment + more, self._missing - len(more)
            if self._missing and not content.exception():
                self._receiver = _Receiver(transport, content, self._missing, self._fragment_bytes)
                self._receiver.add_buffer(fragment)
                return await self.read()
        return fragment

    async def _through_aiohttp(self) -> bytes:
        content = self._response.content
        # Once a connection has broken, aiohttp withholds the good bytes that came before.
        if content.exception() and (arrived := content._read_nowait(-1)):
            return arrived
        if (arrived := content.read_nowait()) or content.at_eof():
            return arrived
        async with Timeout(self._timeout):
            return await content.readany()


class _Receiver(asyncio.BufferedProtocol):
    """It stands in for aiohttp's protocol for `missing` bytes.

    It reads only when asked. Until then the bytes wait in the socket, where they take none of our
    memory, and a parser gets them while they are still in the processor's cache.
    """

    def __init__(
        self, transport: asyncio.Transport, content: aiohttp.StreamReader, missing: int, size: int
    ) -> None:
        self._transport, self._content, self._missing = transport, content, missing
        self._aiohttp, self._size = transport.get_protocol(), size
        self._is_plain = hasattr(os, "readv") and not transport.get_extra_info("ssl_object")
        self._buffers: deque[Buffer] = deque()  # TLS may give a little more after a pause.
        self._arrival = asyncio.Event()
        self._hand_to(self)

    def _hand_to(self, protocol: asyncio.BaseProtocol) -> None:
        """uvloop chooses how it reads only as it resumes, so this leaves the transport paused."""
        self._transport.pause_reading()
        self._transport.set_protocol(protocol)

    def add_buffer(self, head: bytes = b"") -> None:
        length = max(len(head), min(self._size, len(head) + self._missing))
        self._buffers.append(Buffer(length, head))

    def get_buffer(self, sizehint: int) -> memoryview:
        if not self._buffers or self._buffers[-1].is_full:
            self.add_buffer()
        return self._buffers[-1].room()

    def buffer_updated(self, nbytes: int) -> None:
        self._buffers[-1].filled += nbytes
        self._missing -= nbytes
        self._arrival.set()
        if not self._missing:
            self._hand_to(self._aiohttp)
            self._transport.resume_reading()
            self._content.feed_eof()
        elif self._buffers[-1].is_full:
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._aiohttp.connection_lost(exc)
        self._missing = 0
        self._arrival.set()

    def _read_what_waits(self) -> None:
        """This saves a turn of the loop. If the connection breaks, the transport sees its end."""
        if self._is_plain and self._missing and not self._transport.is_closing():
            number = self._transport.get_extra_info("socket").fileno()
            with suppress(OSError):
                while not (self._buffers and self._buffers[0].is_full):
                    if not (nbytes := os.readv(number, [self.get_buffer(-1)])):
                        break
                    self.buffer_updated(nbytes)

    async def read(self, seconds: float) -> bytes:
        self._read_what_waits()
        while not (self._buffers and self._buffers[0].filled):
            if not self._missing:
                # aiohttp has not seen these bytes, so it takes even a later hang-up for a break.
                return b"" if self._content.is_eof() else self._content.read_nowait()
            self._arrival.clear()
            self._transport.resume_reading()
            async with Timeout(seconds):
                await self._arrival.wait()
        if self._missing:
            self._transport.pause_reading()
        return self._buffers.popleft().fragment()
