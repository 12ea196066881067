"""The types of CSV columns, and turning cells into values."""

import re
from collections.abc import Callable, Iterable
from typing import Any

# A number has no leading zero or plus sign, since "007" and "+4420" are codes.
_WHOLE = r"-?(?:0|[1-9][0-9]*)"
_is_integer = re.compile(_WHOLE).fullmatch
_is_float = re.compile(
    rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-?(?i:nan|inf|infinity)"
).fullmatch
_BOOLEANS = {"true": True, "false": False}


def _boolean(cell: str) -> bool:
    if cell.lower() not in _BOOLEANS:
        raise ValueError(cell)
    return _BOOLEANS[cell.lower()]


def _integer_or_float(cell: str) -> int | float:
    return int(cell) if _is_integer(cell) else _float(cell)


def _float(cell: str) -> float:
    if not _is_float(cell):
        raise ValueError(cell)
    return float(cell)


_INFERRED: dict[str, Callable[[str], Any]] = {
    "int": _integer_or_float,
    "float": _float,
    "bool": _boolean,
}
_DECLARED: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "bool": _boolean}
TYPES = ("str", *_DECLARED)


def _normaliser(decimal: str | None) -> Callable[[str], str]:
    """Take the other mark or a space to group thousands, once the decimal mark is known."""
    if not decimal:
        return str.strip
    group = "." if decimal == "," else ","
    grouped = re.compile(rf"-?[1-9][0-9]{{0,2}}([{group}\s][0-9]{{3}})+([{decimal}][0-9]+)?")
    swapped = str.maketrans(decimal + group, ".,")

    def normalised(cell: str) -> str:
        text = cell.strip()
        text = re.sub(rf"[{group}\s]", "", text) if grouped.fullmatch(text) else text
        return text.translate(swapped)

    return normalised


def infer(cells: Iterable[str], decimal: str | None) -> str:
    filled = list(filter(None, map(_normaliser(decimal), cells)))
    if not filled:
        return "str"
    if all(map(_is_integer, filled)):
        return "int"
    if all(map(_is_float, filled)):
        return "float"
    # `lower` would copy a long cell.
    return "bool" if all(cell[:6].lower() in _BOOLEANS for cell in filled) else "str"


def converter(kind: str, decimal: str | None, *, declared: bool) -> Callable[[str], Any]:
    """Return a function from a cell to its value, which raises ValueError on a misfit."""
    if kind == "str":
        return str
    convert, normalised = (_DECLARED if declared else _INFERRED)[kind], _normaliser(decimal)
    return lambda cell: convert(text) if (text := normalised(cell)) else None
