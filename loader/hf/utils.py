"""The switches for logs and progress bars, with which most training scripts begin."""

from types import SimpleNamespace


def _nothing_to_set(*level: int) -> None:
    """Accept a `level` or none. A stream has no logs and no progress bars."""


disable_progress_bar = disable_progress_bars = _nothing_to_set
_LEVELS = ("", "_debug", "_info", "_warning", "_error")
logging = SimpleNamespace(
    disable_progress_bar=_nothing_to_set,
    **{f"set_verbosity{level}": _nothing_to_set for level in _LEVELS},
)
