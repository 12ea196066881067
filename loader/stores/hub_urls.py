"""The ways to name a file on the Hugging Face Hub."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

_PUBLIC = "https://huggingface.co"
_KIND = r"(?:(?P<kind>datasets|spaces|models)/)?"
_REPOSITORY = r"(?P<repository>(?!(?:datasets|spaces|buckets|api)/)[\w.{},-]+/[\w.{},-]+)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[\w.-]+|[^/]+)"
_HF = re.compile(rf"(?i:hf)://{_KIND}{_REPOSITORY}(?:@{_REVISION})?(?:/(?P<path>.*))?")
_PAGE = re.compile(rf"/{_KIND}{_REPOSITORY}/(?:resolve|blob)/{_REVISION}/(?P<path>[^?#]+)([?#].*)?")


def is_on(variable: str) -> bool:
    """Read a switch in the environment as the Hub's own libraries do."""
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or _PUBLIC).rstrip("/")


@dataclass(frozen=True)
class Repository:
    kind: str
    name: str
    revision: str | None

    @property
    def api(self) -> str:
        return f"{endpoint()}/api/{self.kind}/{self.name}"

    def download_url(self, commit: str, path: str) -> str:
        prefix = "" if self.kind == "models" else f"{self.kind}/"
        return f"{endpoint()}/{prefix}{self.name}/resolve/{commit}/{quote(path)}"

    def shown(self, path: str = "") -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.kind}/{self.name}{revision}/{path}".removesuffix("/")


def _page(url: str) -> re.Match[str] | None:
    hubs = (endpoint(), _PUBLIC, "https://hf.co")
    return next((_PAGE.fullmatch(url, len(hub)) for hub in hubs if url.startswith(f"{hub}/")), None)


def is_file_page(url: str) -> bool:
    return ("/resolve/" in url or "/blob/" in url) and bool(_page(url))


def parse(url: str) -> tuple[Repository, str]:
    """Return the repository, and the path or pattern in it."""
    page = _page(url)
    if not (match := page or _HF.fullmatch(url)):
        raise ValueError("a Hub URL is hf://datasets/owner/name[@revision]/path")
    revision = match["revision"] and unquote(match["revision"])
    revision = "refs/convert/parquet" if revision == "~parquet" else revision
    path = match["path"] or ""
    repository = Repository(match["kind"] or "models", match["repository"], revision)
    return repository, unquote(path) if page else path
