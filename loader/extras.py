"""Importing what depends on an optional package."""

import importlib
from types import ModuleType


def imported(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "ray"):
            raise
        message = f"this needs the `{error.name}` extra: pip install {error.name}"
        raise ModuleNotFoundError(message, name=error.name) from None
