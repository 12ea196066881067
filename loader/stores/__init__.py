"""Where bytes come from. A new store is one file and one line in `_STORES`."""

import pkgutil
import re
from contextlib import AsyncExitStack

from loader.stats.tally import Tally
from loader.stores import hub_urls
from loader.stores.base import Store, StoreOptions
from loader.util.tasks import Threads

# Imported on first use: a job on local files does not pay for aiohttp.
_STORES = {
    "file": "local:LocalStore",
    "http": "http:HttpStore",
    "https": "http:HttpStore",
    "s3": "s3:S3Store",
    "hf": "hub:HubStore",
    "pipe": "pipe:PipeStore",
    "fsspec": "other:FsspecStore",
}
_THREADS = 8
SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def scheme_of(url: str) -> str:
    if url.startswith("pipe:"):
        return "pipe"
    match = SCHEME.match(url)
    scheme = match[1].lower() if match else "file"
    if scheme not in _STORES or scheme in ("pipe", "fsspec"):
        from loader.stores.drivers import driver_of

        driver_of(scheme)  # A missing driver is an error at once.
        return "fsspec"
    if scheme == "hf":
        hub_urls.parse(url)
    return "hf" if hub_urls.is_file_page(url) else scheme


class Stores(AsyncExitStack):
    """The stores that one listing or one iteration has used, closed together."""

    def __init__(self, options: StoreOptions, tally: Tally | None = None) -> None:
        super().__init__()
        self.threads = self.enter_context(Threads(_THREADS))
        self.options, self._tally = options, tally or Tally()
        self._open: dict[str, Store] = {}

    def __getitem__(self, scheme: str) -> Store:
        if scheme not in self._open:
            kind: type[Store] = pkgutil.resolve_name(f"{__name__}.{_STORES[scheme]}")
            store = self._open[scheme] = kind(self.options, self.threads, self._tally)
            self.push_async_callback(store.aclose)
        return self._open[scheme]
