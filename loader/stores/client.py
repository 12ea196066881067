"""The one HTTP path of every remote store: redirects, proxies, pauses and retries."""

import asyncio
import math
import random
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import NoReturn, TypeVar
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
from yarl import URL

from loader.errors import FetchError
from loader.stores.base import StoreOptions
from loader.stores.session import new_session
from loader.stores.timeouts import Timeout

T = TypeVar("T")

_REDIRECTS = {301, 302, 303, 307, 308}
_TRANSIENT = {408, 429, 500, 502, 503, 504}
_EXPIRED = {400, 401, 403, 404, 410}
_MOST_REDIRECTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.25, 30.0, 600.0
_ERROR_BODY_BYTES = 16 << 10


class Refused(Exception):
    """A failure that another request would meet too."""


class Interrupted(Exception):
    """A failure that another request may get past."""


class Moved(Exception):
    """The resource now has another URL or signature, and is to be asked for again."""


FAILURES = (Refused, Interrupted, aiohttp.ClientError, OSError, ValueError)


def exact_url(text: str) -> URL:
    """Quote only what cannot be sent, since yarl would rewrite escapes and break signatures."""
    parts = urlsplit(text)
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    quoted = quote(target, safe="%/:?[]@!$&'()*+,;=~|", errors="surrogateescape")
    return URL(f"{URL(f'{parts.scheme}://{parts.netloc}')}{quoted}", encoded=True)


def origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def status_line(response: aiohttp.ClientResponse) -> str:
    return f"HTTP {response.status} {response.reason or ''}".rstrip()


class Resource:
    """Something to request. Stores override how it is authorised and how refusals read."""

    # Whether to leave out Range until redirected, since the signed URL would cover only it.
    signs_range = False

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url, self._headers = url, headers
        self.location: URL | None = None  # where the last redirects led

    async def url(self) -> URL:
        return exact_url(self._url)

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        """Return further headers for a request to the resource's own origin."""
        return self._headers

    def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        """Explain a redirect or an error from the own origin, or leave it to the usual rules."""
        return None


