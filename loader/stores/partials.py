"""Telling whether the writer of a cache's partial file has gone, with or without locks.

A lock may be refused, or unseen from other machines. So the writer also signs its file.
"""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from loader.util import seeds
from loader.util.locks import lock

_SIGNATURE_BYTES = 128
# How long a file must have lain untouched, where nothing else shows that its writer has gone.
_UNSIGNED_SECONDS, _ELSEWHERE_SECONDS = 600, 24 * 3600


def _whereabouts() -> tuple[str, str]:
    """Name the kernel, within which locks are seen, and the container, which numbers processes."""
    kernel = container = socket.gethostname()
    with suppress(OSError):
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text()
        container += os.readlink("/proc/self/ns/pid")
    return seeds.digest(kernel)[:16], seeds.digest(container)[:16]


def sign(file: BinaryIO) -> None:
    lock(file, wait=False)
    file.write(json.dumps([*_whereabouts(), os.getpid()]).encode().ljust(_SIGNATURE_BYTES))
    file.flush()


def is_an_orphan(file: BinaryIO) -> bool:
    if (is_free := lock(file, wait=False)) is False:
        return False
    untouched = time.time() - os.fstat(file.fileno()).st_mtime
    match _signature(file), _whereabouts():
        case [kernel, container, int(pid)], here:
            if (kernel, container) == here and sys.platform != "win32":
                has_gone = not _is_running(pid)
            else:
                has_gone = kernel == here[0] and bool(is_free)
            return has_gone or untouched > _ELSEWHERE_SECONDS
    return untouched > _UNSIGNED_SECONDS


def _signature(file: BinaryIO) -> object:
    try:
        return json.loads(file.read(_SIGNATURE_BYTES))
    except ValueError:
        return None


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
