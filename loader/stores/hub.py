"""The Hugging Face Hub. A revision is resolved once, and every file is read at that commit."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, urljoin

import aiohttp
from yarl import URL

from loader.errors import FetchError
from loader.stores import globs, hub_urls
from loader.stores.base import Address, Listing, ShardFile
from loader.stores.client import Moved, Resource, exact_url, origin, status_line
from loader.stores.failures import Doubted, Interrupted, Refused
from loader.stores.http import HttpFile, HttpStore
from loader.stores.hub_urls import Repository
from loader.stores.retries import log

_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_CHECK_THE_TOKEN = "that your token is valid and may read it (`hf auth login`)"
_NO_ENTRY = "there is no such file or folder"


def _saved_token() -> str | None:
    if hub_urls.is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    from huggingface_hub import get_token

    return get_token()


class HubStore(HttpStore):
    def _set_up(self) -> None:
        super()._set_up()
        self._authorization: dict[str, str] | None = None
        self._logging_in, self._locating = asyncio.Lock(), asyncio.Lock()
        self._trees: dict[tuple[Repository, str, bool], dict[str, Address | None]] = {}

    @classmethod
    def address(cls, url: str) -> Address:
        return _address(*hub_urls.parse(url), url)

    @property
    def uses_the_saved_token(self) -> bool:
        is_given = any(name.lower() == "authorization" for name in self.options.headers)
        return self.options.token is None and not self.options.anonymous and not is_given

    async def authorization(self, *, afresh: bool = False) -> dict[str, str]:
        async with self._logging_in:
            if self._authorization is None or afresh:
                token = self.options.token
                if self.uses_the_saved_token:
                    token = await self.threads.call(_saved_token)
                self._authorization = {"Authorization": f"Bearer {token}"} if token else {}
        return self._authorization

    async def _commit(self, repository: Repository) -> str:
        url = f"{repository.api}/revision/{quote(repository.revision or 'main', safe='')}"
        if url not in self.options.commits:
            resource = _HubResource(self, f"{url}?expand=sha", repository.shown())
            commit = await self.client.fetch(resource, repository.shown(), _commit_of)
            self.options.commits.setdefault(url, commit)
        return self.options.commits[url]

    async def locate(self, url: str) -> Address:
        repository, path = hub_urls.parse(url)
        async with self._locating:
            commit = await self._commit(repository)
        return _address(repository, path, repository.download_url(commit, path))

    async def tree(
        self, repository: Repository, folder: str = "", recursive: bool = True
    ) -> Mapping[str, Address | None]:
        """Return the entries of a folder by path, with None for each folder among them."""
        if (repository, folder, recursive) not in self._trees:
            commit = await self._commit(repository)
            entries: dict[str, Address | None] = {}
            url = f"{repository.api}/tree/{commit}/{quote(folder, safe='')}".removesuffix("/")
            following: str | None = url + "?recursive=true" * recursive
            parse = partial(_entries, repository, commit)
            while following:
                resource = _HubResource(self, following, repository.shown())
                try:
                    page, following = await self.client.fetch(resource, repository.shown(), parse)
                except FetchError as error:
                    if entries or not error.cause.endswith(_NO_ENTRY):
                        raise
                    break
                entries |= page
            self._trees[repository, folder, recursive] = entries
        return self._trees[repository, folder, recursive]

    async def list(self, url: str, names_a_file: Callable[[str], object]) -> Listing:
        repository, pattern = hub_urls.parse(url)
        pattern = pattern.rstrip("/")
        folder = globs.fixed_prefix(pattern).rpartition("/")[0]
        entries = await self.tree(
            repository, folder, not pattern or globs.reaches_into_folders(pattern)
        )
        if file := entries.get(pattern):
            return Listing([file])
        if pattern in entries:
            entries = await self.tree(repository, pattern)
        files = {path: file for path, file in entries.items() if file}
        found, unfiltered = globs.select(files, pattern)
        return Listing([files[path] for path in found], unfiltered)

    def file(self, address: Address, version: str | None) -> ShardFile:
        resource = _HubResource(self, address.url, address.name)
        resource.signs_range = address.redirects
        return _HubFile(address, version, self, resource)


def _address(repository: Repository, path: str, url: str, **listed: Any) -> Address:
    # No revision in the path: a run may be resumed at the commit that it began with.
    identity = f"/{repository.kind}/{repository.name}/{path}"
    return Address("hf", url, repository.shown(path), identity, **listed)


@contextmanager
def _expecting_the_api(response: aiohttp.ClientResponse) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError):
        kind = "an HTML page" if response.content_type == "text/html" else response.content_type
        raise Interrupted(f"the answer is not what the Hub's API gives, but {kind}") from None


def _commit_of(response: aiohttp.ClientResponse, body: bytes) -> str:
    with _expecting_the_api(response):
        return quote(json.loads(body)["sha"], safe="")


def _entries(
    repository: Repository, commit: str, response: aiohttp.ClientResponse, body: bytes
) -> tuple[dict[str, Address | None], str | None]:
    def file(entry: Any) -> Address:
        path, large = entry["path"], entry.get("lfs")
        url = repository.download_url(commit, path)
        tag, redirects = (large or entry)["oid"], bool(large or entry.get("xetHash"))
        return _address(repository, path, url, tag=tag, size=entry["size"], redirects=redirects)

    with _expecting_the_api(response):
        entries = {e["path"]: file(e) if e["type"] == "file" else None for e in json.loads(body)}
    # Read from the header itself, since aiohttp's `links` would rewrite the cursor's escapes.
    link = re.search(r'<([^>]+)>\s*;\s*rel="?next', ",".join(response.headers.getall("Link", [])))
    return entries, link and urljoin(str(response.url), link[1])


class _HubFile(HttpFile):
    @property
    def cache_key(self) -> str | None:
        return f"{hub_urls.endpoint()}{self.address.path}"

    def _pin_to(self, response: aiohttp.ClientResponse, size: int | None) -> None:
        super()._pin_to(response, size)
        self._store.options.contacts.note(f"the files of {self._resource.server}")


class _HubResource(Resource):
    is_rationed = True

    def __init__(self, store: HubStore, url: str, name: str) -> None:
        repository = "/".join(name.split("/", 5)[:5])
        super().__init__(url, store.options.headers, repository)
        self._store = store

    async def credentials(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> Mapping[str, str]:
        if origin(url) != origin(exact_url(hub_urls.endpoint())):
            return {}  # a listing's next page may point anywhere
        if any(name.lower() == "authorization" for name in self._headers):
            return self._headers
        return {**self._headers, **await self._store.authorization()}

    async def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> Exception | None:
        code, status = response.headers.get("X-Error-Code"), response.status
        sent = response.request_info.headers.get("Authorization")
        is_ours = origin(response.url) == origin(exact_url(hub_urls.endpoint()))
        may_be_renewed = is_ours and self._store.uses_the_saved_token
        if may_be_renewed and (status in (401, 403) or code == "RepoNotFound"):
            saved = (await self._store.authorization(afresh=True)).get("Authorization")
            if saved and saved != sent:
                log.info("%s: trying the Hub token that has been saved since", self.server)
                return Moved()
        if code == "GatedRepo":
            how = "with the account that your token is for" if sent else f"then {_LOG_IN}"
            advice = f"the repository is gated: accept its terms on its page on the Hub, {how}"
        elif code == "RevisionNotFound":
            advice = "the repository has no such revision; check the branch, tag or commit"
        elif code == "EntryNotFound":
            advice = _NO_ENTRY
        elif code == "RepoNotFound" or status == 401:
            how = _CHECK_THE_TOKEN if sent else _LOG_IN
            advice = f"the repository does not exist, or is private: check its name, and {how}"
        elif code and status != 429 and status < 500:
            advice = f"{code}: {response.headers.get('X-Error-Message', '')}"
        else:
            return None
        cause = f"{status_line(response)}; {advice}"
        # The old token may end a moment before the new one is saved. A gated repository answers
        # listings without any, so there only an earlier file shows that the token has worked.
        proof = f"the files of {self.server}" if code == "GatedRepo" else str(self.server)
        if may_be_renewed and status == 401 and self._store.options.contacts.has_answered(proof):
            return Doubted(cause)
        return Refused(cause)
