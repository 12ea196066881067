"""What a CSV file's first rows leave in doubt. Each check gives the cause, or None."""

import csv
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise

from loader.formats import csv_types

TITLE_ADVICE = "if a title stands above the header, pass skip_rows= with the count of its lines"
QUOTE_ADVICE = "if quotes are ordinary text here, pass quotechar=None"
NAMES_ADVICE = "if the file has no header, pass column_names="
_DELIMITERS = ",;\t|"
_ROWS_TRIED = 100
_LINES_COMPARED = 1000
_lines_in = re.compile(r"(?:^|\r\n?|\n)([^\r\n]*+)").finditer
_is_year = re.compile(r"(?:1[89]|20)\d\d").fullmatch
_looks_numeric = re.compile(r"-?\d+(?:[.,]\d+)?|-?\d{1,3}(?:[.,\s]\d{3})+(?:[.,]\d+)?").fullmatch


def sniff_delimiter(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:4096].rstrip("\r\n"), delimiters=_DELIMITERS).delimiter
    except csv.Error:
        return ","


def delimiter_for(line: str, width: int) -> str:
    """Find the delimiter of a row of data, whose text may hold the others too."""
    sniffed = sniff_delimiter(line)
    return next((m for m in sniffed + _DELIMITERS if _cells_in(line, m) == width), sniffed)


def _cells_in(line: str, delimiter: str) -> int:
    return re.sub(r'"[^"]*"?', "", line).count(delimiter) + 1


def another_delimiter(lines: Iterable[bytes], width: int, chosen: str) -> str | None:
    """With no header to tell, `1;2,5` has two cells either way."""
    rows = [*islice((line.decode(errors="replace") for line in lines if line.strip()), _ROWS_TRIED)]
    for mark in _DELIMITERS.replace(chosen, "") if width > 1 else "":
        is_punctuation = mark != "\t" and any(f"{mark} " in row for row in rows)
        if not is_punctuation and all(_cells_in(row, mark) == width for row in rows):
            return (
                f"the delimiter is taken to be {chosen!r}, but {mark!r} fits too; pass delimiter="
            )
    return None


def spaces_after_delimiters(rows: Sequence[Sequence[str]]) -> str | None:
    cells = [cell for row in rows for cell in row[1:] if cell]
    if not cells or not all(cell.startswith(" ") for cell in cells):
        return None
    return (
        f"a space follows each delimiter, as in {reprlib.repr(cells[0])}; pass "
        "skipinitialspace=True to drop such spaces, or False to keep them"
    )


def header_of_data(kinds: dict[str, str], decimal: str | None) -> str | None:
    """Look for a header that fits the types of the columns below it, which are by name."""
    typed = [name for name, kind in kinds.items() if kind != "str"]
    if not typed or any(csv_types.infer([name], decimal) == "str" for name in typed):
        return None
    # Years, wavelengths and the 0, 1, 2 of pandas are names, though they are numbers.
    numbers = [float(name) for name in typed if re.fullmatch(r"\d+(\.\d+)?", name)]
    is_rising = len(numbers) == len(typed) > 1 and all(a < b for a, b in pairwise(numbers))
    if is_rising or all(map(_is_year, typed)) or "" in kinds or list(kinds) == ["0"]:
        return None
    return (
        f"the first row, {reprlib.repr(list(kinds))}, is taken for the header but looks like "
        f"data; {NAMES_ADVICE}, and otherwise skip_rows=0"
    )


def has_swallowed_rows(cells: list[str], delimiter: str, fits: Callable[[list[str]], bool]) -> bool:
    """Tell whether each line of a row would be a sound row too, if its quotes were text."""
    place = next((n for n, cell in enumerate(cells) if "\n" in cell or "\r" in cell), None)
    if place is None or len(cells) == 1:
        return False
    cell = cells[place]
    if delimiter != "\t" and f"{delimiter} " in cell:  # That is punctuation.
        return False
    for line in islice(_lines_in(cell), _LINES_COMPARED):
        before = cells[:place] if line.start(1) == 0 else []
        after = cells[place + 1 :] if line.end() == len(cell) else []
        if line.start(1) == line.end() and 0 < line.end() < len(cell):
            continue
        if len(before) + cell.count(delimiter, *line.span()) + 1 + len(after) != len(cells):
            return False
        row = [*before, *line[1].split(delimiter), *after]
        # A tab that comes first indents, and a comma that comes last is punctuation.
        if sum(map(bool, row)) < 2 or (line.start(1) and not (row[0] and fits(row))):
            return False
    return True


def hidden_table(cells: Sequence[str]) -> str | None:
    """Look for another delimiter in a file that seems to have one column."""
    delimiter = sniff_delimiter(cells[-1]) if cells else ","
    if delimiter == ",":
        return None
    alike = sum(cell.count(delimiter) == cells[-1].count(delimiter) for cell in cells)
    if alike <= max(1, len(cells) // 2):
        return None
    return (
        f"the first line is one column, but most others have {delimiter!r}; {TITLE_ADVICE}, "
        "and otherwise delimiter=','"
    )


def numbers_with_commas(name: str, cells: Sequence[str]) -> str | None:
    """Look for numbers with commas in a column that would be read as text."""
    filled = [text for cell in cells if (text := cell.strip())]
    example = next((text for text in filled if "," in text), None)
    if example is None or not all(map(_looks_numeric, filled)):
        return None
    return (
        f"column {name!r} has numbers with commas, such as {reprlib.repr(example)}; pass "
        "decimal=',' if those are decimal commas, decimal='.' if they group thousands, or "
        f"types={{{name!r}: str}}"
    )
