"""Record arrays, without NumPy's slow ways with their fields."""

from collections.abc import Sequence

import numpy as np


def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one dtype, end to end. `np.concatenate` alone would work out a common dtype, in Python."""
    return np.concatenate(arrays, dtype=arrays[0].dtype)
