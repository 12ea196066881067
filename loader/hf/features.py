"""The classes that describe columns."""

import copy
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Programs import these from here too, as they do from `datasets.features`.
from loader.hf.media import Audio, Image, Video  # noqa: F401

_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}


@dataclass
class Value:
    """A column of scalars. `dtype` names an Arrow type, and `id` is a label that nothing reads."""

    dtype: str
    id: str | None = None

    def __post_init__(self) -> None:
        self.dtype = _FLOATS.get(self.dtype, self.dtype)

    def __repr__(self) -> str:
        return f"Value({self.dtype!r})"


class ClassLabel:
    """A column of class numbers, in which -1 means no label.

    Give the classes' `names`, a `names_file` with one on each line, or only `num_classes`. `id` is
    a label that nothing reads. Classes that are missing, repeated or miscounted are a ValueError.
    """

    dtype = "int64"

    def __init__(
        self,
        num_classes: int | None = None,
        names: Iterable[str] | None = None,
        names_file: str | None = None,
        id: str | None = None,
    ) -> None:
        if names_file is not None:
            if names is not None:
                raise ValueError("give names or names_file, not both")
            names = filter(None, map(str.strip, Path(names_file).read_text("utf-8").splitlines()))
        if names is None and num_classes is None:
            raise ValueError("a ClassLabel needs num_classes, names or names_file")
        self.names = list(map(str, range(num_classes or 0)) if names is None else names)
        self.num_classes, self.id = len(self.names), id
        self._numbers = {str(name): number for number, name in enumerate(self.names)}
        if len(self._numbers) < self.num_classes:
            raise ValueError("the names of the classes must differ")
        if num_classes not in (None, self.num_classes):
            raise ValueError(f"num_classes is {num_classes}, but {self.num_classes} are named")

    def str2int(self, values: Any) -> Any:
        """Return the number of the name in `values`, or of each. A stranger is a ValueError."""
        if not isinstance(values, str):
            return [self.str2int(str(value)) for value in values]
        number = self._numbers.get(values, self._numbers.get(values.strip()))
        if number is None and not values.removeprefix("-").isdecimal():
            raise ValueError(f"no class is named {values!r}")
        return self.encode_example(int(values)) if number is None else number

    def int2str(self, values: Any) -> Any:
        """Return the name of the number in `values`, or of each. A stranger is a ValueError."""
        if isinstance(values, Iterable) and getattr(values, "ndim", None) != 0:
            return [self.int2str(value) for value in values]
        if not 0 <= values < self.num_classes:
            raise ValueError(f"no class has the number {values}")
        return str(self.names[operator.index(values)])

    def encode_example(self, example_data: Any) -> Any:
        """Return the number for `example_data`, a name or a number. A stranger is a ValueError."""
        if isinstance(example_data, str):
            return self.str2int(example_data)
        if not -1 <= example_data < self.num_classes:
            raise ValueError(f"no class has the number {example_data}")
        return int(example_data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassLabel) and self.names == other.names

    def __repr__(self) -> str:
        return f"ClassLabel(names={self.names!r})"


class Sequence:
    """The older name of `List`. If `feature` is a dict, it gives a dict of lists of `length`."""

    def __new__(cls, feature: Any = None, length: int = -1, id: str | None = None) -> Any:
        if cls is Sequence and isinstance(feature, Mapping):
            return {name: List(each, length, id) for name, each in feature.items()}
        return super().__new__(List if cls is Sequence else cls)


@dataclass
class List(Sequence):
    """A column of lists of `feature`, of any `length` by default. Nothing reads the label `id`."""

    feature: Any
    length: int = -1
    id: str | None = None

    def __post_init__(self) -> None:
        self.feature = normalised(self.feature)

    def __repr__(self) -> str:
        length = "" if self.length == -1 else f", length={self.length}"
        return f"{type(self).__name__}({self.feature}{length})"


class LargeList(List):
    """A `List` that Arrow stores with 64-bit offsets."""


@dataclass
class Json:
    """A column of any JSON values."""

    decode: bool = field(default=True, init=False)


@dataclass
class Translation:
    """A column of dicts that have a text for each of the `languages`."""

    languages: list[str]


@dataclass
class Array:
    """A column of nested lists of this `shape`, with numbers of this `dtype`."""

    shape: tuple[int | None, ...]
    dtype: str

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)


class Array2D(Array):
    """A column of nested lists, with a `shape` of two sizes and numbers of this `dtype`."""


class Array3D(Array):
    """A column of nested lists, with a `shape` of three sizes and numbers of this `dtype`."""


class Array4D(Array):
    """A column of nested lists, with a `shape` of four sizes and numbers of this `dtype`."""


class Array5D(Array):
    """A column of nested lists, with a `shape` of five sizes and numbers of this `dtype`."""


class Features(dict[str, Any]):
    """The feature of each column, by name. It takes the arguments of `dict`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(normalised(dict(*args, **kwargs)))

    def copy(self) -> "Features":
        """Return a copy that shares nothing with this one."""
        return copy.deepcopy(self)


def normalised(feature: Any) -> Any:
    """Turn `[feature]` into a `List`, and refuse what is no feature of ours."""
    if isinstance(feature, list | tuple):
        return List(feature[0])
    if isinstance(feature, Mapping):
        return {name: normalised(each) for name, each in feature.items()}
    if not type(feature).__module__.startswith("loader.hf."):
        raise TypeError(f"{feature!r} is no feature of loader.hf; import its class from there")
    return feature
