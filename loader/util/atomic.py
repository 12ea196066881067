"""Writing a file so that it appears complete or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def appearing_whole(path: Path, *, replaces: bool = True) -> Iterator[BinaryIO]:
    """Without `replaces`, a file that somebody else has put there meanwhile stays."""
    # It is hidden from our listings. Processes on two machines may have the same id.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replaces:
            with suppress(OSError):  # Either it exists, or the file system has no links.
                os.link(partial, path)
        if replaces or not path.exists():
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
