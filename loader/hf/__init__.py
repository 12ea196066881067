"""The streaming names of Hugging Face `datasets`: `import loader.hf as datasets`."""

from typing import NoReturn

from loader.hf import distributed, utils
from loader.hf.combine import concatenate_datasets, interleave_datasets
from loader.hf.dataset import Dataset, DatasetDict
from loader.hf.features import (
    Array2D,
    Array3D,
    Array4D,
    Array5D,
    ClassLabel,
    Features,
    Json,
    LargeList,
    List,
    Sequence,
    Translation,
    Value,
)
from loader.hf.info import DatasetInfo, Split
from loader.hf.iterable import IterableColumn, IterableDataset
from loader.hf.load import load_dataset
from loader.hf.media import Audio, Image, Video
from loader.hf.refusals import refused
from loader.hf.splits import IterableDatasetDict
from loader.hf.utils import disable_progress_bar, disable_progress_bars, logging

load_from_disk = refused("load_from_disk", 'call load_dataset("arrow", data_dir=…, streaming=True)')
load_dataset_builder = refused("load_dataset_builder", "load_dataset(…).features has the features")

__all__ = [
    "Array2D",
    "Array3D",
    "Array4D",
    "Array5D",
    "Audio",
    "ClassLabel",
    "Dataset",
    "DatasetDict",
    "DatasetInfo",
    "Features",
    "Image",
    "IterableColumn",
    "IterableDataset",
    "IterableDatasetDict",
    "Json",
    "LargeList",
    "List",
    "Sequence",
    "Split",
    "Translation",
    "Value",
    "Video",
    "concatenate_datasets",
    "disable_progress_bar",
    "disable_progress_bars",
    "distributed",
    "interleave_datasets",
    "load_dataset",
    "load_dataset_builder",
    "load_from_disk",
    "logging",
    "utils",
]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"loader.hf does not support {name}; it has the streaming part of `datasets`, and "
        "`import loader` has the rest of what we offer"
    )
