"""An asyncio streaming data loader for model training, with exact resume."""

from loader.arguments import AUTOTUNE
from loader.config import from_config
from loader.dataset import Dataset
from loader.errors import FetchError, FormatError, LoaderError, StateError
from loader.integrations.lockstep import lockstep
from loader.load import load_dataset
from loader.record_input import RecordInput
from loader.sources import from_items, mix, read
from loader.stream import Stream
from loader.writers import write

IterableDataset = Stream

__all__ = [
    "AUTOTUNE",
    "Dataset",
    "FetchError",
    "FormatError",
    "IterableDataset",
    "LoaderError",
    "RecordInput",
    "StateError",
    "Stream",
    "from_config",
    "from_items",
    "load_dataset",
    "lockstep",
    "mix",
    "read",
    "write",
]
