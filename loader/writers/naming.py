"""The names of written shards, and what they might replace."""

import glob
import os
import re
import warnings
from pathlib import Path

NUMBER = re.compile(r"%0?\d*d")


def shard_path(pattern: str, number: int) -> Path:
    return Path(NUMBER.sub(lambda match: match[0] % number, pattern)).expanduser()


def existing_shards(pattern: str) -> dict[str, int]:
    """Return the files that writing to this pattern might replace, with their numbers."""
    parts = NUMBER.split(os.path.expanduser(pattern))
    found = sorted(glob.glob("*".join(map(glob.escape, parts))))
    matches = map(re.compile(r" *(\d+)".join(map(re.escape, parts))).fullmatch, found)
    return {match[0]: int(match[1]) if match.groups() else 0 for match in matches if match}


def warn_unless_named_by_rank(pattern: str, rank: int, ranks: int) -> None:
    """Warn, and do not raise, since each rank may be writing to a disk of its own."""
    if ranks > 1 and rank not in map(int, re.findall(r"\d+", NUMBER.sub(" ", pattern))):
        warnings.warn(
            f"this is rank {rank} of {ranks}, and the pattern does not have that number: ranks "
            "that write to one folder replace each other's shards. Put the rank into the pattern, "
            'as in f"out-{rank}-%05d.tar"',
            stacklevel=3,
        )
