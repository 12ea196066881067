"""Writing a Range header, and reading what a response says of the bytes that it holds."""

import re
from typing import NamedTuple

import aiohttp

from loader.stores.failures import Refused


class Sent(NamedTuple):
    start: int
    stop: int
    size: int | None  # of the whole file


def span(first: int, stop: int | None, size: int | None) -> str:
    """Write a range, within `size` if that is known. A negative `first` counts from the end."""
    if size:
        stop = size if first < 0 else stop and min(stop, size)
        first = max(0, size + first) if first < 0 else first
    return f"{first}" if first < 0 else f"{first}-{'' if stop is None else stop - 1}"


def sent(response: aiohttp.ClientResponse) -> Sent | None:
    """Return the range sent, or None for the whole file. Some servers send a range as a 200."""
    found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", ""))
    if not found:
        if response.status == 206:
            raise Refused("the server sent a range with no valid Content-Range")
        return None
    start, stop, size = int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])
    if response.status == 200 and response.content_length == size:
        return None
    return Sent(start, stop if size is None else min(stop, size), size)


def size_in_refusal(response: aiohttp.ClientResponse) -> int | None:
    found = re.fullmatch(r"bytes \*/(\d+)", response.headers.get("Content-Range", ""))
    return int(found[1]) if found else None


def may_be_cut(response: aiohttp.ClientResponse, asked: str | None) -> bool:
    """Tell whether it claims to be the whole file, but is just as long as the range asked for."""
    first, _, last = (asked or "").partition("-")
    if not last or response.status != 200 or "Content-Range" in response.headers:
        return False
    return response.content_length == (int(last) + 1 - int(first) if first else int(last))
