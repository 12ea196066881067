"""Any other scheme, through fsspec. Its driver only lists, describes and reads a range.

A driver does not say which version its bytes came from. So the version is looked up before the
first range and again after each, and no byte is given out before that.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from loader.stores import globs, prefixes
from loader.stores.base import Address, Bytes, Listing, ShardFile, Store
from loader.stores.drivers import Driver, Missing, driver_of
from loader.stores.failures import FAILURES, Interrupted, Refused
from loader.stores.prefixes import Page
from loader.stores.ranges import briefly, read_in_ranges
from loader.stores.retries import Attempts, Retries
from loader.stores.timeouts import Timeout

_URL = re.compile(r"(?s)([^:]+)://([^/]*@)?(.*?)(\?[\w-]+=.*)?")
# What drivers call a version, the surest first.
_TAGS = ("generation", "etag", "sha", "md5", "mtime", "last_modified", "lastmodified")
_TAGS_OF_A_KIND = ("modificationtime", "modified", "modify", "updated", "created")
_SAYS_WHERE = re.compile(r"endpoint.*|host|port|account_name")
_SHORTEST_CALL = 64 << 10


class _Url(NamedTuple):
    scheme: str
    user: str
    key: str  # with the bucket or host
    query: str

    @classmethod
    def of(cls, url: str) -> Self:
        match = _URL.fullmatch(url)
        if not match or re.search(r"::[\w+.-]+://", url):
            raise ValueError("fsspec's chained URLs, with ::, cannot be read; name the file itself")
        return cls(match[1].lower(), match[2] or "", match[3], match[4] or "")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.user}{self.key}{self.query}"

    @property
    def shown(self) -> str:
        is_a_container = self.scheme.startswith("abfs") and ":" not in self.user
        return f"{self.scheme}://{self.user * is_a_container}{self.key}"

    @property
    def root(self) -> Self:
        return self._replace(key=self.key.partition("/")[0])


class FsspecStore(Store):
    def _set_up(self) -> None:
        self.retries = Retries(self.options)
        self._drivers: dict[str, Driver] = {}
        self._listing = asyncio.Semaphore(prefixes.AT_ONCE)

    @classmethod
    def address(cls, url: str) -> Address:
        parts = _Url.of(url)
        return Address("fsspec", url, parts.shown, "/" + parts.key.lstrip("/"))

    async def call(self, method: str, url: _Url, **arguments: Any) -> Any:
        kind = driver_of(url.scheme)
        settings = Driver.settings(kind, str(url), self.options)
        key = f"{url.scheme} {kind._get_kwargs_from_urls(str(url))}"
        driver = self._drivers.setdefault(key, Driver(kind, settings, self.threads))
        call = driver.call(method, kind._strip_protocol(str(url)), **arguments)
        # A thread cannot be broken off, and one call lists all the pages of a folder.
        if not kind.async_impl or method in ("ls", "find"):
            return await call
        async with Timeout(self.options.read_timeout):
            return await call

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        address, parts = self.address(url), _Url.of(url)
        pattern = parts.key
        if globs.fixed_prefix(pattern) == pattern:
            if names_a_file(pattern):
                return Listing([address])  # It may be readable where it cannot be listed.
            if not pattern.endswith("/"):
                describe = partial(self.call, "info", parts)
                info = await self.retries.call(describe, address.name, parts.root.shown)
                if info["type"] != "directory":
                    return Listing([replace(address, size=info.get("size"))])
                pattern += "/"
        sizes = await prefixes.PrefixSearch(partial(self._page, parts)).matching(pattern)
        found, unfiltered = globs.select(sizes, pattern)
        urls = {key: str(parts._replace(key=key)) for key in found}
        return Listing([replace(self.address(urls[k]), size=sizes[k]) for k in found], unfiltered)

    async def _page(self, url: _Url, prefix: str, shallow: bool, _: str | None) -> Page:
        folder = url._replace(key=prefix[: prefix.rfind("/") + 1])

        async def entries() -> Mapping[str, Any]:
            with suppress(Missing):
                if shallow:
                    return {e["name"]: e for e in await self.call("ls", folder, detail=True)}
                return dict(await self.call("find", folder, detail=True))
            return {}

        async with self._listing:
            listed = await self.retries.call(entries, url.shown, url.root.shown)
        own = driver_of(url.scheme)._strip_protocol(str(folder)).strip("/")
        page = Page({}, [])
        for path, entry in listed.items():
            name = path.strip("/").removeprefix(own).lstrip("/")
            if name and (key := folder.key + name).startswith(prefix):
                if entry["type"] == "directory":
                    page.folders.append(f"{key}/")
                elif not path.endswith("/"):
                    page.files[key] = entry.get("size")
        return page

    def file(self, address: Address, version: str | None) -> ShardFile:
        return _File(address, version, self)

    async def aclose(self) -> None:
        for driver in self._drivers.values():
            await self.threads.call(driver.close)


class _File(ShardFile):
    def __init__(self, address: Address, version: str | None, store: FsspecStore) -> None:
        super().__init__(address, version)
        self._store, self._url = store, _Url.of(address.url)

    @property
    def cache_key(self) -> str | None:
        settings = self._store.options.storage_options
        where = sorted(f"{k}={v}" for k, v in settings.items() if _SAYS_WHERE.fullmatch(k))
        return f"{self._url._replace(query='')} {where}"

    async def identify(self) -> None:
        await self._store.retries.call(self._check, self.address.name, self._url.root.shown)

    async def _check(self) -> int:
        """Pin the version, and return the size."""
        info = {k.lower(): v for k, v in (await self._store.call("info", self._url)).items()}
        if info["type"] == "directory":
            raise Refused("it is a folder, so its name must end in /")
        if info.get("size") is None:
            raise Refused("the driver does not tell the file's size")
        tag = next(filter(None, map(info.get, (*_TAGS, *_TAGS_OF_A_KIND))), "")
        self.pin(str(tag), size := int(info["size"]))
        return size

    def read(self, start: int, stop: int | None = None) -> Bytes:
        if start < 0:
            return briefly(self.window, self._download(start, None, True), -start)
        return read_in_ranges(self, self._download, self.window, start, stop)

    async def _download(self, start: int, stop: int | None, _: bool) -> Bytes:
        attempts = Attempts(self._store.retries, self.address.name, self._url.root.shown)
        # A call's bytes come all at once, so they must fit in the shard's share of the budget.
        offset, most, step = start, self.window.share // 4, self.window.fragment_bytes
        while True:
            try:
                size = await self._check() if self.size is None else self.size
                offset = max(0, size + offset) if offset < 0 else offset
                end = size if stop is None else min(stop, size)
                while offset < end:
                    data = await self._range(offset, min(end, offset + max(most, _SHORTEST_CALL)))
                    attempts.succeeded()
                    offset += len(data)
                    for first in range(0, len(data), step):
                        yield data[first : first + step]
                return
            except FAILURES as error:
                if isinstance(error, TimeoutError):
                    most //= 4  # The link may be too slow for so much in one call.
                attempts.note(error)
            await attempts.pause_or_raise(f"byte {offset}" if offset >= 0 else "the footer")
            self._store.tally.counts.retries += 1

    async def _range(self, start: int, stop: int) -> bytes:
        try:
            data = bytes(await self._store.call("cat_file", self._url, start=start, end=stop))
        except Refused:
            await self._check()  # A file that has shrunk refuses the range.
            raise
        await self._check()
        if len(data) > stop - start:
            raise Refused("the driver gave more than the range; is the file stored with gzip?")
        if not data:
            raise Interrupted("the response ended early")
        return data
