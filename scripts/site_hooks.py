"""What MkDocs adds to the pages, which are written to be read as plain Markdown.

Each program in examples/ becomes a page, and links to it lead there.

In docs/reference/, a comment such as `<!-- names in loader -->` heads a table. Each name in its
first column gets its docstring below the table, and links to it. A class shows how it is called
only if its name is written with parentheses.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, InclusionLevel

_EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
_EXAMPLE_LINK = re.compile(r"\]\(((?:\.\./)*)\.\./(examples/\w+)\.py\)")
_TABLE = re.compile(r"^<!-- names in ([\w.]+) -->\n+((?:\|.*\n?)+)", re.M)
_FIRST_CELL = re.compile(r"^\|[^|]*", re.M)
_NAME = re.compile(r"`([\w.]+)(\(\))?`")


def on_files(files: Any, config: Any) -> None:
    for path in sorted(_EXAMPLES.glob("*.py")):
        text = f"# examples/{path.name}\n\n````python\n{path.read_text('utf-8')}````\n"
        page = f"examples/{path.stem}.md"
        files.append(
            File.generated(config, page, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _TABLE.sub(_with_docstrings, _EXAMPLE_LINK.sub(r"](\1\2.md)", markdown))


def listed(markdown: str) -> Iterator[tuple[str, str, bool]]:
    """Yield the module of each name in a page's tables, the name, and whether it is called."""
    for module, table in _TABLE.findall(markdown):
        for name, parentheses in _NAME.findall("".join(_FIRST_CELL.findall(table))):
            yield module, name, bool(parentheses)


def _with_docstrings(match: re.Match[str]) -> str:
    module, table = match.groups()
    link = rf"[\g<0>](#{module}.\1)"
    parts = [_FIRST_CELL.sub(lambda cell: _NAME.sub(link, cell[0]), table)]
    for _, name, is_called in listed(match[0]):
        options = f"heading: {name}, toc_label: {name}, merge_init_into_class: {is_called}"
        options += f", separate_signature: {is_called}"
        parts.append(f"::: {module}.{name}\n    options: {{{options}}}\n")
    return "\n".join(parts)
