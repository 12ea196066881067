"""An asyncio streaming data loader for model training, with exact resume."""

from loader.api.config import from_config
from loader.api.dataset import Dataset
from loader.api.joining import concat, mix
from loader.api.load_dataset import load_dataset
from loader.api.record_input import RecordInput
from loader.api.sources import from_items, read
from loader.api.stream import Stream
from loader.decoders.audio import Audio
from loader.decoders.images import Image
from loader.decoders.video import Video
from loader.errors import FetchError, FormatError, LoaderError, StateError
from loader.formats.tokens import Tokens
from loader.integrations.lockstep import lockstep
from loader.util.arguments import AUTOTUNE
from loader.writers import write

IterableDataset = Stream
"""Another name for `Stream`. The class with the methods of `datasets` is in `loader.hf`."""

__all__ = [
    "AUTOTUNE",
    "Audio",
    "Dataset",
    "FetchError",
    "FormatError",
    "Image",
    "IterableDataset",
    "LoaderError",
    "RecordInput",
    "StateError",
    "Stream",
    "Tokens",
    "Video",
    "concat",
    "from_config",
    "from_items",
    "load_dataset",
    "lockstep",
    "mix",
    "read",
    "write",
]
