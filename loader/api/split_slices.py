"""What `split=` can say: `train`, `train[:100]`, `train[10%:]`, or several joined with `+`."""

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

_BOUND = r"(-?\d[\d_]*%?)?"
_SLICE = re.compile(rf"(.+)\[{_BOUND}:{_BOUND}\]")


class Part(NamedTuple):
    split: str
    start: str | None = None
    stop: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.stop is None

    def bounds(self, count: Callable[[], int]) -> tuple[int, int | None]:
        """Counting may read the whole split, so it is left to the bounds that need it."""
        count = cache(count)
        in_percent = "%" in f"{self.start}{self.stop}"  # As in `datasets`, one sign serves both.

        def row(bound: str) -> int:
            number = int(bound.rstrip("%"))
            if in_percent:
                if abs(number) > 100:
                    raise ValueError(f"a split has no {number}%; it ends at 100%")
                number = round(number * count() / 100)
            return max(0, count() + number) if number < 0 else number

        start = row(self.start) if self.start else 0
        return start, max(start, row(self.stop)) if self.stop else None


def parts_of(text: str, splits: Collection[str]) -> list[Part]:
    if text in splits:
        return [Part(text)]
    if text == "all":
        return [*map(Part, splits)]
    parts = []
    for term in map(str.strip, text.split("+")):
        parts.append(Part(*match.groups()) if (match := _SLICE.fullmatch(term)) else Part(term))
        if parts[-1].split not in splits:
            raise ValueError(f"there is no split {term!r}; choose from {', '.join(splits)}")
    return parts
