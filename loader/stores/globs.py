"""Matching a glob against the keys of a remote listing."""

import re
from collections.abc import Iterable

from wcmatch import glob

from loader.stores.hidden import is_hidden_folder, warn_if_they_may_hold_data

_FLAGS = glob.GLOBSTAR | glob.FORCEUNIX


def fixed_prefix(pattern: str) -> str:
    """Return what comes before the first wildcard."""
    return re.split(r"[*?\[]", pattern, maxsplit=1)[0]


def reaches_into_folders(pattern: str) -> bool:
    rest = pattern[len(fixed_prefix(pattern)) :]
    return "/" in rest or "**" in rest


def matching(paths: Iterable[str], pattern: str) -> list[str]:
    matcher = glob.compile(pattern.replace("\\", "\\\\"), flags=_FLAGS)
    return sorted(path for path in paths if matcher.match(path))


def select(paths: Iterable[str], pattern: str) -> tuple[list[str], bool]:
    """Return the paths of a name, folder or glob, and whether non-shards may be among them."""
    known = set(paths)
    if pattern in known:
        return [pattern], False
    folder = f"{pattern.rstrip('/')}/" if pattern else ""
    inside = [path for path in known if path.startswith(folder)]
    if visible := [path for path in inside if not is_hidden(path[len(folder) :])]:
        hidden = (path[len(folder) :] for path in inside if len(visible) < len(inside))
        warn_if_they_may_hold_data(name for path in hidden for name in path.split("/")[:-1])
        return sorted(visible), True
    return matching(known, pattern), pattern.rpartition("/")[2] in ("*", "**")


def is_hidden(path: str) -> bool:
    *folders, name = path.split("/")
    return name.startswith(".") or any(map(is_hidden_folder, folders))
