"""The one HTTP path of every remote store: redirects, proxies, pauses and retries."""

import math
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
from yarl import URL

from loader.stores import clock
from loader.stores.base import StoreOptions
from loader.stores.body import Body
from loader.stores.environment import tls_context
from loader.stores.failures import (
    Doubted,
    Interrupted,
    RangeRefused,
    Refused,
    Throttled,
    described,
    is_transient,
)
from loader.stores.retries import Retries, jitter
from loader.stores.session import new_session
from loader.stores.timeouts import Timeout

T = TypeVar("T")

_REDIRECTS = {301, 302, 303, 307, 308}
_EXPIRED = {400, 401, 403, 404, 410}
_MOST_REDIRECTS = 10
_LONGEST_ASKED_PAUSE = 600.0
_RETRIES_OF_A_SIGNATURE = 3
_ERROR_BODY_BYTES = 16 << 10
# Query parameters that sign a URL for S3, CloudFront, Google Cloud Storage or Azure.
SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|expires|signature|policy|key-pair-id"
    r"|token|sig|s[eptv]|spr|sk[a-z]+)=.*",
    re.IGNORECASE,
)


class Moved(Exception):
    """The resource now has another URL or signature, and is to be asked for again."""


def exact_url(text: str) -> URL:
    """Quote only what cannot be sent, since yarl would rewrite escapes and break signatures."""
    parts = urlsplit(text)
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    quoted = quote(target, safe="%/:?[]@!$&'()*+,;=~|", errors="surrogateescape")
    return URL(f"{URL(f'{parts.scheme}://{parts.netloc}')}{quoted}", encoded=True)


def origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def is_signed(url: URL) -> bool:
    return any(map(SIGNING.fullmatch, url.raw_query_string.split("&")))


def status_line(response: aiohttp.ClientResponse) -> str:
    return f"HTTP {response.status} {response.reason or ''}".rstrip()


@asynccontextmanager
async def _released(response: aiohttp.ClientResponse) -> AsyncIterator[None]:
    """Drop the connection of an unread body. Closing TLS would wait for a stalled server."""
    async with response:
        try:
            yield
        finally:
            transport = response.connection and response.connection.transport
            if transport and not response.content.is_eof():
                transport.abort()


class Resource:
    """Something to request. Stores override how it is authorised and how refusals read."""

    # Whether to leave out Range until redirected, since the signed URL would cover only it.
    signs_range = False
    # Whether rate limits are routine here, so that they spend not even an explicit `retries`.
    is_rationed = False
    ca_bundle: str | None = None

    def __init__(self, url: str, headers: Mapping[str, str], server: str | None) -> None:
        self._url, self._headers = url, headers
        self.server = server  # the site, bucket or repository to wait for, or None for a stranger
        self.location: URL | None = None  # where the last redirects led

    async def url(self) -> URL:
        return exact_url(self._url)

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        """Return further headers for a request to the resource's own origin."""
        return self._headers

    async def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        """Explain a redirect or an error from the own origin, or leave it to the usual rules."""
        return None


class Client:
    def __init__(self, options: StoreOptions) -> None:
        self._options, self.retries = options, Retries(options)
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
            if (pause := self._paused_until.get(origin(url), 0) - clock.now()) > 0:
                await clock.sleep(pause * jitter(1, 1.1))  # Else all ranks would return at once.
            if at_home:
                headers |= await resource.credentials(method, url, headers)
            try:
                response = await self._send(resource, method, url, headers, buffer_bytes)
            except (aiohttp.ClientError, OSError) as error:
                failure: Exception = described(error, self._options.read_timeout)
                raise failure if at_home else self._of_a_target(resource, url, failure) from None
            async with _released(response):
                if response.status in (200, 206) or (response.status == 416 and span):
                    if resource.server and not at_home:
                        self._options.contacts.note(str(origin(url)))
                    if resolving or url != home:
                        resource.location, remembered = url, True
                    if resolving and span:  # a mirror that serves the file itself
                        continue
                    yield response
                    return
                body = await self._body(response, _ERROR_BODY_BYTES)
                if remembered and response.status in _EXPIRED:
                    url, remembered, resource.location = home, False, None
                elif at_home and (refusal := await resource.refusal(response, body)):
                    if not isinstance(refusal, Moved):
                        raise refusal
                    url = home = await resource.url()
                elif response.status in _REDIRECTS and "Location" in response.headers:
                    url = exact_url(urljoin(str(url), response.headers["Location"]))
                else:
                    failure = self._failure(resource, url, response)
                    # A new signature may be refused by a server whose clock or keys lag.
                    is_new = response.status in (400, 401, 403) and (url != home or is_signed(url))
                    if is_new and resource.server and type(failure) is Refused:
                        raise Doubted(str(failure), _RETRIES_OF_A_SIGNATURE)
                    raise failure if at_home else self._of_a_target(resource, url, failure)
        raise Refused("too many redirects")

    def _of_a_target(self, resource: Resource, url: URL, failure: Exception) -> Exception:
        """A redirect's target that has never answered may be wrong, or behind a firewall."""
        may_wait = resource.server and self._options.retries is None
        if not may_wait or type(failure) is not Interrupted or failure.seconds:
            return failure
        has_answered = self._options.contacts.has_answered(str(origin(url)))
        return failure if has_answered else Doubted(str(failure))

    async def _session_for(self, url: URL, headers: dict[str, str]) -> aiohttp.ClientSession:
        return self._session

    async def _send(
        self,
        resource: Resource,
        method: str,
        url: URL,
        headers: dict[str, str],
        buffer_bytes: int | None,
    ) -> aiohttp.ClientResponse:
        async with Timeout(self._options.read_timeout):
            session = await self._session_for(url, headers)
            return await session.request(
                method,
                url,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy(url),
                ssl=tls_context(resource.ca_bundle) if url.scheme == "https" else True,
                read_bufsize=buffer_bytes,
            )

    async def _body(self, response: aiohttp.ClientResponse, enough: float = math.inf) -> bytes:
        body, received = Body(response, self._options.read_timeout), bytearray()
        while len(received) < enough and (fragment := await body.read()):
            received += fragment
        return bytes(received)

    def _proxy(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
            return None
        if proxy.lower().startswith("socks"):
            raise Refused("the environment names a SOCKS proxy, and only HTTP proxies work")
        return proxy if "://" in proxy else f"http://{proxy}"

    def _failure(self, resource: Resource, url: URL, response: aiohttp.ClientResponse) -> Exception:
        status, cause = response.status, status_line(response)
        span = response.request_info.headers.get("Range", "")
        if (span and status == 501) or ("=-" in span and status in (400, 405)):
            return RangeRefused(cause)
        if not is_transient(status):
            return Refused(cause)
        pause = max(0, asked_pause(response.headers))
        if pause > self._longest_asked_pause:
            return Refused(f"{cause}; the server asks for a pause of {pause:.0f} s")
        if pause:
            until = max(self._paused_until.get(origin(url), 0), clock.now() + pause)
            self._paused_until[origin(url)] = until
        is_free = resource.is_rationed or (resource.server and self._options.retries is None)
        return (Throttled if status == 429 and pause and is_free else Interrupted)(cause, pause)

    async def fetch(
        self, resource: Resource, name: str, parse: Callable[[aiohttp.ClientResponse, bytes], T]
    ) -> T:
        """Get a small answer, such as a page of a listing, with the usual retries."""

        async def once() -> T:
            async with self.request(resource) as response:
                return parse(response, await self._body(response))

        return await self.retries.call(once, name, resource.server)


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
