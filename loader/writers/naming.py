"""The names of written shards, and what they might replace."""

import glob
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

NUMBER = re.compile(r"%0?\d*d")


def shard_path(pattern: str, number: int) -> Path:
    return Path(NUMBER.sub(lambda match: match[0] % number, pattern)).expanduser()


def existing_shards(pattern: str) -> dict[str, int]:
    """Return the files that writing to this pattern might replace, with their numbers."""
    # A glob spells the separators in its own way, which is that of a `Path`.
    parts = NUMBER.split(str(Path(pattern).expanduser()))
    found = sorted(glob.glob("*".join(map(glob.escape, parts))))
    matches = map(re.compile(r" *(\d+)".join(map(re.escape, parts))).fullmatch, found)
    return {match[0]: int(match[1]) if match.groups() else 0 for match in matches if match}


@dataclass(frozen=True)
class ShardsBeingRead:
    """These must not be replaced, however a path spells them."""

    names: Sequence[str]

    @cached_property
    def _places(self) -> set[str]:
        """A shard that is a symbolic link is lost with either the link or its target."""
        paths = [name for name in set(self.names) if os.path.isabs(name) and os.path.isfile(name)]
        targets = [os.path.realpath(path) for path in paths if os.path.islink(path)]
        return set(map(_place, paths + targets))

    def refuse(self, path: str | Path) -> None:
        if os.path.isfile(path) and _place(path) in self._places:
            raise ValueError(f"{path} is one of the shards being read")


def _place(path: str | Path) -> str:
    folder, name = os.path.split(path)
    return os.path.normcase(os.path.join(os.path.realpath(folder), name))


def warn_unless_named_by_rank(pattern: str, rank: int, ranks: int) -> None:
    """Warn, and do not raise, since each rank may be writing to a disk of its own."""
    if ranks > 1 and rank not in map(int, re.findall(r"\d+", NUMBER.sub(" ", pattern))):
        warnings.warn(
            f"this is rank {rank} of {ranks}, and the pattern does not have that number: ranks "
            "that write to one folder replace each other's shards. Put the rank into the pattern, "
            'as in f"out-{rank}-%05d.tar"',
            stacklevel=3,
        )
