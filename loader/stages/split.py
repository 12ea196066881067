"""`split`: a filter that keeps the records whose keys hash into one part of a range.

Users' held-out sets depend on these exact hashes.
"""

import datetime
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

import numpy as np

from loader.plan import Stage
from loader.stages.filter import Filter
from loader.stages.parts.calls import Call
from loader.util import arguments

_HASH_BYTES = 6  # A float holds these exactly.


def _plain(value: Any) -> Any:
    """Make JSON that is equal for equal keys, whichever format they were read from."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float | Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, datetime.date | datetime.time | UUID):
        return str(value)
    kind = type(value).__name__
    raise TypeError(f"a {kind} cannot be a key for split, as it has no lasting value to hash")


def _field(name: str, record: Any) -> Any:
    if not isinstance(record, Mapping):
        raise TypeError(f"a {type(record).__name__} record has no fields; pass a function as key=")
    if name not in record:
        fields = ", ".join(map(str, record))
        raise KeyError(f"no field {name!r} to split by; pass key= one of {fields}")
    return record[name]


_encode = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class Split(Filter):
    field: str | None
    seed: int
    bounds: tuple[float, float]
    depth: int  # how many splits above it would hash alike

    signed = ("split", "field", "seed", "bounds", "depth")  # type: ignore[assignment]

    def keeps(self, result: Any) -> bool:
        text = f"{self.seed}{'+' * self.depth} {_encode(_plain(result))}"
        number = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_HASH_BYTES).digest())
        return self.bounds[0] <= number / (1 << 8 * _HASH_BYTES) < self.bounds[1]


def _depth(plan: Stage, field: str | None, seed: int) -> int:
    """A part's hashes all lie in one range, so splitting it by those would leave parts empty."""
    earlier = (s for s in plan.all_stages() if isinstance(s, Split) and s.seed == seed)
    alike = (s for s in earlier if s.field == field or None in (s.field, field))
    return max((split.depth + 1 for split in alike), default=0)


def splits(
    plan: Stage, fractions: Iterable[float], key: str | Callable[[Any], Any], seed: int
) -> list[Split]:
    if not isinstance(fractions, Iterable) or isinstance(fractions, Mapping):
        raise TypeError(f"fractions must be a list such as [0.9, 0.1], not {fractions!r}")
    edges = [0, *accumulate(arguments.not_negative("a fraction", each) for each in fractions)]
    if not math.isclose(edges[-1], 1, abs_tol=1e-6):
        raise ValueError(f"the fractions must add up to 1, not {edges[-1]:g}")
    edges = [round(edge / edges[-1], 12) for edge in edges]
    seed = arguments.integer("seed", seed, None)
    if isinstance(key, str):
        call, field = Call("split", partial(_field, key)), key
    else:
        arguments.function("key, unless it names a field,", key)
        call, field = Call.of("split", key), None
    depth = _depth(plan, field, seed)
    return [Split(plan, call, field, seed, bounds, depth) for bounds in pairwise(edges)]
