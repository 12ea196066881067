"""HTTP for links. Each request, first or redirected, is either to an allowed folder or public."""

import asyncio
import mimetypes
import socket
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from loader.links import addresses
from loader.links.names import OF_THIS_MACHINE, Folders
from loader.stats.tally import Tally
from loader.stores.base import Address, StoreOptions
from loader.stores.client import Client, Resource
from loader.stores.failures import Refused
from loader.stores.http import HttpFile, HttpStore, is_web_page, server_of
from loader.stores.session import new_session, new_socket
from loader.util.tasks import Threads

_LOOK_UPS_AT_ONCE, _RECENT_HOSTS, _IDLE_SECONDS = 64, 128, 5


class _Resolver(AbstractResolver):
    """The loop's own look-ups share a few threads, which some dead domains would fill."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_LOOK_UPS_AT_ONCE, thread_name_prefix="loader")
        self._unanswered: set[object] = set()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        job = self._threads.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        self._unanswered.add(job)
        job.add_done_callback(self._unanswered.discard)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(found[0]), port=port, family=kind, proto=proto, flags=flags
            )
            for kind, _, proto, _, found in await asyncio.wrap_future(job)
        ]

    async def close(self) -> None:
        """A look-up cannot be broken off, so its thread ends when it does."""
        self._threads.shutdown(wait=not self._unanswered, cancel_futures=True)


def _public_socket(info: Any) -> socket.socket:
    """This sees the very address that is connected to, whatever DNS has said before."""
    addresses.check(info[4][0])
    return new_socket(info)


class _LinkClient(Client):
    def __init__(self, options: StoreOptions, folders: Folders) -> None:
        super().__init__(options)
        self._folders, self._resolver = folders, _Resolver()
        self._recent: OrderedDict[str | None, None] = OrderedDict()
        self._public, self._proxied = (
            new_session(
                aiohttp.DummyCookieJar(),
                socket_factory=factory,
                resolver=self._resolver,
                keepalive_timeout=_IDLE_SECONDS,
            )
            for factory in (_public_socket, new_socket)
        )
        self._longest_asked_pause = options.read_timeout

    async def aclose(self) -> None:
        """A cancellation within one of these must not leave the others open."""
        async with AsyncExitStack() as stack:
            for close in (self._resolver.close, self._public.close, self._proxied.close):
                stack.push_async_callback(close)
            await super().aclose()

    async def _session_for(self, url: URL, headers: dict[str, str]) -> aiohttp.ClientSession:
        if url.scheme not in ("http", "https"):
            raise Refused("not allowed: a redirect leads off the web")
        if self._folders.hold(str(url)):
            headers |= self._options.headers
            return self._session
        if not self._is_recent(url.host):  # Else each of a million hosts would keep a socket.
            headers["Connection"] = "close"
        if not self._proxy(url):
            return self._public
        # The proxy makes the connection, so the name can only be checked beforehand.
        for found in await self._resolver.resolve(url.raw_host or ""):
            addresses.check(found["host"])
        return self._proxied

    def _is_waited_for(self, server: str | None) -> bool:
        waits = self._options.retries is None
        return waits and server is not None and self._options.contacts.has_answered(server)

    def _is_recent(self, host: str | None) -> bool:
        is_known, self._recent[host] = host in self._recent, None
        self._recent.move_to_end(host)
        if len(self._recent) > _RECENT_HOSTS:
            self._recent.popitem(last=False)
        return is_known

    async def _send(self, resource: Resource, *request: Any) -> aiohttp.ClientResponse:
        try:
            return await super()._send(resource, *request)
        except OSError as error:
            reason = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
            if isinstance(reason, addresses.NotPublic):
                raise Refused(str(reason)) from None
            is_unknown = isinstance(reason, socket.gaierror) and reason.errno != socket.EAI_AGAIN
            if is_unknown and not self._is_waited_for(resource.server):
                raise Refused("unknown host") from None
            if reason.errno in OF_THIS_MACHINE:  # This is no dead link, and must not be skipped.
                raise RuntimeError(f"{reason.strerror}; lower fetch's concurrency") from None
            raise


class WebFile(HttpFile):
    content_encoding = ""
    field = ""  # that it is fetched into

    def _check_start(self, response: aiohttp.ClientResponse, head: bytes) -> None:
        """A link may name a page. But many servers answer with one for a picture that has gone."""
        self.content_encoding = response.headers.get("Content-Encoding", "").lower()
        if is_web_page(response, head) and (_is_media(self.field) or _is_media(self.address.path)):
            raise Refused("an HTML page in place of the file")


def _is_media(name: str) -> bool:
    kind = mimetypes.guess_type(f"file.{name.rpartition('.')[2]}")[0] or ""
    return kind.startswith(("image/", "audio/", "video/"))


class _Allowed(Resource):
    """A link under `base` or `allow`. Only such a one is waited for, or logs in by `.netrc`."""

    def __init__(self, store: HttpStore, address: Address, folders: Folders) -> None:
        super().__init__(address.url, {}, server_of(address))
        self._store, self._folders = store, folders

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        return self._store.login(url) if self._folders.hold(str(url)) else {}


class WebStore(HttpStore):
    def __init__(
        self, options: StoreOptions, threads: Threads, tally: Tally, folders: Folders
    ) -> None:
        self._folders = folders
        super().__init__(options, threads, tally)

    def _set_up(self) -> None:
        self.client = _LinkClient(self.options, self._folders)

    def file(self, address: Address, version: str | None) -> WebFile:
        if self._folders.hold(address.url):
            return WebFile(address, version, self, _Allowed(self, address, self._folders))
        return WebFile(address, version, self, Resource(address.url, {}, None))
