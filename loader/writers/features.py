"""Carrying the class names and media marks of Hugging Face `datasets` into written shards."""

import json
import re
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

from loader.runtime.iterators import StreamIterator

_WORTH_KEEPING = re.compile(r'"_type": "(Image|Audio|Video|ClassLabel)"')


def features_beside(source: StreamIterator | None) -> Iterator[Mapping[str, Any] | None]:
    """Return an iterator with the features of each record that an unused `source` hands out."""
    if source is None:
        return repeat(None)
    waiting: deque[Mapping[str, Any] | None] = deque()
    source.on_block = lambda block: waiting.extend(block.features())
    return (waiting.popleft() for _ in repeat(None))


class ShardFeatures:
    """The features on which the records of one shard agree."""

    def __init__(self) -> None:
        self._seen: dict[str, list[Any]] = {}
        self._last: Mapping[str, Any] | None = None

    def add(self, features: Mapping[str, Any] | None) -> None:
        if features and features is not self._last:
            for name, (feature, _) in features.items():
                if feature not in (seen := self._seen.setdefault(name, [])):
                    seen.append(feature)
        self._last = features

    def metadata(self) -> dict[str, str] | None:
        kept = {}
        for name, seen in self._seen.items():
            if not _WORTH_KEEPING.search(json.dumps(seen)):
                continue
            if len(seen) == 1:
                kept[name] = seen[0]
            else:
                warnings.warn(
                    f"the shards that were read describe the column {name!r} differently, so it is "
                    "written with no class names or media mark; decode(class_names=True) first",
                    stacklevel=2,
                )
        return {"huggingface": json.dumps({"info": {"features": kept}})} if kept else None
