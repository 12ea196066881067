"""NumPy's masked arrays, as netCDF gives them. A plain array would show what the mask hides."""

from typing import Any

import numpy as np


def unmasked(value: Any) -> Any:
    """Return a value that is about to become a plain array, unless cells of it are masked."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; call its filled() or tolist() first")
    return value
