"""Importing what depends on an optional package."""

import importlib
from types import ModuleType

# By module: our extra, and the package.
_EXTRAS = {
    "PIL": ("images", "pillow"),
    "av": ("media", "av"),
    "matplotlib": ("plot", "matplotlib"),
    "ray": ("ray", "ray"),
    "simplejpeg": ("images", "simplejpeg"),
    "torch": ("torch", "torch"),
}


def imported(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not (found := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        message = f"this needs the `{found[0]}` extra: pip install {found[1]}"
        raise ModuleNotFoundError(message, name=error.name) from None
