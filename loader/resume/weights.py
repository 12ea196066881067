"""The weights that a named mix has had, for as long as a replay may need its old draws.

A job's state lists them, oldest first, each with the last draw that was made with it:

    "weights": [[[0, 5000], {"code": 1, "web": 3}], [[1, 200], {"code": 1}]]

A draw is the pass of each `repeat` below the mix, and the count of records drawn in that pass. The
list lies outside the positions, whose hashes must be the same before and after a change.
"""

from typing import Any

from loader.plan.dealing import Weights
from loader.records import Position


def earlier(saved: Weights, current: dict[str, int]) -> Weights:
    """Return those that were in force before the current ones."""
    return saved[:-1] if saved and saved[-1][1] == current else saved


def still_needed(weights: Weights, position: Position) -> list[Any]:
    """Leave out those whose draws all come before the one at which `position` starts the mix."""
    oldest = []
    while position and "sources" not in position:
        oldest += [position["pass"]] if "pass" in position else []
        position = position["upstream"]
    if position:
        oldest.append(sum(drawn for drawn, _ in position["sources"].values()))
    return [each for each in weights if list(each[0]) >= oldest]
