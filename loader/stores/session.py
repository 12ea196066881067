"""An aiohttp session set up for long downloads of exact bytes."""

import os
import socket
import weakref
from typing import Any

import aiohttp

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _new_socket(info: Any) -> socket.socket:
    created = socket.socket(*info[:3])
    _sockets.add(created)
    return created


def _disown_sockets() -> None:
    """A forked child would hold its parent's connections open for as long as it lives."""
    # The numbers stay taken, since the inherited objects may still close them.
    if inherited := [number for number in (s.fileno() for s in _sockets) if number >= 0]:
        with open(os.devnull, "rb") as null:
            for number in inherited:
                os.dup2(null.fileno(), number, inheritable=False)
    _sockets.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_sockets)


def new_session(read_timeout: float, piece_bytes: int) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Every open shard needs its connection: a cap could leave the ring's head without one.
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_new_socket),
        timeout=aiohttp.ClientTimeout(
            total=None, sock_connect=read_timeout, sock_read=read_timeout
        ),
        # Offsets must count the file's bytes as they are stored.
        headers={"Accept-Encoding": "identity", "User-Agent": "shardloader"},
        auto_decompress=False,
        read_bufsize=piece_bytes // 2,
    )
