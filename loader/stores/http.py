"""Files on a web server. A broken download continues at the byte where it stopped."""

import asyncio
import random
import re
import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import quote, unquote, urlsplit

import aiohttp
from yarl import URL

from loader.errors import FetchError
from loader.stores.base import Address, Bytes, ShardFile, Store, StoreOptions
from loader.stores.connections import new_session
from loader.tasks import Threads

_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_URL_SAFE = "%/:?#[]@!$&'()*+,;=~"


class _Interrupted(Exception):
    """A failure that another request may get past."""


class HttpStore(Store):
    def __init__(self, options: StoreOptions, threads: Threads) -> None:
        super().__init__(options, threads)
        self.session = new_session(options)

    @classmethod
    def address(cls, url: str) -> Address:
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError(f"the {parts.scheme}:// URL has no host")
        name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return Address("http", url, name, unquote(parts.path))

    def file(self, address: Address, version: str | None) -> ShardFile:
        return HttpFile(address, version, self)

    async def aclose(self) -> None:
        await self.session.close()


class HttpFile(ShardFile):
    def __init__(self, address: Address, version: str | None, store: HttpStore) -> None:
        super().__init__(address, version)
        self._store = store

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        offset, failures = start, 0
        while True:
            try:
                async with aclosing(self._request(offset, stop)) as pieces:
                    async for piece_offset, piece in pieces:
                        offset, failures = piece_offset + len(piece), 0
                        yield piece
                return
            except _Interrupted as error:
                cause, transient = str(error), True
            except (aiohttp.ClientError, OSError, ValueError) as error:
                cause, transient = self._describe(error)
            # Raised out here: the library's own error may quote the URL with its secrets.
            if not transient:
                raise self._error(cause, offset)
            if failures >= self._store.options.retries:
                raise self._error(f"{cause} (tried {failures + 1} times)", offset)
            if failures:
                pause = min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE)
                await asyncio.sleep(pause * random.SystemRandom().uniform(0.5, 1))
            failures += 1

    def _error(self, cause: str, offset: int) -> FetchError:
        position = f"byte {offset}" if offset >= 0 else f"the last {-offset} bytes"
        return FetchError(cause, self.address.name, position)

    def _describe(self, error: Exception) -> tuple[str, bool]:
        """Words for a failed request, and whether it is worth repeating."""
        if isinstance(error, TimeoutError):
            return f"timed out: no data for {self._store.options.read_timeout:g} s", True
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return f"the server's certificate was refused: {error.certificate_error}", False
        if isinstance(error, aiohttp.ClientConnectorError):
            return f"cannot connect: {error.os_error}", not isinstance(error, ssl.SSLError)
        if isinstance(error, aiohttp.TooManyRedirects):
            return "too many redirects", False
        if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
            return f"the URL or a redirect's target is not valid ({type(error).__name__})", False
        return f"the connection broke ({type(error).__name__})", True

    def _url(self) -> URL:
        # yarl would rewrite escapes, which breaks signed URLs.
        parts = urlsplit(self.address.url)
        host = URL(f"{parts.scheme}://{parts.netloc}")
        target = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe=_URL_SAFE)
        return URL(f"{host}{target}", encoded=True)

    async def _request(
        self, start: int, stop: int | None
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        """Make one request, and yield what it gives of the range with each piece's offset."""
        # One byte early, because a range that starts at the very end is refused.
        first = start - 1 if start > 0 and stop is None else start
        span = f"{first}" if first < 0 else f"{first}-{'' if stop is None else stop - 1}"
        headers = {"Range": f"bytes={span}"} if span != "0-" else {}
        async with self._store.session.get(self._url(), headers=headers) as response:
            if response.status == 416:
                if start > 0:
                    raise self.changed()
                return  # an empty file
            offset = self._accept(response, start, ranged=bool(headers))
            if start < 0:
                start = offset
            elif offset > start:
                raise self._error("the server sent another range than it was asked for", start)
            while piece := await _next_piece(response.content):
                if offset == 0:
                    self._refuse_web_page(response, piece)
                wanted = piece[max(0, start - offset) : None if stop is None else stop - offset]
                if wanted:
                    yield max(start, offset), wanted
                offset += len(piece)
                if stop is not None and offset >= stop:
                    return
            if self.size is not None and offset < self.size:
                raise _Interrupted(f"the response ended {self.size - offset} bytes early")

    def _accept(self, response: aiohttp.ClientResponse, start: int, *, ranged: bool) -> int:
        """Check status and version, and return the offset of the body's first byte."""
        status = f"HTTP {response.status} {response.reason or ''}".rstrip()
        if response.status in _TRANSIENT_STATUSES:
            raise _Interrupted(status)
        if response.status not in (200, 206):
            if response.status == 404 and "*" in self.address.path:
                status += "; a web server cannot be listed, so use braces such as {000..127}"
            raise self._error(status, start)
        offset, size = 0, response.content_length
        if response.status == 206:
            match = re.fullmatch(
                r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", "")
            )
            if not match:
                raise self._error("the server sent a range with no valid Content-Range", start)
            offset, size = int(match[1]), None if match[2] == "*" else int(match[2])
        elif ranged:
            self.seekable = False
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        self.pin(tag.removeprefix("W/"), size)
        return offset

    def _refuse_web_page(self, response: aiohttp.ClientResponse, head: bytes) -> None:
        is_page = re.match(rb"(?i)\s*<(!doctype html|html)", head)
        if is_page and response.content_type == "text/html":
            raise self._error("the server sent an HTML page, not data; is a login needed?", 0)


async def _next_piece(body: aiohttp.StreamReader) -> bytes:
    # Once a connection has broken, aiohttp withholds the good bytes that came before.
    if body.exception() and (arrived := body._read_nowait(-1)):
        return arrived
    return await body.readany()
