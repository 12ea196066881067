"""Which servers have answered since a stream was made. That tells an outage from a wrong URL.

The table is the process's, because the sources of a mix share their stores. A DataLoader's
workers end with each epoch, so they leave what they learn in a temporary file for the next ones.
"""

import atexit
import os
import tempfile
import time
from contextlib import suppress
from typing import Any, Self

from loader.util import seeds

_answered: dict[str, int] = {}  # when, by a hash of the server's name
_NOTES, _OWNER = f"shardloader-{os.urandom(12).hex()}.servers", os.getpid()


def _path(name: str) -> str:
    return os.path.join(tempfile.gettempdir(), name)


@atexit.register
def _remove_notes() -> None:
    if os.getpid() == _OWNER:
        with suppress(OSError):
            os.remove(_path(_NOTES))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


class Contacts:
    def __init__(self) -> None:
        self._since, self._owner, self._notes = time.time_ns(), _OWNER, _NOTES
        self._known: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        recent = {key for key, when in _answered.copy().items() if when >= self._since}
        return vars(self) | {"_known": self._known | recent}

    def since_ever(self) -> Self:
        """Return a copy that also counts the answers from before the stream was made."""
        other = type(self)()
        vars(other).update(vars(self), _since=0)
        return other

    def has_answered(self, server: str) -> bool:
        key = seeds.digest(server)
        if _answered.get(key, -1) >= self._since or key in self._known:
            return True
        with suppress(OSError, ValueError), open(_path(self._notes), opener=_private) as notes:
            self._known |= {k for k, when in map(str.split, notes) if int(when) >= self._since}
        return key in self._known

    def note(self, server: str) -> None:
        key, now = seeds.digest(server), time.time_ns()
        if os.getpid() != self._owner and not self.has_answered(server):
            with suppress(OSError), open(_path(self._notes), "a", opener=_private) as notes:
                notes.write(f"{key} {now}\n")
        _answered[key] = now
