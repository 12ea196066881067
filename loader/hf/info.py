"""What is known about a data set beside its rows."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NoReturn

from loader.hf.features import Features


class Split(StrEnum):
    """The usual names of splits."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """It holds only the `features`. Asking for any other field is an AttributeError."""

    features: Features | None = None

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"loader.hf does not support info.{name}; it has the features, .stream.count() counts "
            "the rows, and huggingface_hub.DatasetCard has the rest"
        )
