"""CSV rows cut straight from their bytes. The `csv` module holds a cell six times over."""

import codecs
import re

_STEPS, _SHORTEST_STEP = 32, 1 << 16


class RowCutter:
    """It takes only sound rows, and leaves it to the `csv` module to say what is wrong."""

    def __init__(self, delimiter: str, quotechar: str | None, skips_spaces: bool) -> None:
        self._delimiter, self._quote = delimiter.encode(), (quotechar or "").encode()
        d, q = re.escape(self._delimiter), re.escape(self._quote)
        cell = rb"(?P<plain>[^%b\r\n]*+)" % d
        if q:
            quoted = rb"%b(?P<quoted>[^%b]*+(?:%b%b[^%b]*+)*+)(?P<closed>%b)?+" % ((q,) * 6)
            cell = rb"(?:%b|(?!%b)%b)" % (quoted, q, cell)
        if skips_spaces:
            cell = rb" *+" + cell
        self._cell = re.compile(cell + rb"(?P<end>%b|\r\n?|\n|\Z)" % d).match

    def find(self, data: bytes, at: int) -> list[re.Match[bytes]]:
        """Return the cells of the row at `at`, as far as `data` goes. An unsound row has none."""
        cells = []
        while cell := self._cell(data, at):
            cells.append(cell)
            if cell["end"] != self._delimiter:
                return cells
            at = cell.end()
        return []

    def text(self, cell: re.Match[bytes]) -> str:
        """Return a cell's text. Raise ValueError if it is not closed, or not UTF-8."""
        data, quote = cell.string, self._quote
        if cell.start("plain") >= 0:
            return str(memoryview(data)[slice(*cell.span("plain"))], "utf-8")
        if not cell["closed"]:
            raise ValueError("the quote is not closed")
        (start, stop), text = cell.span("quoted"), ""
        decode = codecs.getincrementaldecoder("utf-8")().decode
        # Go in steps, as `replace` makes a copy, while `+=` in a `for` loop soon works in place.
        step = max(_SHORTEST_STEP, (stop - start) // _STEPS)
        for edge in range(start + step, stop + step, step):
            end = min(edge, stop)
            end += data.count(quote, start, end) % 2
            text += decode(data[start:end].replace(2 * quote, quote), end == stop)
            start = end
        return text
