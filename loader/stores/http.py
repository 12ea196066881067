"""Files on a web server, and the base of those on S3 and the Hub.

A broken download continues at the byte where it stopped. Each response's validator is compared
with the first one's. That works with weak ETags and with servers that ignore If-Match.
"""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import cached_property, lru_cache
from urllib.parse import unquote, urlsplit

import aiohttp
from yarl import URL

from loader.stores import range_headers
from loader.stores.base import Address, Baton, Bytes, ShardFile, Store
from loader.stores.body import Body
from loader.stores.client import SIGNING, Client, Resource, is_signed, status_line
from loader.stores.environment import netrc_logins
from loader.stores.failures import FAILURES, Interrupted, RangeRefused, Refused
from loader.stores.ranges import briefly, read_in_ranges
from loader.stores.retries import Attempts

# aiohttp copies what it buffers, so it gets little room for a body that is likely to be taken over.
_BEFORE_TAKING_OVER = 32 << 10


class _GoOnFrom(Exception):
    """Nothing failed, but another request is needed. It carries the offset to ask for."""


@lru_cache  # `urlsplit` on each of 100,000 shards would take most of a second
def _site(scheme: str, host: str) -> str:
    parts = urlsplit(f"{scheme}://{host}")
    if not parts.hostname:
        raise ValueError(f"the {parts.scheme}:// URL has no host")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class HttpStore(Store):
    def _set_up(self) -> None:
        self.client = Client(self.options)

    @classmethod
    def address(cls, url: str) -> Address:
        scheme, _, rest = url.partition("#")[0].partition("?")[0].partition("://")
        host, slash, path = rest.partition("/")
        return Address("http", url, _site(scheme, host) + slash + path, unquote(slash + path))

    def file(self, address: Address, version: str | None) -> ShardFile:
        return HttpFile(address, version, self, _WebResource(self, address))

    @cached_property
    def _logins(self) -> dict[str, str]:
        is_given = any(name.lower() == "authorization" for name in self.options.headers)
        return {} if is_given or self.options.anonymous else netrc_logins()

    def login(self, url: URL) -> dict[str, str]:
        """Return the header that `.netrc` has for a URL with no credentials of its own."""
        found = self._logins.get(url.host or "")
        has_its_own = url.user is not None or url.password is not None or is_signed(url)
        return {"Authorization": found} if found and not has_its_own else {}

    async def aclose(self) -> None:
        await self.client.aclose()


def server_of(address: Address) -> str:
    return "/".join(address.name.split("/", 3)[:3])


class _WebResource(Resource):
    def __init__(self, store: HttpStore, address: Address) -> None:
        super().__init__(address.url, store.options.headers, server_of(address))
        self._store = store

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        return {**self._headers, **self._store.login(url)}

    async def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        if response.status == 404 and "*" in response.url.path:
            hint = "a web server cannot be listed, so use braces such as {000..127}"
            return Refused(f"{status_line(response)}; {hint}")
        return None


