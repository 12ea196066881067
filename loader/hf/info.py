"""What is known about a data set beside its rows."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, NoReturn

from loader.hf.features import Features


class Split(StrEnum):
    """The usual names of splits."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


class SplitInfo(NamedTuple):
    """What a Hub card says of the split `name`: its `num_bytes`, and its `num_examples` rows."""

    name: str
    num_bytes: int
    num_examples: int


class DatasetInfo:
    """It holds the `features`, and the `splits` that a Hub card lists. Both are None by default.

    Asking for any other field, or setting one, is an AttributeError.
    """

    features: Features | None
    splits: Mapping[str, SplitInfo] | None

    def __init__(
        self, *, features: Features | None = None, splits: Mapping[str, SplitInfo] | None = None
    ) -> None:
        vars(self).update(features=features, splits=splits)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"loader.hf does not support setting info.{name}; cast sets features")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"loader.hf does not support info.{name}; it has the features and the splits, and "
            "huggingface_hub.DatasetCard has the rest"
        )

    def __repr__(self) -> str:
        return f"DatasetInfo(features={self.features}, splits={self.splits})"
