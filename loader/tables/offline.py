"""Which tables a call of `load_dataset` has given, so that it can open them with no Hub to ask."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from loader.errors import FetchError
from loader.stores import hub_urls
from loader.tables.table import Table
from loader.util import seeds
from loader.util.atomic import appearing_whole

_SWITCHES = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE")


class Notes:
    """Each note is a small JSON file. One lists the splits, and one names each table."""

    def __init__(self, cache: Path, dataset: str, arguments: object) -> None:
        self._cache, self._dataset = cache, dataset
        self._folder = cache / f"notes-1-{seeds.digest([dataset, repr(arguments)])}"

    @property
    def is_offline(self) -> bool:
        return any(map(hub_urls.is_on, _SWITCHES))

    def _path(self, splits: list[str] | None) -> Path:
        return self._folder / f"{seeds.digest(splits)}.json"

    def _write(self, splits: list[str] | None, value: Any) -> None:
        with suppress(OSError):  # A cache that is shared may be read-only.
            self._folder.mkdir(exist_ok=True)
            with appearing_whole(self._path(splits)) as file:
                file.write(json.dumps(value).encode())

    def note(self, all_splits: list[str], splits: list[str], table: Table) -> None:
        self._write(None, all_splits)
        self._write(splits, os.path.relpath(str(table.path), self._cache))

    def splits(self) -> list[str]:
        with suppress(FileNotFoundError):
            return list(json.loads(self._path(None).read_text()))
        raise self._not_built("it")

    def table(self, splits: list[str]) -> Table:
        with suppress(FileNotFoundError):
            return Table.mapped(str(self._cache / json.loads(self._path(splits).read_text())))
        raise self._not_built(f"the split {'+'.join(splits)!r}")

    def _not_built(self, what: str) -> FetchError:
        cause = f"HF_HUB_OFFLINE is set, and {what} has not been loaded with these arguments"
        return FetchError(f"{cause}; make the same call once without that", self._dataset)
