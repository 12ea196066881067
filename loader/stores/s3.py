"""S3 and its look-alikes. botocore finds credentials and signs; the requests are our own."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

import aiohttp
import botocore.session
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import BotoCoreError, ClientError
from msgspec.structs import replace
from yarl import URL

from loader.errors import FetchError
from loader.stores import globs
from loader.stores.base import Address, Listing, ShardFile
from loader.stores.client import Interrupted, Moved, Refused, Resource, exact_url, status_line
from loader.stores.http import HttpFile, HttpStore

_Sizes = dict[str, int | None]  # by key

_EXPIRED = {"ExpiredToken", "TokenRefreshRequired", "InvalidTokenId"}
_BUSY = {"RequestTimeout", "SlowDown"}
_ADVICE = {
    "SignatureDoesNotMatch": "the secret key is wrong",
    "InvalidAccessKeyId": "the access key is unknown; for a public bucket, pass anonymous=True",
    "RequestTimeTooSkewed": "this machine's clock is over 15 minutes off",
    "NoSuchBucket": "the bucket does not exist",
    "NoSuchKey": "there is no such file; a folder's name must end in /",
    "AccessDenied": "access is refused, or the file is missing and the bucket may not be listed",
}


class _Account:
    """botocore's view of the environment. Everything here may block."""

    def __init__(self, anonymous: bool) -> None:
        session = botocore.session.get_session()
        configured = ConfiguredEndpointProvider(
            session.full_config, session.get_scoped_config(), "s3"
        )
        self.endpoint: str | None = configured.provide()
        region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
        self.region: str = region or "us-east-1"
        self.credentials: Any = None if anonymous else session.get_credentials()


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key


def _field(body: bytes, name: str) -> str:
    match = re.search(rb"<%b>([\w.-]{1,64})</" % name.encode(), body)
    return match[1].decode() if match else ""


