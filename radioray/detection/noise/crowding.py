"""Measure the noise in a band so crowded with signals that medians measure the signals instead."""

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import median, quantile, running_median, spread

ZONE, BLOCK, MAX_SAMPLES = 2048, 64, 16
# A zone is crowded if all but one of this many blocks across it are.
PROBES = 5
# A block is crowded if its lowest pixels scatter this much less than the noise seemed to...
MIN_INFLATION = 1.7
# ...and its pixels follow their neighbours, in time or in frequency, as those of noise never do.
MIN_CORRELATION = 0.45


@kernel
def relieve_crowding(pixels: np.ndarray, gains: np.ndarray, level: np.ndarray, sigma: np.ndarray) -> float:
    """Set `level` and `sigma` from the floor between signals where they crowd; give the share so set."""
    samples = np.flatnonzero(gains == gains)[:MAX_SAMPLES]
    n_zones, relieved = max(len(level) // ZONE, 1), 0
    for zone in range(n_zones if len(samples) > 1 and len(level) >= BLOCK else 0):
        start, stop = zone * len(level) // n_zones, (zone + 1) * len(level) // n_zones
        if _is_crowded(pixels, gains, samples, sigma, start, stop):
            floors = np.empty((2, (stop - start) // BLOCK), np.float32)
            for block in range(floors.shape[1]):
                floors[:, block] = _floor(_block(pixels, gains, samples, start + block * BLOCK))
            level[start:stop] = spread(running_median(floors[0], 3), BLOCK, stop - start)
            sigma[start:stop] = spread(running_median(floors[1], 8), BLOCK, stop - start)
            relieved += 1
    return relieved / n_zones


@kernel
def _is_crowded(
    pixels: np.ndarray, gains: np.ndarray, samples: np.ndarray, sigma: np.ndarray, start: int, stop: int
) -> bool:
    quiet = 0
    for probe in range(PROBES):
        first = start + (stop - start - BLOCK) * (2 * probe + 1) // (2 * PROBES)
        block = _block(pixels, gains, samples, first)
        quiet += not (
            _correlation(block) > MIN_CORRELATION and sigma[first] > MIN_INFLATION * _floor(block)[1] > 0
        )
        if quiet > 1:
            return False
    return True


@kernel
def _block(pixels: np.ndarray, gains: np.ndarray, samples: np.ndarray, start: int) -> np.ndarray:
    block = np.empty((len(samples), BLOCK), np.float32)
    for row, sample in enumerate(samples):
        for i in range(BLOCK):
            block[row, i] = pixels[sample, start + i] / gains[sample]
    return block


@kernel(fastmath={"reassoc"})
def _correlation(block: np.ndarray) -> float:
    """Return a typical sample's correlation of neighbours in time or in frequency, whichever is greater."""
    correlations = np.empty(len(block) - 1, np.float32)
    for row in range(len(block) - 1):
        mean, power, in_time, in_frequency = block[row].mean(), np.float32(0), np.float32(0), np.float32(0)
        for i in range(BLOCK - 1):
            value = block[row, i] - mean
            power += value * value
            in_time += value * (block[row + 1, i] - mean)
            in_frequency += value * (block[row, i + 1] - mean)
        correlations[row] = max(in_time, in_frequency) / power
    return median(correlations)


@kernel
def _floor(block: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation of the lowest population of pixels, clipping from above."""
    values = block.ravel()
    values = values[np.abs(values) < np.inf]
    if len(values) < BLOCK:
        return np.nan, np.nan
    # The cube root of a power is nearly normal, however long its tail (Wilson and Hilferty).
    is_power = values.min() >= 0
    values = np.cbrt(values) if is_power else values
    ceiling, mean, sigma = float(quantile(values, 0.3)), 0.0, 0.0
    for _ in range(12):
        low = values[values <= ceiling]
        # Cut 1.5 standard deviations above its mean, a normal distribution has these two moments.
        sigma = low.std() / 0.879
        mean = low.mean() + 0.139 * sigma
        ceiling = mean + 1.5 * sigma
    return (
        (mean**3 + 3 * mean * sigma**2, 3 * sigma * (mean**2 + 2 * sigma**2)) if is_power else (mean, sigma)
    )
