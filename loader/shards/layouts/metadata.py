"""The rows of a media folder's metadata files, and the files that they name."""

import posixpath
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from loader.decoders import media_kind
from loader.errors import FormatError
from loader.shards.layouts.names import folder_of
from loader.stores.base import Address

_NAME, _NAMES = "file_name", "file_names"


class Row(NamedTuple):
    fields: dict[str, Any]
    attached: dict[str, Any]  # an address, a list of them or None, by field
    is_attached: bool = False  # Its own file is among `attached`, under the name of its column.


def rows_of_transcript(file: Address, lines: list[Any], stems: Mapping[str, str]) -> dict[str, Row]:
    """Each line is a clip's name, with no extension, and its words."""
    found, folder = {}, folder_of(file.path)
    for line in lines:
        name, _, text = line["text"].strip().partition(" ")
        if name:
            found[stems.get(folder + name, folder + name)] = Row({"text": text}, {})
    return found


def rows_of_table(file: Address, rows: list[Any], listed: Mapping[str, Address]) -> dict[str, Row]:
    """Return the rows by the path of the first file that each names."""
    folder = folder_of(file.path)

    def paths(cell: Any) -> list[str]:
        names = cell if isinstance(cell, list) else [] if cell in (None, "") else [cell]
        return [
            posixpath.normpath(posixpath.join(folder, str(n).replace("\\", "/"))) for n in names
        ]

    names = dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row)
    columns = [name for name in names if f"_{name}".endswith((f"_{_NAME}", f"_{_NAMES}"))]
    first = _NAME if _NAME in columns or not columns else columns[0]
    by_path: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(rows, 1):
        own = paths(row.get(first)) if isinstance(row, dict) else []
        if not own or own[0] in by_path:
            cause = f"{row[first]!r} has a row already" if own else f"it has no {first}"
            raise FormatError(cause, file.name, f"row {number}")
        by_path[own[0]] = row
    found = {path: Row(row, {}, first != _NAME) for path, row in by_path.items()}
    ours = [row for path, row in found.items() if path in listed]
    for column in columns:
        named = [] if column == _NAME else [p for r in ours for p in paths(r.fields.get(column))]
        if missing := [path for path in named if path not in listed]:
            if column == first:
                raise FormatError(f"{column} names {missing[0]}, which is not listed", file.name)
            if len(missing) < len(named) or media_kind(missing[0]):
                cause = f"{column} stays text, since it names {missing[0]}, which is not listed"
                warnings.warn(f"{file.name}: {cause}", stacklevel=1)
            continue
        if not named and column != _NAME:
            continue
        field = column.removesuffix("s").removesuffix(_NAME).removesuffix("_")
        if column == _NAMES:
            field = f"{(media_kind(named[0]) or 'file').lower()}s"
        for row in found.values():
            cell = row.fields.pop(column, None)
            if column != _NAME:
                files = [listed.get(path) for path in paths(cell)]
                row.attached[field] = files if isinstance(cell, list) else next(iter(files), None)
    return found