class HttpFile(ShardFile):
    def __init__(
        self, address: Address, version: str | None, store: HttpStore, resource: Resource
    ) -> None:
        super().__init__(address, version)
        self._store, self._resource = store, resource
        self._allows_taking_over = False  # The server's last response did.

    @property
    def cache_key(self) -> str | None:
        kept = [p for p in urlsplit(self.address.url).query.split("&") if not SIGNING.fullmatch(p)]
        return f"{self.address.name}?{'&'.join(kept)}"

    async def identify(self) -> None:
        if self.address.tag:
            self.pin(self.address.tag, self.address.size)
            return
        with suppress(*FAILURES):  # a presigned URL is good for GET alone
            async with self._store.client.request(self._resource, method="HEAD") as response:
                size = response.content_length
                if response.content_type != "text/html" and (size != 0 or await self._is_empty()):
                    self._pin_to(response, size)
                    self._attempts().succeeded()
                    return
        await super().identify()

    async def _is_empty(self) -> bool:
        """Read a byte to find out, since some servers answer HEAD with that answer's length."""
        probe = HttpFile(self.address, None, self._store, self._resource)
        return not [fragment async for fragment in probe.read(0, 1)]

    def read(self, start: int, stop: int | None = None) -> Bytes:
        if start < 0:
            return briefly(self.window, self._download(start, None, True), -start)
        return read_in_ranges(self, self._download, self.window, start, stop)

    def read_whole(self) -> Bytes:
        return self._download(0, None, True)

    def _attempts(self) -> Attempts:
        return Attempts(self._store.client.retries, self.address.name, self._resource.server)

    async def _download(self, start: int, stop: int | None, or_to_the_end: bool) -> Bytes:
        offset, attempts = start, self._attempts()
        while True:
            try:
                async with aclosing(self._request(offset, stop, or_to_the_end)) as fragments:
                    async for offset, baton in fragments:
                        offset += len(baton.fragment)
                        attempts.succeeded()
                        yield baton.passed()
                return
            except _GoOnFrom as rest:
                offset = rest.args[0]
                continue
            except FAILURES as error:
                if offset == self.size:  # it broke after the last byte, and no range is left
                    return
                attempts.note(error)
            await attempts.pause_or_raise(f"byte {offset}" if offset >= 0 else "the footer")
            self._store.tally.counts.retries += 1

    async def _request(
        self, start: int, stop: int | None, or_to_the_end: bool
    ) -> AsyncGenerator[tuple[int, Baton], None]:
        """Make one request, and yield what it gives of the range with each fragment's offset."""
        if or_to_the_end and not self.seekable:
            stop = None
        # Until the size is known, start a byte early: a range at the very end is refused.
        first = start - 1 if start > 0 and self.size is None else start
        async with self._answer(first, stop) as response:
            if response.status == 416:
                self.pin(self.address.tag or "", 0)
                return
            body = Body(response, self._store.options.read_timeout, self._fragment_bytes(response))
            self._allows_taking_over, baton = body.may_take_over, Baton(await body.read())
            sent = range_headers.sent(response)
            offset, size = (sent.start, sent.size) if sent else (0, response.content_length)
            if offset == 0:
                self._check_start(response, baton.fragment)
            self._pin_to(response, size)
            tail = (self.size or 0) + start
            knows_ranges = sent or response.headers.get("Accept-Ranges") == "bytes"
            if start < 0 and offset < tail and knows_ranges:  # but none counted from the end
                raise _GoOnFrom(tail)
            if not sent:
                self.seekable, stop = False, None if or_to_the_end else stop
            start = offset if start < 0 else start
            if offset > start:
                raise Refused("the server sent another range than it was asked for")
            while length := len(baton.fragment):
                wanted = slice(max(0, start - offset), None if stop is None else stop - offset)
                baton.fragment = baton.fragment[wanted]
                if baton.fragment:
                    yield max(start, offset), baton
                offset += length
                if stop is not None and offset >= stop:
                    return
                baton.fragment = await body.read()
            self._check_end(sent, start, offset, stop)

    def _fragment_bytes(self, response: aiohttp.ClientResponse) -> int:
        if not self.wants_long_fragments:
            return self.window.received_bytes
        # Plain sockets fill their buffers one at a time, so those may be longer.
        return self.window.passing_bytes * (2 if response.url.scheme == "http" else 1)

    @asynccontextmanager
    async def _answer(self, first: int, stop: int | None) -> AsyncIterator[aiohttp.ClientResponse]:
        """Ask in ever plainer ways, since some servers refuse some forms of a range.

        A 416 is given only if it says that the file is empty.
        """
        size, refused, buffer = self.size, set[str | None](), self.window.received_bytes // 2
        buffer = min(buffer, _BEFORE_TAKING_OVER) if self._allows_taking_over else buffer
        while True:
            ways = range_headers.span(first, stop, size), f"{max(0, first)}-", None
            span = next(way for way in ways if way not in refused)
            refused.add(span)
            async with AsyncExitStack() as stack:
                try:
                    request = self._store.client.request(self._resource, span, "GET", buffer)
                    response = await stack.enter_async_context(request)
                except RangeRefused:
                    continue
                if response.status == 416:
                    told = range_headers.size_in_refusal(response)
                    if told is not None:
                        if size not in (None, told) or (first > 0 and first >= told):
                            raise self.changed()
                        size = told
                    is_usable = told == 0
                else:
                    is_usable = (
                        not range_headers.may_be_cut(response, span)
                        or size == response.content_length
                    )
                if is_usable:
                    yield response
                    return

    def _check_start(self, response: aiohttp.ClientResponse, head: bytes) -> None:
        if is_web_page(response, head):
            raise Refused("the server sent an HTML page, not data; is a login needed?")

    def _check_end(
        self, sent: range_headers.Sent | None, start: int, offset: int, stop: int | None
    ) -> None:
        """Raise unless a body that has ended at `offset`, before `stop`, has ended the file.

        Without a size, a bounded read finds the end itself, by asking until nothing comes.
        """
        if sent and offset < sent.stop:
            raise Interrupted("the response ended early")
        may_go_on = stop is None if self.size is None else offset < self.size
        if sent and may_go_on and offset > start:
            raise _GoOnFrom(offset)
        if self.size is not None and offset < self.size:
            raise Interrupted("the response ended early")
        if offset < start:
            raise self.changed()
        if sent and stop is None:
            self.size = offset

    def _pin_to(self, response: aiohttp.ClientResponse, size: int | None) -> None:
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        if self.address.tag:
            self.pin(self.address.tag, self.address.size)
        self.pin(self.address.tag or tag.removeprefix("W/"), size)


def is_web_page(response: aiohttp.ClientResponse, head: bytes) -> bool:
    starts_as_one = re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)", head)
    return response.content_type == "text/html" and bool(starts_as_one)
