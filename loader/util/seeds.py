"""Hashes behind every random choice and fingerprint.

Saved states depend on these exact values, so they use no library's random generator.
"""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray


def digest(value: object) -> str:
    """Hash a JSON value to 16 hexadecimal digits."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def derive(*parts: object) -> int:
    """Make a 64-bit seed from JSON values."""
    return int(digest(parts), 16)


def later_passes(passes: tuple[int, ...]) -> list[tuple[int, int]]:
    """Leaves first passes out, which so have the order that there is without `repeat`."""
    return [(depth, number) for depth, number in enumerate(passes) if number]


def random_bits(seed: int, counters: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Give 64 random bits for each counter: that output of SplitMix64, started at `seed`."""
    bits: NDArray[np.uint64] = (counters + 1).astype(np.uint64)
    bits = bits * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def permutation(seed: int, count: int) -> NDArray[np.intp]:
    return np.argsort(random_bits(seed, np.arange(count, dtype=np.int64)), kind="stable")
