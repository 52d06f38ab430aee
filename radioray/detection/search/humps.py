"""Level a wide signal, so that the narrow tones on it stand against the local noise."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import SIGMA_PER_MAD, median

# The running median reaches this share of the hump's width each way, within these numbers of channels.
REACH_SHARE, LEAST_REACH, MOST_REACH = 0.25, 3, 48
# It goes on outward while the hump stands this high, beyond its noise, in standard deviations of a pixel.
EDGE_HEIGHT = 0.3
# A running median cuts a rounded crest by at most this share. The noise is taken to be at least the
# second share of the height, for a bright line's shape is never known better.
CREST_SHARE, LEAST_NOISE_SHARE = 0.06, 0.05


@kernel
def level_hump(
    row: np.ndarray, usable: np.ndarray, start: int, stop: int, width: float, skew: float
) -> tuple[int, int]:
    """Subtract a running median from one sample and divide by the noise left; return the channels changed."""
    reach = min(max(round(REACH_SHARE * width), LEAST_REACH), MOST_REACH)
    edge = EDGE_HEIGHT + 2 / math.sqrt(2 * reach)
    while start > 0 and median(row[max(start - 2 * reach, 0) : start]) > edge:
        start = max(start - 2 * reach, 0)
    while stop < len(row) and median(row[stop : stop + 2 * reach]) > edge:
        stop = min(stop + 2 * reach, len(row))
    start, stop = max(start - reach, 0), min(stop + reach, len(row))
    heights = _sliding_median(row, usable, start, stop, reach)
    rises = np.full(len(heights), np.nan, np.float32)
    for i, height in enumerate(heights):
        if height > 2 and usable[start + i]:
            rises[i] = (SIGMA_PER_MAD * abs(row[start + i] - height) - 1) / height
    # The noise of a power grows with it, by half its skewness for each standard deviation.
    rise, measured = max(skew / 2, LEAST_NOISE_SHARE), median(rises)
    rise = measured if measured > rise else rise
    for i, height in enumerate(heights):
        crest = (height - (heights[max(i - reach, 0)] + heights[min(i + reach, len(heights) - 1)]) / 2) / 3
        # A median lies under the mean of long-tailed noise, by a sixth of the skewness.
        level, noise = (
            height + min(max(crest, 0), CREST_SHARE * abs(height)),
            1 + rise * max(height + skew / 6, 0),
        )
        row[start + i] = ((row[start + i] - level) / noise - skew / 6) * usable[start + i]
    return start, stop


@kernel
def _sliding_median(row: np.ndarray, usable: np.ndarray, start: int, stop: int, reach: int) -> np.ndarray:
    """Return the median of the usable pixels within `reach` of each channel, by a sorted window."""
    medians, window, count = np.zeros(stop - start, np.float32), np.empty(2 * reach + 2, np.float32), 0
    for entering in range(max(start - reach, 0), stop + reach):
        if entering < len(row) and usable[entering]:
            i = count
            while i and window[i - 1] > row[entering]:
                window[i], i = window[i - 1], i - 1
            window[i], count = row[entering], count + 1
        leaving = entering - 2 * reach - 1
        if max(start - reach, 0) <= leaving < len(row) and usable[leaving]:
            count -= 1
            for i in range(count):
                window[i] = window[i] if window[i] < row[leaving] else window[i + 1]
        if entering - reach >= start and count:
            medians[entering - reach - start] = (window[count // 2] + window[(count - 1) // 2]) / 2
    return medians
