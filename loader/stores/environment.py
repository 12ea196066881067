"""What other HTTP tools take from the environment: certificate authorities and `.netrc`."""

import base64
import netrc
import os
import ssl
from functools import lru_cache

from loader.stores.retries import log


def tls_context(bundle: str | None) -> ssl.SSLContext | bool:
    """Trust a file or folder of authorities beside the system's. True means those alone."""
    bundle = bundle or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return _trusting(os.path.expanduser(bundle)) if bundle else True


@lru_cache
def _trusting(bundle: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
    except OSError as error:
        log.warning("cannot use the CA bundle %s: %s", bundle, error.strerror)
    return context


def netrc_logins() -> dict[str, str]:
    """Return an Authorization header by host. `default` is left out, as any host would get it."""
    names = [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]
    if not (path := next(filter(os.path.exists, map(os.path.expanduser, names)), None)):
        return {}
    try:
        hosts = netrc.netrc(path).hosts
    except (OSError, ValueError, netrc.NetrcParseError) as error:  # Its text may quote a password.
        log.warning("cannot use %s (%s)", path, type(error).__name__)
        return {}
    return {
        host.lower(): "Basic " + base64.b64encode(f"{user or account}:{password}".encode()).decode()
        for host, (user, account, password) in hosts.items()
        if host != "default" and (user or account or password)
    }
