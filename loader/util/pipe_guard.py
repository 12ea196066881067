"""Keeping a `pipe:` command that has come out of the data from being run.

A function of a pipeline may pass a record's text to `read`, whole, cut up or added to. So a command
is refused there if it begins as one does in the data that feeds the function. A command that the
program has spelled out is not in the data, and runs.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

# A value within a longer text, such as a cell or a JSON string, ends at one of these.
_EDGE = r""",;|"'\\\x00-\x1f"""
_COMMAND = re.compile(rf"(?P<begins_a_value>(?:^|[{_EDGE}]) *)?pipe:(?P<text>[^{_EDGE}]{{0,200}})")
_END = "\n"
_HOLDS_NO_TEXT = {int, float, bool, type(None)}

_suspects: ContextVar[tuple[Callable[[], Iterable[str]], ...]] = ContextVar("suspects", default=())


def _beginning(found: re.Match[str]) -> str:
    """Return the program and its first argument. Amid prose, less begins no longer command."""
    words = found["text"].split()[:2]
    return " ".join(words) + _END * (len(words) < 2 and found["begins_a_value"] is None)


def commands_in(records: Iterable[Any]) -> set[str]:
    """Find the beginning of each command, at any depth of these records."""
    found: set[str] = set()
    pending = list(records)
    while pending:
        value = pending.pop()
        if isinstance(value, bytes):
            value = value.decode("latin-1") if b"pipe:" in value else ""
        if isinstance(value, str):
            found.update(map(_beginning, _COMMAND.finditer(value)) if "pipe:" in value else ())
        elif isinstance(value, Mapping):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple) and not set(map(type, value)) <= _HOLDS_NO_TEXT:
            pending += value
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            pending += value.ravel().tolist()
    return found


def suspect(commands: Callable[[], Iterable[str]]) -> None:
    """Refuse these for the rest of this task, and in the tasks and threads that it starts."""
    _suspects.set((*_suspects.get(), commands))


@contextmanager
def suspecting(records: list[Any]) -> Iterator[None]:
    """Refuse the commands in these records. They are searched only if a command turns up."""
    token = _suspects.set((*_suspects.get(), lambda: commands_in(records)))
    try:
        yield
    finally:
        _suspects.reset(token)


def check(command: str) -> None:
    ours = _beginning(next(_COMMAND.finditer(command)))
    theirs = (each for commands in _suspects.get() for each in commands())
    if any((ours + _END).startswith(each) or (ours and each.startswith(ours)) for each in theirs):
        raise ValueError(
            "this pipe: command comes from the data, so it is not run. Keep only a path in the "
            "data and spell the command out in your function, or pass commands that you trust "
            "through loader.from_items"
        )
