"""Locks on files, where the system has them. They only save work: nothing may depend on one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def lock(file: BinaryIO, *, wait: bool) -> bool | None:
    """Return whether we got the lock, or None where there are no locks.

    NFS locks only a file that is open for writing.
    """
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        return None
    return True


def unlock(file: BinaryIO) -> None:
    """Closing is not enough, as a forked child may share the descriptor."""
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)


def is_in_place(file: BinaryIO) -> bool:
    """Tell whether the file still has its name, which another may have been given since."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except OSError:
        return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock on a file that exists only for that, and which each holder removes."""
    with ExitStack() as stack:
        with suppress(OSError):
            while True:
                file = stack.enter_context(open(path, "a+b"))
                stack.callback(unlock, file)
                if not lock(file, wait=True) or is_in_place(file):
                    break
                stack.close()
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
