"""How large a field may get as it is decoded."""

from dataclasses import dataclass

MAX_PIXELS = 178_956_970  # Pillow has the same limit.
MAX_DECODED_BYTES = 2 << 30


@dataclass(frozen=True)
class Limits:
    max_pixels: int
    max_bytes: int
