"""Finding and calling fsspec's drivers, and putting their errors into our terms."""

import asyncio
import os
import re
from contextlib import suppress
from typing import Any

from loader.stores.base import StoreOptions
from loader.stores.failures import Doubted, Interrupted, Refused, is_transient
from loader.util.tasks import Threads

_LASTING = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError, ImportError)
_OF_PERMISSION = re.compile(r"Auth|Credential|Permission|Forbidden|error_perm")


def driver_of(scheme: str) -> Any:
    needs = f"reading {scheme}:// URLs needs"
    try:
        import fsspec
    except ImportError:
        message = f"{needs} fsspec and its driver for them: pip install fsspec"
        raise ModuleNotFoundError(message, name="fsspec") from None
    try:
        return fsspec.get_filesystem_class(scheme)
    except ValueError:
        known = "file://, http://, https://, s3://, hf://, pipe: or a scheme that fsspec knows"
        raise ValueError(f"cannot read {scheme}:// URLs; use a path, {known}") from None
    except ImportError as error:
        missing = (getattr(error.__cause__, "name", None) or "").partition(".")[0]
        package = {"smbclient": "smbprotocol"}.get(missing, missing)
        advice = f"pip install {package}" if package else error
        raise ModuleNotFoundError(f"{needs} a driver for fsspec: {advice}", name=missing) from error


class Driver:
    """One server's file system. An instance that blocks serves one thread at a time."""

    def __init__(self, kind: Any, settings: dict[str, Any], threads: Threads) -> None:
        self._kind, self._settings, self._threads = kind, settings, threads
        self._idle: list[Any] = []
        self._asynchronous: Any = None

    @staticmethod
    def settings(kind: Any, url: str, options: StoreOptions) -> dict[str, Any]:
        settings = {**kind._get_kwargs_from_urls(url), **options.storage_options}
        settings.pop("asynchronous", None)  # It would tie the driver to a loop that ends.
        return settings

    async def call(self, method: str, path: str, **arguments: Any) -> Any:
        """Raise only our own failures. The driver's cache of listings would hide a change."""
        try:
            if not self._kind.async_impl:
                return await self._threads.call(self._blocking, method, path, arguments)
            if self._asynchronous is None:  # fsspec keeps it for later epochs.
                self._asynchronous = await self._threads.call(lambda: self._kind(**self._settings))
            call = self._on_its_loop(method, path, arguments)
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(call, self._asynchronous.loop)
            )
        except Exception as error:
            failure = _described(error)
        raise failure

    async def _on_its_loop(self, method: str, path: str, arguments: dict[str, Any]) -> Any:
        self._asynchronous.invalidate_cache()
        return await getattr(self._asynchronous, f"_{method}")(path, **arguments)

    def _blocking(self, method: str, path: str, arguments: dict[str, Any]) -> Any:
        try:
            system = self._idle.pop()
        except IndexError:
            system = self._kind(**self._settings | {"skip_instance_cache": True})
        try:
            system.invalidate_cache()
            answer = getattr(system, method)(path, **arguments)
        except Exception:
            _close(system)  # Its connection may be broken for good.
            raise
        self._idle.append(system)
        return answer

    def close(self) -> None:
        while self._idle:
            _close(self._idle.pop())


class Missing(Refused):
    pass


def _close(system: Any) -> None:
    with suppress(Exception):  # Not every driver has this method.
        system.close()


def _described(error: Exception) -> Refused | Interrupted:
    """Leave out the error's own text, which may quote a key or a signed URL."""
    kind = type(error).__name__
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Missing("there is no such file or folder")
    codes = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    if status := next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 0):
        cause = f"HTTP {status} ({kind})"
        if status == 401:
            return Doubted(f"{cause}; check the credentials in storage_options", 3)
        return Interrupted(cause) if is_transient(status) else Refused(cause)
    # gcsfs makes a plain OSError of a 403.
    if _OF_PERMISSION.search(kind) or str(error).startswith("Forbidden"):
        return Refused(f"access is refused ({kind}); check the credentials in storage_options")
    if isinstance(error, (*_LASTING, IsADirectoryError)) and not isinstance(error, ConnectionError):
        return Refused(f"the driver raised {kind}; check the URL and storage_options")
    number = getattr(error, "errno", None)
    reason = f": {os.strerror(number)}" if isinstance(number, int) and number > 0 else ""
    return Interrupted(f"the driver raised {kind}{reason}")