class Client:
    def __init__(self, options: StoreOptions) -> None:
        self._options = options
        self._session = new_session()
        self._proxies = getproxies_environment()
        self._longest_asked_pause = _LONGEST_ASKED_PAUSE
        self._paused_until: dict[object, float] = {}  # by origin, for all its requests

    async def aclose(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def request(
        self,
        resource: Resource,
        span: str | None = None,
        method: str = "GET",
        buffer_bytes: int | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Give a response of status 200 or 206, or 416 to a range, or raise one of `FAILURES`."""
        home = await resource.url()
        url, remembered = resource.location or home, bool(resource.location)
        for _ in range(_MOST_REDIRECTS + 1):
            at_home = origin(url) == origin(home)
            resolving = at_home and resource.signs_range and not remembered
            headers = {"Range": f"bytes={span}"} if span and not resolving else {}
            if (pause := self._paused_until.get(origin(url), 0) - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if at_home:
                headers |= await resource.credentials(method, url, headers)
            async with await self._send(method, url, headers, buffer_bytes) as response:
                if response.status in (200, 206) or (response.status == 416 and span):
                    if resolving or url != home:
                        resource.location, remembered = url, True
                    if resolving and span:  # a mirror that serves the file itself
                        continue
                    yield response
                    return
                body = await self._body(response, _ERROR_BODY_BYTES)
                if remembered and response.status in _EXPIRED:
                    url, remembered, resource.location = home, False, None
                elif at_home and (refusal := resource.refusal(response, body)):
                    if not isinstance(refusal, Moved):
                        raise refusal
                    url = home = await resource.url()
                elif response.status in _REDIRECTS and "Location" in response.headers:
                    url = exact_url(urljoin(str(url), response.headers["Location"]))
                else:
                    self._fail(url, response)
        raise Refused("too many redirects")

    async def _session_for(self, url: URL, headers: dict[str, str]) -> aiohttp.ClientSession:
        return self._session

    async def _send(
        self, method: str, url: URL, headers: dict[str, str], buffer_bytes: int | None
    ) -> aiohttp.ClientResponse:
        async with Timeout(self._options.read_timeout):
            session = await self._session_for(url, headers)
            return await session.request(
                method,
                url,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy(url),
                read_bufsize=buffer_bytes,
            )

    async def next_fragment(self, response: aiohttp.ClientResponse) -> bytes:
        """Return what has arrived of the body, once any has. It is empty at the end."""
        body = response.content
        # Once a connection has broken, aiohttp withholds the good bytes that came before.
        if body.exception() and (arrived := body._read_nowait(-1)):
            return arrived
        if (arrived := body.read_nowait()) or body.at_eof():
            return arrived
        async with Timeout(self._options.read_timeout):
            return await body.readany()

    async def _body(self, response: aiohttp.ClientResponse, enough: float = math.inf) -> bytes:
        body = bytearray()
        while len(body) < enough and (fragment := await self.next_fragment(response)):
            body += fragment
        return bytes(body)

    def _proxy(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
            return None
        if proxy.lower().startswith("socks"):
            raise Refused("the environment names a SOCKS proxy, and only HTTP proxies work")
        return proxy if "://" in proxy else f"http://{proxy}"

    def _fail(self, url: URL, response: aiohttp.ClientResponse) -> NoReturn:
        if response.status not in _TRANSIENT:
            raise Refused(status_line(response))
        pause = asked_pause(response.headers)
        if pause > self._longest_asked_pause:
            raise Refused(f"{status_line(response)}; the server asks for a pause of {pause:.0f} s")
        if pause > 0:
            until = max(self._paused_until.get(origin(url), 0), time.monotonic() + pause)
            self._paused_until[origin(url)] = until
        raise Interrupted(status_line(response))

    async def fetch(
        self, resource: Resource, name: str, parse: Callable[[aiohttp.ClientResponse, bytes], T]
    ) -> T:
        """Get a small answer, such as a page of a listing, with the usual retries."""
        attempts = Attempts(self._options, name)
        while True:
            try:
                async with self.request(resource) as response:
                    return parse(response, await self._body(response))
            except FAILURES as error:
                attempts.note(error)
            await attempts.pause_or_raise(None)


def asked_pause(headers: Mapping[str, str]) -> float:
    """Return the seconds that the Hub's RateLimit or a Retry-After header asks us to wait."""
    if limit := re.search(r"\br=0\s*;\s*t=(\d{1,9})", headers.get("RateLimit", "")):
        return int(limit[1]) + 1
    retry_after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


class Attempts:
    """The retry budget of one download.

    `note` is called in an `except` block and `pause_or_raise` after it, so that our error does
    not carry the library's, which may quote a URL with its secrets.
    """

    def __init__(self, options: StoreOptions, name: str) -> None:
        self._options, self._name = options, name
        self.failures = 0

    def note(self, error: Exception) -> None:
        self._cause, self._transient = self._describe(error)

    async def pause_or_raise(self, position: str | None) -> None:
        if not self._transient:
            raise FetchError(self._cause, self._name, position)
        if self.failures >= self._options.retries:
            tries = "once" if not self.failures else f"{self.failures + 1} times"
            raise FetchError(f"{self._cause} (tried {tries})", self._name, position)
        if self.failures:  # the first is at once: an idle connection was most likely dropped
            pause = min(_FIRST_PAUSE * 2 ** min(self.failures - 1, 20), _LONGEST_PAUSE)
            await asyncio.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        self.failures += 1

    def _describe(self, error: Exception) -> tuple[str, bool]:
        if isinstance(error, Refused | Interrupted):
            return str(error), isinstance(error, Interrupted)
        if isinstance(error, TimeoutError):
            return f"timed out: no data for {self._options.read_timeout:g} s", True
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return f"the server's certificate was refused: {error.certificate_error}", False
        if isinstance(error, aiohttp.ClientConnectorError):
            proxy = " to the proxy" * isinstance(error, aiohttp.ClientProxyConnectionError)
            return f"cannot connect{proxy}: {error.os_error}", not isinstance(error, ssl.SSLError)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return f"the proxy answered HTTP {error.status}", error.status in _TRANSIENT
        if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
            return f"a URL or header is not valid ({type(error).__name__})", False
        return f"the connection broke ({type(error).__name__})", True
