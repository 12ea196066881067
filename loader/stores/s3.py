"""S3 and its look-alikes. botocore finds credentials and signs; the requests are our own."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

import aiohttp
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from msgspec.structs import replace
from yarl import URL

from loader.errors import FetchError
from loader.stores import aws, globs, prefixes
from loader.stores.base import Address, Listing, ShardFile
from loader.stores.client import Moved, Resource, exact_url, status_line
from loader.stores.failures import Doubted, Interrupted, Refused
from loader.stores.http import HttpFile, HttpStore
from loader.stores.prefixes import Page, Sizes
from loader.stores.retries import log

_CREDENTIALS = "the source of AWS credentials"  # It counts as a server that has answered.
_REGION = "x-amz-bucket-region"
_ELSEWHERE = {"IllegalLocationConstraintException", "PermanentRedirect"}
_REPLACED = {"InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired", "InvalidTokenId"}
_BUSY = {"RequestTimeout", "SlowDown"}
_ADVICE = {
    **dict.fromkeys(_ELSEWHERE, "the bucket is in another region; set AWS_REGION"),
    "SignatureDoesNotMatch": "the secret key is wrong",
    "InvalidAccessKeyId": "the access key is unknown; for a public bucket, pass anonymous=True",
    "RequestTimeTooSkewed": "this machine's clock is over 15 minutes off",
    "NoSuchBucket": "the bucket does not exist",
    "NoSuchKey": "there is no such file; a folder's name must end in /",
    "AccessDenied": "access is refused, or the file is missing and the bucket may not be listed",
}


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key


def _field(body: bytes, name: str) -> str:
    match = re.search(rb"<%b>([\w.-]{1,64})</" % name.encode(), body)
    return match[1].decode() if match else ""


class S3Store(HttpStore):
    def _set_up(self) -> None:
        super()._set_up()
        self._key = aws.environment()
        self.regions: dict[str, str] = {}  # by bucket, as redirects have told
        self._loading, self._listing = asyncio.Lock(), asyncio.Semaphore(prefixes.AT_ONCE)
        if self.options.storage_options:
            log.warning("s3:// URLs ignore storage_options; use AWS's settings, or anonymous=True")

    @classmethod
    def address(cls, url: str) -> Address:
        bucket, key = _split(url)
        if not re.fullmatch(r"[\w.{},-]+", bucket, re.ASCII):
            raise ValueError("an S3 URL is s3://bucket/key; credentials come from the environment")
        return Address("s3", f"s3://{bucket}/{key}", f"s3://{bucket}/{key}", f"/{bucket}/{key}")

    async def current_account(self) -> aws.Account:
        """Return the stream's account. It is looked up again only once S3 has refused it."""
        async with self._loading:
            if self._key not in self.options.kept:
                account = await self.off_the_loop(aws.Account, self.options.anonymous)
                if account.credentials is None and not self.options.anonymous:
                    # A metadata server that does not answer looks like having none.
                    if self.options.contacts.has_answered(_CREDENTIALS):
                        raise Interrupted("cannot get AWS credentials: those of before are gone")
                    log.info("no AWS credentials were found, so requests to S3 are unsigned")
                self.options.kept[self._key] = account
            return cast(aws.Account, self.options.kept[self._key])

    def forget(self, account: aws.Account) -> None:
        if self.options.kept.get(self._key) is account:
            del self.options.kept[self._key]

    async def off_the_loop(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self.threads.call(function, *arguments)
        except (BotoCoreError, ClientError, RuntimeError, ValueError, OSError) as error:
            cause = f"cannot get AWS credentials or settings: {error}"
        has_account = self._key in self.options.kept
        if has_account or self.options.contacts.has_answered(_CREDENTIALS):
            raise Interrupted(cause)
        raise Refused(cause)

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        address = self.address(url)
        bucket, pattern = _split(address.url)
        page = partial(self._page, bucket, address.name)
        if globs.fixed_prefix(pattern) == pattern and pattern[-1:] not in "/":
            if names_a_file(pattern):
                return Listing([address])  # It may be readable where it cannot be listed.
            try:
                nearby = (await page(pattern, True, None)).files
            except FetchError as error:
                if "AccessDenied" in error.cause:
                    return Listing([address])
                raise
            if pattern in nearby:
                return Listing([replace(address, size=nearby[pattern])])
            pattern += "/"
        keys = await prefixes.PrefixSearch(page).matching(pattern)
        found, unfiltered = globs.select(keys, pattern)
        files = [replace(self.address(f"s3://{bucket}/{key}"), size=keys[key]) for key in found]
        return Listing(files, unfiltered)

    async def _page(
        self, bucket: str, name: str, prefix: str, shallow: bool, token: str | None
    ) -> Page:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        if shallow:
            query["delimiter"] = "/"
        if token:
            query["continuation-token"] = token
        async with self._listing:
            return await self.client.fetch(_Object(self, bucket, "", query), name, _parsed)

    def file(self, address: Address, version: str | None) -> ShardFile:
        return _S3File(address, version, self, _Object(self, *_split(address.url), {}))


def _parsed(response: aiohttp.ClientResponse, body: bytes) -> Page:
    root = None
    with suppress(ElementTree.ParseError):
        root = ElementTree.fromstring(body)
    if root is None or not root.tag.endswith("ListBucketResult"):
        raise Interrupted(f"the answer is not an S3 listing, but {response.content_type}")
    decode = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
    keys: Sizes = {}
    for entry in root.iterfind("{*}Contents"):
        size = entry.findtext("{*}Size", "")
        if not (key := decode(entry.findtext("{*}Key", ""))).endswith("/"):  # Those mark folders.
            keys[key] = int(size) if size.isdecimal() else None
    folders = [decode(p.text or "") for p in root.iterfind("{*}CommonPrefixes/{*}Prefix")]
    if root.findtext("{*}IsTruncated") != "true":
        return Page(keys, folders)
    if token := root.findtext("{*}NextContinuationToken"):
        return Page(keys, folders, token)
    raise Refused("the listing is incomplete, and does not say how to go on")


class _S3File(HttpFile):
    @property
    def cache_key(self) -> str | None:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
        return f"{endpoint} {self.address.name}"


class _Object(Resource):
    def __init__(self, store: S3Store, bucket: str, key: str, query: Mapping[str, str]) -> None:
        super().__init__("", store.options.headers, f"s3://{bucket}")
        self._store, self._bucket, self._key = store, bucket, key
        self._query = urlencode(sorted(query.items()), quote_via=quote)

    @property
    def _region(self) -> str:
        return self._store.regions.get(self._bucket, self._account.region)

    async def url(self) -> URL:
        self._account = await self._store.current_account()
        self.ca_bundle = self._account.ca_bundle
        base = self._account.bucket_url(self._bucket, self._region)
        return exact_url(f"{base}/{quote(self._key)}?{self._query}")

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        if (found := self._account.credentials) is None:
            return self._headers
        frozen = await self._store.off_the_loop(found.get_frozen_credentials)
        self._store.options.contacts.note(_CREDENTIALS)
        request = AWSRequest(method, str(url), {**self._headers, **headers})
        S3SigV4Auth(frozen, "s3", self._region).add_auth(request)
        return dict(request.headers.items())

    async def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        code = _field(body, "Code")
        cause = f"{status_line(response)} ({code})" if code else status_line(response)
        region = response.headers.get(_REGION) or _field(body, "Region")
        if not region and (code in _ELSEWHERE or (response.status == 301 and not code)):
            region = await _Bucket(self._store, self._bucket, "", {}).region()
        # Compared with what was sent: another request may have learnt the region meanwhile.
        sent = f"{response.url.host} {response.request_info.headers.get('Authorization')}"
        moved = re.fullmatch(r"[a-z0-9-]+", region) and (
            region != self._region or region not in sent
        )
        if moved and response.status in (301, 302, 307, 400):
            self._store.regions[self._bucket] = region
            return Moved()
        if code in _EXPIRED:
            self._store.forget(self._account)  # A credentials file may have been renewed.
            return Interrupted(f"{cause}: the credentials have expired")
        if not code or response.status >= 500 or response.status in (307, 429):
            return None
        if code in _BUSY:
            return Interrupted(cause)
        advice = _ADVICE.get(code)
        if code == "AccessDenied" and self._account.credentials is None:
            advice = "the request was unsigned; to sign it, set up AWS credentials"
        cause = f"{cause}: {advice}" if advice else cause
        if response.status in (400, 403):
            self._store.forget(self._account)  # The user may mend it before the next iteration.
        has_worked = self._store.options.contacts.has_answered(f"s3://{self._bucket}")
        return Doubted(cause) if code in _REPLACED and has_worked else Refused(cause)


class _Bucket(_Object):
    """HeadBucket tells a bucket's region, even as it refuses."""

    async def region(self) -> str:
        self._told = ""
        with suppress(Refused):
            async with self._store.client.request(self, method="HEAD") as response:
                self._told = response.headers.get(_REGION, "")
        return self._told

    async def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        self._told = response.headers.get(_REGION, "")
        return Refused() if self._told else None