class S3Store(HttpStore):
    def _set_up(self) -> None:
        super()._set_up()
        self.account: _Account | None = None
        self.stale = True
        self.regions: dict[str, str] = {}  # by bucket, as redirects have told
        self._loading = asyncio.Lock()

    @classmethod
    def address(cls, url: str) -> Address:
        bucket, key = _split(url)
        if not re.fullmatch(r"[\w.{},-]+", bucket, re.ASCII):
            raise ValueError("an S3 URL is s3://bucket/key; credentials come from the environment")
        return Address("s3", f"s3://{bucket}/{key}", f"s3://{bucket}/{key}", f"/{bucket}/{key}")

    async def current_account(self) -> _Account:
        async with self._loading:
            if self.stale or not self.account:
                self.account = await self.off_the_loop(_Account, self.options.anonymous)
                self.stale = False
        assert self.account
        return self.account

    async def off_the_loop(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self.threads.call(function, *arguments)
        except (BotoCoreError, ClientError, RuntimeError) as error:
            transient = self.account is not None  # a refresh, of what has worked before
            cause = f"cannot get AWS credentials or settings: {error}"
            raise (Interrupted if transient else Refused)(cause) from None

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        address = self.address(url)
        bucket, pattern = _split(address.url)
        prefix = globs.fixed_prefix(pattern)
        if prefix == pattern and names_a_file(pattern):
            return Listing([address])  # it may be readable where it cannot be listed
        shallow = prefix != pattern and not globs.reaches_into_folders(pattern)
        try:
            keys = await self._keys(bucket, prefix, shallow, address.name)
        except FetchError as error:
            if "AccessDenied" in error.cause and prefix == pattern and pattern[-1:] not in "/":
                return Listing([address])
            raise
        found, unfiltered = globs.select(keys, pattern)
        files = [replace(self.address(f"s3://{bucket}/{key}"), size=keys[key]) for key in found]
        return Listing(files, unfiltered)

    async def _keys(self, bucket: str, prefix: str, shallow: bool, name: str) -> _Sizes:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        if shallow:
            query["delimiter"] = "/"
        keys: _Sizes = {}
        while True:
            page, token = await self.client.fetch(_Object(self, bucket, "", query), name, _page)
            keys |= {key: size for key, size in page.items() if not key.endswith("/")}  # folders
            if not token:
                return keys
            query["continuation-token"] = token

    def file(self, address: Address, version: str | None) -> ShardFile:
        return _S3File(address, version, self, _Object(self, *_split(address.url), {}))


def _page(response: aiohttp.ClientResponse, body: bytes) -> tuple[_Sizes, str | None]:
    root = None
    with suppress(ElementTree.ParseError):
        root = ElementTree.fromstring(body)
    if root is None or not root.tag.endswith("ListBucketResult"):
        raise Interrupted(f"the answer is not an S3 listing, but {response.content_type}")
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
    keys: _Sizes = {}
    for entry in root.iterfind("{*}Contents"):
        size = entry.findtext("{*}Size", "")
        keys[decode(entry.findtext("{*}Key", ""))] = int(size) if size.isdecimal() else None
    if root.findtext("{*}IsTruncated") != "true":
        return keys, None
    if token := root.findtext("{*}NextContinuationToken"):
        return keys, token
    raise Refused("the listing is incomplete, and does not say how to go on")


class _S3File(HttpFile):
    @property
    def cache_key(self) -> str | None:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
        return f"{endpoint} {self.address.name}"


class _Object(Resource):
    def __init__(self, store: S3Store, bucket: str, key: str, query: Mapping[str, str]) -> None:
        super().__init__("", store.options.headers)
        self._store, self._bucket, self._key = store, bucket, key
        self._query = urlencode(sorted(query.items()), quote_via=quote)

    @property
    def _region(self) -> str:
        assert self._store.account
        return self._store.regions.get(self._bucket, self._store.account.region)

    async def url(self) -> URL:
        account = await self._store.current_account()
        host = f"s3.{self._region}.amazonaws.com{'.cn' * self._region.startswith('cn-')}"
        if account.endpoint:
            base = f"{account.endpoint.rstrip('/')}/{self._bucket}"
        elif re.fullmatch(r"[a-z0-9-]+", self._bucket):
            base = f"https://{self._bucket}.{host}"
        else:  # a dot would not fit the wildcard certificate
            base = f"https://{host}/{self._bucket}"
        return exact_url(f"{base}/{quote(self._key)}?{self._query}")

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        found = (await self._store.current_account()).credentials
        self._signed = found is not None
        if not self._signed:
            return self._headers
        frozen = await self._store.off_the_loop(found.get_frozen_credentials)
        request = AWSRequest(method, str(url), {**self._headers, **headers})
        S3SigV4Auth(frozen, "s3", self._region).add_auth(request)
        return dict(request.headers.items())

    def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        code = _field(body, "Code")
        cause = f"{status_line(response)} ({code})" if code else status_line(response)
        region = response.headers.get("x-amz-bucket-region") or _field(body, "Region")
        # Compared with what was sent: another request may have learnt the region meanwhile.
        sent = f"{response.url.host} {response.request_info.headers.get('Authorization')}"
        moved = re.fullmatch(r"[a-z0-9-]+", region) and (
            region != self._region or region not in sent
        )
        if moved and response.status in (301, 302, 307, 400):
            self._store.regions[self._bucket] = region
            return Moved()
        if code in _EXPIRED:
            self._store.stale = True  # a credentials file may have been renewed
            return Interrupted(f"{cause}: the credentials have expired")
        if not code or response.status >= 500 or response.status in (307, 429):
            return None
        if code in _BUSY:
            return Interrupted(cause)
        advice = _ADVICE.get(code)
        if code == "AccessDenied" and not self._signed:
            advice = "the request was unsigned; to sign it, set up AWS credentials"
        return Refused(f"{cause}: {advice}" if advice else cause)
