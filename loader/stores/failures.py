"""The ways in which a request fails, in words that hold no secrets."""

import ssl

import aiohttp

from loader.stores.base import USUAL_RETRIES


class Refused(Exception):
    """A failure that another request would meet too."""


class RangeRefused(Refused):
    """The server does not take a range of this form."""


class Interrupted(Exception):
    """A failure that another request may get past, after the `seconds` that the server asks."""

    def __init__(self, cause: str, seconds: float = 0) -> None:
        super().__init__(cause)
        self.seconds = seconds


class Doubted(Interrupted):
    """A refusal that may pass soon. It may be a missing permission, so it is never an outage."""

    def __init__(self, cause: str, retries: int = USUAL_RETRIES) -> None:
        super().__init__(cause)
        self.retries = retries


class Throttled(Interrupted):
    """A rate limit that says when it ends. Waiting for that spends no retry."""


FAILURES = (Refused, Interrupted, aiohttp.ClientError, OSError, ValueError)


def is_transient(status: int) -> bool:
    """Proxies have server errors of their own, such as Cloudflare's 520 to 530."""
    return status in (408, 425, 429) or (status >= 500 and status not in (501, 505, 511))


def described(error: Exception, read_timeout: float) -> Refused | Interrupted:
    if isinstance(error, Refused | Interrupted):
        return error.with_traceback(None)
    if isinstance(error, TimeoutError):
        return Interrupted(f"timed out: no data for {read_timeout:g} s")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Refused(f"the server's certificate was refused: {error.certificate_error}")
    if isinstance(error, aiohttp.ClientConnectorError):
        proxy = " to the proxy" * isinstance(error, aiohttp.ClientProxyConnectionError)
        cause = f"cannot connect{proxy}: {error.os_error}"
        return Refused(cause) if isinstance(error, ssl.SSLError) else Interrupted(cause)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered HTTP {error.status}"
        return Interrupted(cause) if is_transient(error.status) else Refused(cause)
    if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
        return Refused(f"a URL or header is not valid ({type(error).__name__})")
    return Interrupted(f"the connection broke ({type(error).__name__})")
