"""Importing what depends on an optional package."""

import importlib
from types import ModuleType

# By module: our extra, and the package.
_EXTRAS = {
    "PIL": ("images", "pillow"),
    "accelerate": ("transformers", "accelerate"),
    "av": ("media", "av"),
    "lightning": ("lightning", "lightning"),
    "matplotlib": ("plot", "matplotlib"),
    "ray": ("ray", "ray"),
    "simplejpeg": ("images", "simplejpeg"),
    "soxr": ("media", "soxr"),
    "torch": ("torch", "torch"),
    "transformers": ("transformers", "transformers"),
}


def imported(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not (found := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        message = f"this needs the `{found[0]}` extra: pip install {found[1]}"
        raise ModuleNotFoundError(message, name=error.name) from None
