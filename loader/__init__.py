"""An asyncio streaming data loader for model training, with exact resume."""

from loader.arguments import AUTOTUNE
from loader.errors import FetchError, FormatError, LoaderError, StateError
from loader.integrations.lockstep import lockstep
from loader.load import load_dataset
from loader.sources import from_items, mix, read
from loader.stream import Stream

IterableDataset = Stream

__all__ = [
    "AUTOTUNE",
    "FetchError",
    "FormatError",
    "IterableDataset",
    "LoaderError",
    "StateError",
    "Stream",
    "from_items",
    "load_dataset",
    "lockstep",
    "mix",
    "read",
]
