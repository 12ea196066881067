"""The recent past of a stage's input, for positions that lie some records back."""

from bisect import bisect_right

from loader.records.chunk import Position, Trail


class History:
    """The trails of recent inputs. Only ever appended to, as chunks handed out refer to it."""

    def __init__(self, first: int, start: Position) -> None:
        self._first, self._start = first, start
        self._trails: list[tuple[int, Trail]] = []

    def append(self, first: int, trail: Trail) -> None:
        self._trails.append((first, trail))

    def _index(self, number: int) -> int:
        return bisect_right(self._trails, number, key=lambda entry: entry[0]) - 1

    def since(self, number: int) -> "History":
        """A history that need not reach back before input `number`."""
        stale = self._index(number)
        if 2 * stale <= len(self._trails):
            return self
        recent = History(self._first, self._start)
        recent._trails = self._trails[stale:]
        return recent

    def find(self, number: int) -> tuple[Trail, int]:
        first, trail = self._trails[self._index(number)]
        return trail, number - first

    def before(self, number: int) -> Position:
        if number == self._first:
            return self._start
        trail, index = self.find(number - 1)
        return trail.after(index)
