"""A lock that lets one process build a table while the others wait. It only saves them work."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock on a file, or go on without one where the file system has none to give."""
    with ExitStack() as stack:
        with suppress(OSError):
            while not _acquire(path, stack):
                stack.close()
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _acquire(path: Path, stack: ExitStack) -> bool:
    """Tell whether the file is still there once it is locked, as each holder removes it."""
    # NFS locks only a file, and only one that is open for writing.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may hold it too.
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
