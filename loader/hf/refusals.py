"""Errors for what `datasets` has and this package lacks. Each names the nearest thing."""

from collections.abc import Callable
from typing import Any, NoReturn


def unsupported(name: str, nearest: str) -> NotImplementedError:
    return NotImplementedError(f"loader.hf does not support {name}; {nearest}")


def refused(name: str, nearest: str) -> Callable[..., NoReturn]:
    """Return a function that raises, so that a program may import it and never call it."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(name, nearest)

    refuse.__doc__ = f"Raise NotImplementedError; {nearest}."
    return refuse


def check_unset(nearest: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise unsupported(f"{name}=", nearest)
