"""The folders that a listing does not enter."""

import warnings
from collections.abc import Iterable

_OF_TOOLS = ("__MACOSX", "__pycache__")


def is_hidden_folder(name: str) -> bool:
    return name.startswith((".", "__", "_temporary"))


def warn_if_they_may_hold_data(folders: Iterable[str]) -> None:
    """A class may be called `__background__`, and fastText's are called `__label__a`."""
    if doubtful := {name for name in folders if name.startswith("__") and name not in _OF_TOOLS}:
        warnings.warn(
            f"not reading {len(doubtful):,} folder(s) whose names start with __, such as "
            f"{min(doubtful)}; a glob such as */*.jpg reads them",
            stacklevel=1,
        )
