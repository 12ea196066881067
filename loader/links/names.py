"""Where a name in the data leads, and whether that is under a folder that the user has named."""

import errno
import math
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from loader.errors import FetchError
from loader.stores import SCHEME, hub_urls, scheme_of
from loader.stores.local import path_of

# Servers differ in what they take for a step up, so every spelling counts.
_STEPS_UP = re.compile(r"(^|[/\\])\.\.($|[/\\;])")
_PORTS = {"http": 80, "https": 443}
_LONGEST_NAME, _LONGEST_SHOWN = 65_536, 200
# These failures say nothing about the link.
OF_THIS_MACHINE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_HOW_TO_ALLOW = "name its folder in base= or allow="


class Place(NamedTuple):
    """A URL or a path in a form that can be compared."""

    site: tuple[object, ...]
    path: str

    @classmethod
    def of(cls, url: str) -> Self:
        scheme = _scheme(url)
        if scheme == "file":
            return cls((scheme,), os.path.abspath(path_of(url)).replace(os.sep, "/"))
        if scheme == "hf":
            repository, path = hub_urls.parse(url)
            return cls((scheme, repository), f"/{path}")
        if scheme not in _PORTS:
            bucket, _, key = url.partition("://")[2].partition("/")
            return cls((scheme, bucket), f"/{key}")
        parts = urlsplit(url)
        if not parts.hostname or "\\" in parts.netloc:
            raise ValueError(f"the {scheme}:// URL has no valid host")
        return cls((scheme, parts.hostname, parts.port or _PORTS[scheme]), unquote(parts.path))

    def holds(self, other: "Place") -> bool:
        folder = self.path.rstrip("/") + "/"
        is_below = self.site == other.site and f"{other.path}/".startswith(folder)
        return is_below and not _STEPS_UP.search(unquote(other.path[len(folder) - 1 :]))


class Link(NamedTuple):
    url: str
    scheme: str  # of its store
    site: tuple[object, ...]
    is_trusted: bool


@dataclass(frozen=True, repr=False)
class Folders:
    """These are `base` and `allow`. Local ones are absolute, so that workers find them too."""

    base: str | None
    places: tuple[Place, ...]

    @classmethod
    def of(cls, base: Any, allow: Any) -> Self:
        several = isinstance(allow, Iterable) and not isinstance(allow, str)
        allowed = [_folder("allow", each) for each in (allow if several else [allow])]
        base = None if base is None else _folder("base", base)
        return cls(base, tuple(map(Place.of, [*filter(None, [base]), *allowed])))

    def hold(self, url: str) -> bool:
        place = Place.of(url)
        return any(folder.holds(place) for folder in self.places)

    def link(self, name: Any) -> Link:
        """Raise FetchError for a name that is not to be fetched."""
        text = _text(name)
        try:
            url = text if SCHEME.match(text) or os.path.isabs(text) else self._under_base(text)
            place = Place.of(url)
            is_trusted = any(folder.holds(place) for folder in self.places)
            scheme = scheme_of(url) if is_trusted else _scheme(url)
        except ValueError:  # Its text may quote a password.
            raise failure("not a valid URL", text) from None
        # A local path is judged as it is opened, when its symbolic links are known.
        if not is_trusted and scheme not in ("file", *_PORTS):
            raise failure(f"not allowed: {_HOW_TO_ALLOW}", text)
        return Link(url, "http" if scheme in _PORTS else scheme, place.site, is_trusted)

    def _under_base(self, name: str) -> str:
        if self.base is None:
            raise failure("not allowed: a relative name needs base=", name)
        path = posixpath.normpath(name)
        if _STEPS_UP.search(path):
            raise failure("not allowed: it leads out of base", name)
        if _scheme(self.base) not in _PORTS:
            return f"{self.base.rstrip('/')}/{path}"
        folder, mark, signature = self.base.partition("?")
        return f"{folder.rstrip('/')}/{quote(path)}{mark}{signature}"

    def real_folders(self) -> list[Place]:
        """Resolve the symbolic links in the local folders' paths. This may block."""
        return [Place.of(os.path.realpath(p.path)) for p in self.places if p.site == ("file",)]


def real_path(url: str, real_folders: list[Place]) -> str:
    """Return the path with its symbolic links resolved, if that is in one of the folders."""
    path = os.path.realpath(path_of(url))
    if not any(folder.holds(Place.of(path)) for folder in real_folders):
        where = "" if path == os.path.abspath(path_of(url)) else "a symbolic link leads outside; "
        raise FetchError(f"not allowed: {where}{_HOW_TO_ALLOW}")
    return path


def failure(cause: str, name: str) -> FetchError:
    """Show the name without a password or a query, and on one line."""
    if SCHEME.match(name):
        name = re.sub(r"(?s)(?<=://)[^/]*@|[?#].*", "", name)
    return FetchError(f"{cause}, for {name[:_LONGEST_SHOWN]!r}")


def _scheme(url: str) -> str:
    return found[1].lower() if (found := SCHEME.match(url)) else "file"


def _text(name: Any) -> str:
    if isinstance(name, float) and math.isnan(name):  # That is how pandas writes a missing one.
        name = None
    if not isinstance(name, str | bytes | os.PathLike | None):
        raise TypeError(f"the field must hold a name, not a {type(name).__name__}")
    text = os.fsdecode(name or "")
    if SCHEME.match(text.lstrip()) or isinstance(name, bytes):
        text = text.strip()
    if not text:
        raise FetchError("no name: the field is empty")
    if len(text) > _LONGEST_NAME or re.search(r"[\x00-\x1f]", text):
        raise failure("not a valid name", text)
    return text


def _folder(option: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{option} takes paths and URLs, not {type(value).__name__}")
    text = os.fsdecode(value)
    if not text or scheme_of(text) == "pipe":
        raise ValueError(f"{option} must name a folder, by a path or a URL")
    return os.path.abspath(path_of(text)) if _scheme(text) == "file" else text
