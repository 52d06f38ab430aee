"""Take medians that pass over missing values, for use inside kernels."""

import numpy as np

from radioray.compiled.kernel import kernel

# The standard deviation of a normal distribution, over its median absolute deviation.
SIGMA_PER_MAD = 1.4826


@kernel
def median(values: np.ndarray) -> float:
    """Return the median of the values that are not NaN; NaN if there are none."""
    kept = np.empty(len(values), np.float32)
    count = 0
    for value in values:
        kept[count] = value
        count += value == value
    if count == 0:
        return np.nan
    middle = count // 2
    _select(kept, count, middle)
    return kept[middle] if count % 2 else (float(kept[middle]) + kept[:middle].max()) / 2


@kernel
def quantile(values: np.ndarray, share: float) -> float:
    """Return the value above this share of the others, none of which is NaN."""
    kept, rank = values.copy(), int(share * len(values))
    _select(kept, len(kept), rank)
    return kept[rank]


@kernel
def _select(values: np.ndarray, count: int, rank: int) -> None:
    """Put the value of this rank in its place. Quickselect, without the branches that noise mispredicts."""
    low, high = 0, count
    while high - low > 1:
        pivot = values[(low + high) // 2]
        below = low
        for i in range(low, high):
            value = values[i]
            values[i] = values[below]
            values[below] = value
            below += value < pivot
        if rank < below:
            high = below
            continue
        low = below
        for i in range(below, high):
            value = values[i]
            values[i] = values[low]
            values[low] = value
            low += value == pivot
        if rank < low:
            return


@kernel
def running_median(values: np.ndarray, reach: int, step: int = 1) -> np.ndarray:
    """Return the median within `reach` of every `step`-th value, joined by straight lines.

    Toward the ends the window narrows to a quarter, which lets it follow a slope there.
    """
    n = len(values)
    smooth = np.empty(n, np.float32)
    previous = 0
    for knot in range(0, n + step - 1, step):
        i = min(knot, n - 1)
        near = max(min(reach, i, n - 1 - i), reach // 4)
        smooth[i] = median(values[max(i - near, 0) : i + near + 1])
        left = smooth[previous] if smooth[previous] == smooth[previous] else smooth[i]
        right = smooth[i] if smooth[i] == smooth[i] else left
        for j in range(previous + 1, i):
            smooth[j] = left + (right - left) * (j - previous) / (i - previous)
        previous = i
    return smooth


@kernel(fastmath={"contract"})
def spread(values: np.ndarray, width: int, n: int) -> np.ndarray:
    """Return `n` values, linear between the centres of the `width`-long blocks that `values` describe."""
    fine = np.empty(max((len(values) + 1) * width, n), np.float32)
    half = width // 2
    fine[:half] = values[0]
    for block in range(len(values)):
        left, right = values[block], values[min(block + 1, len(values) - 1)]
        left, right = left if left == left else right, right if right == right else left
        slope = np.float32((right - left) / width)
        part = fine[half + block * width : half + (block + 1) * width]
        for i in range(width):
            part[i] = left + slope * (np.float32(i) + np.float32(0.5))
    fine[half + len(values) * width :] = values[-1]
    return fine[:n]
