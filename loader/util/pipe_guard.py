"""Keeping a `pipe:` command that has come out of the data from being run.

A function of a pipeline may pass a record's text to `read`, whole or cut up. So a command is
refused there if the data that feeds the function names the same program after "pipe:". A command
that the program has spelled out is not in the data, and runs.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_PROGRAM = re.compile(r"pipe:\W*(\w{0,40})", re.ASCII)
_HOLDS_NO_TEXT = {int, float, bool, type(None)}

_suspects: ContextVar[tuple[Callable[[], Iterable[str]], ...]] = ContextVar("suspects", default=())


def programs_in(records: Iterable[Any]) -> set[str]:
    """The first word of each command, at any depth of these records."""
    found: set[str] = set()
    pending = list(records)
    while pending:
        value = pending.pop()
        if isinstance(value, bytes):
            value = value.decode("latin-1") if b"pipe:" in value else ""
        if isinstance(value, str):
            found.update(_PROGRAM.findall(value) if "pipe:" in value else ())
        elif isinstance(value, Mapping):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple) and not set(map(type, value)) <= _HOLDS_NO_TEXT:
            pending += value
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            pending += value.ravel().tolist()
    return found


def suspect(programs: Callable[[], Iterable[str]]) -> None:
    """Refuse these for the rest of this task, and in the tasks and threads that it starts."""
    _suspects.set((*_suspects.get(), programs))


@contextmanager
def suspecting(records: list[Any]) -> Iterator[None]:
    """Refuse the commands in these records. They are searched only if a command turns up."""
    token = _suspects.set((*_suspects.get(), lambda: programs_in(records)))
    try:
        yield
    finally:
        _suspects.reset(token)


def check(command: str) -> None:
    program = _PROGRAM.findall(command)[0]
    if any(program.startswith(each) for programs in _suspects.get() for each in programs()):
        raise ValueError(
            "this pipe: command comes from the data, so it is not run. Keep only a path in the "
            "data and spell the command out in your function, or pass commands that you trust "
            "through loader.from_items"
        )
