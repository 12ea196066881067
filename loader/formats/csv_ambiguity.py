"""What a CSV file's first rows leave in doubt. Each check gives the cause, or None."""

import csv
import re
import reprlib
from collections.abc import Sequence

TITLE_ADVICE = "if a title stands above the header, pass skip_rows= with the count of its lines"
_looks_numeric = re.compile(r"-?\d+(?:[.,]\d+)?|-?\d{1,3}(?:[.,\s]\d{3})+(?:[.,]\d+)?").fullmatch


def sniff_delimiter(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:4096].rstrip("\r\n"), delimiters=",;\t|").delimiter
    except csv.Error:
        return ","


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
