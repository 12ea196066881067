"""What a file's name alone says about it."""

import re

from loader.decoders import media_kind
from loader.formats import ARCHIVE_FORMAT, MEDIA_FORMAT, format_of

_PAPERWORK = re.compile(
    r"(readme|licen[cs]e)(\.(txt|text|md|rst))?|(config|dataset_(infos?|dict))\.json", re.IGNORECASE
)
_LIKE_PAPERWORK = re.compile(r"[._].*|(readme|licen[cs]e)\.\w+", re.IGNORECASE)
_CODE_OR_PROSE = (".py", ".ipynb", ".sh", ".md", ".rst", ".html", ".yaml", ".yml", ".toml", ".cff")
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def base_of(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    """It ends with a slash, unless it is the top."""
    return path[: path.rfind("/") + 1]


def is_paperwork(path: str) -> bool:
    return bool(_PAPERWORK.fullmatch(base_of(path)))


def is_bookkeeping(path: str) -> bool:
    name = base_of(path)
    if _LIKE_PAPERWORK.fullmatch(name):
        # Cameras give their pictures names like _DSC0001.JPG.
        return name[0] == "." or not media_kind(name)
    return is_paperwork(name)


def is_code_or_prose(path: str) -> bool:
    return path.endswith(_CODE_OR_PROSE)


def is_metadata(path: str) -> bool:
    return base_of(path) in _METADATA


def is_transcript(path: str) -> bool:
    return path.endswith(".trans.txt")


def is_archive(path: str) -> bool:
    return path[-4:].lower() == f".{ARCHIVE_FORMAT}"


def announced_format(path: str) -> str | None:
    return MEDIA_FORMAT if media_kind(path) else format_of(path)
