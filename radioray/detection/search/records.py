"""Handle record arrays without NumPy's slow ways with their fields."""

from collections.abc import Sequence

import numpy as np


def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join contiguous arrays of one dtype end to end, as bytes and not field by field."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
