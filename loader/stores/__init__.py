"""Where bytes come from. A new store is one file and one line in `_STORES`."""

import importlib
import re
from contextlib import AsyncExitStack

from loader.stores.base import Address, ShardFile, Store, StoreOptions
from loader.tasks import Threads

# Imported on first use: a job on local files does not pay for aiohttp.
_STORES = {
    "file": "local.LocalStore",
    "http": "http.HttpStore",
    "https": "http.HttpStore",
}


def scheme_of(url: str) -> str:
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", url)
    scheme = match[1].lower() if match else "file"
    if scheme not in _STORES:
        known = ", ".join(f"{name}://" for name in _STORES)
        raise ValueError(f"cannot read {scheme}:// URLs; use a path or one of {known}")
    return scheme


def store_class(scheme: str) -> type[Store]:
    module, name = _STORES[scheme].split(".")
    found: type[Store] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return found


class Stores(AsyncExitStack):
    """The stores that one pass over a source has used, closed together."""

    def __init__(self, options: StoreOptions, threads: Threads) -> None:
        super().__init__()
        self._options, self._threads = options, threads
        self._open: dict[str, Store] = {}

    def file(self, address: Address, version: str | None) -> ShardFile:
        if address.scheme not in self._open:
            store = store_class(address.scheme)(self._options, self._threads)
            self._open[address.scheme] = store
            self.push_async_callback(store.aclose)
        return self._open[address.scheme].file(address, version)
