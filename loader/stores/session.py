"""An aiohttp session set up for long downloads of exact bytes."""

import os
import socket
import weakref
from typing import Any

import aiohttp
from aiohttp.abc import AbstractCookieJar

_NEVER_SECONDS = 1e7

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def new_socket(info: Any) -> socket.socket:
    created = socket.socket(*info[:3])
    _sockets.add(created)
    return created


def _disown_sockets() -> None:
    """Let go of the parent's connections, which a forked child would hold open for life."""
    # The numbers stay taken, since the inherited objects may still close them.
    if inherited := [number for number in (s.fileno() for s in _sockets) if number >= 0]:
        with open(os.devnull, "rb") as null:
            for number in inherited:
                os.dup2(null.fileno(), number, inheritable=False)
    _sockets.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_sockets)


class _Connector(aiohttp.TCPConnector):
    async def _wrap_create_connection(self, *arguments: Any, **options: Any) -> Any:
        """Lift the loop's own limit on a TLS handshake, for which aiohttp has no setting."""
        if options.get("ssl"):
            options["ssl_handshake_timeout"] = _NEVER_SECONDS
        return await super()._wrap_create_connection(*arguments, **options)


def new_session(
    cookies: AbstractCookieJar | None = None, **connecting: Any
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Every open shard needs its connection: a cap could leave the ring's head without one.
        connector=_Connector(limit=0, **{"socket_factory": new_socket, **connecting}),
        cookie_jar=cookies,
        # aiohttp's timers would count the time in which the loop is blocked. `Client` has ours.
        timeout=aiohttp.ClientTimeout(total=None),
        # Offsets must count the file's bytes as they are stored.
        headers={"Accept-Encoding": "identity", "User-Agent": "shardloader"},
        auto_decompress=False,
    )
