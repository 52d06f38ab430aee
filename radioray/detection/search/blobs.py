"""Find the patch of power nearest to a place in one spectrum, whatever its width."""

import math

import numpy as np

from radioray.compiled.kernel import kernel

# Boxes are ranked by S/N / width^this, so that one box does not take in two neighbouring lines.
NARROW_FIRST = 0.15


@kernel
def stack(
    values: np.ndarray, usable: np.ndarray, first: int, stop: int, centres: np.ndarray, reach: int
) -> np.ndarray:
    """Add up some samples along `centres`, to `reach` channels each way.

    Return running totals across the channels, as [(power, usable pixels), 2 × reach + 2].
    """
    totals = np.zeros((2, 2 * reach + 2))
    for sample in range(first, stop):
        start = round(centres[sample]) - reach
        for channel in range(max(start, 0), min(start + 2 * reach + 1, values.shape[1])):
            totals[0, channel - start + 1] += values[sample, channel]
            totals[1, channel - start + 1] += usable[sample, channel]
    for i in range(1, totals.shape[1]):
        totals[0, i] += totals[0, i - 1]
        totals[1, i] += totals[1, i - 1]
    return totals


@kernel
def best_blob(
    totals: np.ndarray, near: int, widest: float, most_power: float
) -> tuple[float, int, float, float]:
    """Return the offset, width, power and S/N of the best box that comes within `near` of a stack's middle.

    Power beyond `most_power` does not count, so that a brighter neighbour can't draw the box away.
    """
    n, best, top, width = totals.shape[1] - 1, (0, 1), -np.inf, 1
    while width <= min(widest, n):
        penalty = width**-NARROW_FIRST
        for start in range(
            max(n // 2 - near - width + 1, 0), min(n // 2 + near, n - width) + 1, width // 8 + 1
        ):
            power, count = (
                totals[0, start + width] - totals[0, start],
                totals[1, start + width] - totals[1, start],
            )
            rank = (min(power, most_power) + 1e-3 * power) / math.sqrt(count + 1e-6) * penalty
            if rank > top:
                best, top = (start, start + width), rank
        width += (width + 1) // 2 if width > 3 else 1
    start, stop = best
    snr = (totals[0, stop] - totals[0, start]) / math.sqrt(totals[1, stop] - totals[1, start] + 1e-6)
    margin = 1 + (stop - start) // 4
    power, moment = 1e-12, 0.0
    for i in range(max(start - margin, 0), min(stop + margin, n)):
        height = max(totals[0, i + 1] - totals[0, i], 0.0)
        height = (
            height
            if start <= i < stop
            else min(height, (totals[0, stop] - totals[0, start]) / (stop - start))
        )
        power, moment = power + height, moment + height * (i - n // 2)
    return moment / power, stop - start, totals[0, stop] - totals[0, start], snr
