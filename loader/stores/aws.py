"""AWS settings and credentials, as botocore finds them."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.utils import ensure_boolean


def environment() -> tuple[object, ...]:
    """Return what an account holds for. A forked child may have inherited its locks held."""
    return os.getpid(), *sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))


class Account:
    """Making one may block, and so may its credentials."""

    def __init__(self, anonymous: bool) -> None:
        session = botocore.session.get_session()
        setting = session.get_config_variable
        configured = ConfiguredEndpointProvider(
            session.full_config, session.get_scoped_config(), "s3"
        )
        self._endpoint: str | None = configured.provide()
        s3 = setting("s3") or {}
        self._style = s3.get("addressing_style")
        self._is_accelerated = ensure_boolean(s3.get("use_accelerate_endpoint"))
        dual = ensure_boolean(s3.get("use_dualstack_endpoint", setting("use_dualstack_endpoint")))
        self._fips, self._dual = "-fips" * bool(setting("use_fips_endpoint")), ".dualstack" * dual
        self.region: str = os.environ.get("AWS_REGION") or setting("region") or "us-east-1"
        self.ca_bundle: str | None = setting("ca_bundle")
        self.credentials: Any = None if anonymous else session.get_credentials()

    def bucket_url(self, bucket: str, region: str) -> str:
        domain = f"amazonaws.com{'.cn' * region.startswith('cn-')}"
        usual = f"https://s3{self._fips}{self._dual}.{region}.{domain}"
        url = urlsplit(endpoint := (self._endpoint or usual).rstrip("/"))
        # A dot would not fit the wildcard certificate.
        fits_a_host = re.fullmatch(
            r"[a-z0-9-]+" if url.scheme == "https" else r"[a-z0-9.-]+", bucket
        )
        is_numeric = re.fullmatch(r"[\d.]+|.*:.*", url.hostname or "")
        is_virtual = self._style == "virtual" if self._endpoint else self._style != "path"
        if not is_virtual or is_numeric or not fits_a_host:
            return f"{endpoint}/{bucket}"
        if self._is_accelerated and not self._endpoint:
            return f"https://{bucket}.s3-accelerate{self._dual}.{domain}"
        return f"{url.scheme}://{bucket}.{url.netloc}{url.path}"
