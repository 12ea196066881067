"""Checks that make a bad argument fail at the call, not in the middle of an epoch."""

import enum
import math
import operator
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any, Final


class Autotune(enum.Enum):
    AUTOTUNE = "AUTOTUNE"

    def __repr__(self) -> str:
        return self.name


AUTOTUNE: Final = Autotune.AUTOTUNE
"""Pass this in place of a count of threads, connections or buffered records to have it chosen.

It is tuned as the stream runs for `num_parallel_calls` of `map` and `decode`, `concurrency` of
`fetch` and `connections` of `read`. Elsewhere it stands for a fixed default.
"""


def integer(name: str, value: Any, minimum: int | None = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def integer_or_default(name: str, value: Any, minimum: int = 1) -> int | None:
    """Both None and AUTOTUNE leave the choice to us."""
    return None if value is None or value is AUTOTUNE else integer(name, value, minimum)


def size(name: str, value: Any) -> tuple[int, int]:
    """Return the height and the width, for which one integer may stand."""
    sides = value if isinstance(value, list | tuple) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} is one integer or (height, width), not {value!r}")
    return integer(name, sides[0]), integer(name, sides[1])


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def not_negative(name: str, value: Any) -> float:
    is_zero = isinstance(value, Real) and not isinstance(value, bool) and float(value) == 0
    return 0.0 if is_zero else positive(name, value)


def flag_or_default(name: str, value: Any) -> None:
    if not isinstance(value, bool | None):
        raise TypeError(f"{name} must be True, False or None, not {value!r}")


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.lower()


def skips(on_error: Any) -> bool:
    return choice("on_error", on_error, ("raise", "skip")) == "skip"


def field_names(name: str, *values: str | Iterable[str]) -> tuple[str, ...]:
    """Flatten names given one by one or in lists."""
    names: list[Any] = []
    for value in values:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        names.extend(value if several else [value])
    if not all(isinstance(field, str) for field in names):
        raise TypeError(f"{name} takes field names as strings, not {names!r}")
    if not names:
        raise ValueError(f"{name} needs at least one field name")
    return tuple(names)
