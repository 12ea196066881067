"""Getting one named file whole, within its limits of time and size."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from loader.errors import FetchError
from loader.formats.compression import Damaged, Inflater
from loader.links.names import OF_THIS_MACHINE, Folders, Link, Place, failure, real_path
from loader.plan import Context
from loader.stages.parts.call_window import Claim, Errand
from loader.stats.tally import Tally
from loader.stores import Stores
from loader.stores.base import OUTAGE_SECONDS, USUAL_RETRIES, Bytes, ShardFile, StoreOptions
from loader.stores.timeouts import Timeout
from loader.util import arguments

if TYPE_CHECKING:
    from loader.links.web import WebStore

_EACH_STRANGER = 16  # connections to a host that the user has not named
_ENCODINGS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "zlib"}
_INFLATED_AT_ONCE = 256 << 10


def patience(skips: bool, timeout: float | None, retries: int | None) -> tuple[float, int | None]:
    """Fill in the defaults. Where dead links are expected, they must cost little time.

    No count of retries means that an outage is waited out, which any of these settings rules out.
    """
    if timeout is None and retries is None and not skips:
        return 300, None
    usual = (20, 2) if skips else (300, USUAL_RETRIES)
    timeout = arguments.positive("timeout", usual[0] if timeout is None else timeout)
    return timeout, usual[1] if retries is None else retries


def is_a_dead_link(error: Exception) -> bool:
    return isinstance(error, FetchError)


@dataclass(frozen=True, eq=False)
class Links:
    """What the user has said about reaching the files."""

    folders: Folders
    options: StoreOptions
    into: str
    timeout: float
    max_bytes: int
    connections_per_host: int | None

    @asynccontextmanager
    async def opened(self, context: Context) -> AsyncIterator[Callable[[Any], Errand]]:
        async with context.resources.shared(self, partial(_Downloads, self, context.tally)) as ours:
            yield ours.errand


class _Downloads(Stores):
    def __init__(self, links: Links, tally: Tally) -> None:
        super().__init__(links.options, tally)
        self._links, self._real_folders = links, list[Place]()

    @cached_property
    def _web(self) -> "WebStore":
        from loader.links.web import WebStore  # Local files do not pay for aiohttp.

        store = WebStore(self.options, self.threads, self._tally, self._links.folders)
        self.push_async_callback(store.aclose)
        return store

    def errand(self, name: Any) -> Errand:
        link = self._links.folders.link(name)
        errand = Errand(partial(self._get, link), link.site)
        is_stranger = link.scheme == "http" and not link.is_trusted
        most = self._links.connections_per_host or (is_stranger and _EACH_STRANGER)
        return errand._replace(most=most) if most else errand

    async def _get(self, link: Link, claim: Claim) -> bytes:
        may_wait = link.is_trusted and link.scheme != "file" and self.options.retries is None
        limit = Timeout(seconds := self._links.timeout + OUTAGE_SECONDS * may_wait)
        try:
            async with limit:
                return await self._read(await self._file(link), claim, limit)
        except TimeoutError:
            cause = f"timed out: it took longer than timeout ({seconds:g} s)"
        except FetchError as error:
            cause = error.cause
        except Damaged:
            cause = "the server's compression is damaged"
        except ValueError:
            cause = "not a valid URL"
        # This is no dead link. The web has its own check, since a stranger could word a cause so.
        if link.scheme != "http" and any(os.strerror(code) in cause for code in OF_THIS_MACHINE):
            raise RuntimeError(f"{cause}; lower fetch's concurrency")
        raise failure(cause, link.url)

    async def _file(self, link: Link) -> ShardFile:
        if link.scheme == "http":
            file = self._web.file(self._web.address(link.url), None)
            file.field = self._links.into
            return file
        store, url = self[link.scheme], link.url
        if link.scheme == "file":
            url = await self.threads.call(self._real_path, url)
        return store.file(await store.locate(url), None)

    def _real_path(self, url: str) -> str:
        self._real_folders = self._real_folders or self._links.folders.real_folders()
        return real_path(url, self._real_folders)

    async def _read(self, file: ShardFile, claim: Claim, limit: Timeout) -> bytes:
        parts, received, claimed = [], 0, 0
        async with aclosing(_contents(file)) as fragments:
            async for fragment in fragments:
                parts.append(fragment)
                received += len(fragment)
                if (size := max(received, file.size or 0)) > claimed:
                    self._check_size(size)
                    limit.is_paused = True
                    await claim(size - claimed)
                    limit.is_paused, claimed = False, size
        return b"".join(parts)

    def _check_size(self, size: int) -> None:
        if size > self._links.max_bytes:
            raise FetchError(f"too large: it has more than max_bytes ({self._links.max_bytes:,})")


async def _contents(file: ShardFile) -> Bytes:
    """Some servers compress a body though we ask them not to. It is inflated a piece at a time."""
    inflater = None
    async with aclosing(file.read_whole()) as fragments:
        async for fragment in fragments:
            if not (inflater := inflater or _inflater(file)):
                yield fragment
                continue
            inflater.feed(fragment)
            while not inflater.hungry:
                yield inflater.read(_INFLATED_AT_ONCE)
                await asyncio.sleep(0)
    if inflater:
        inflater.finish()


def _inflater(file: ShardFile) -> Inflater | None:
    encoding = getattr(file, "content_encoding", "")
    if encoding in ("br", "zstd"):
        raise FetchError(f"the server compressed it with {encoding}")
    if encoding not in _ENCODINGS or file.address.path.endswith("gz"):
        return None
    return Inflater(_ENCODINGS[encoding], 0)
