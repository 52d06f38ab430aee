"""Measure the moments of the noise, on the stretches of it that hold no signal."""

import numpy as np

from radioray.compiled import lanes
from radioray.compiled.kernel import Single, kernel
from radioray.detection.noise.medians import median, quantile, running_median, spread

# A cell is this many channels of one sample: a signal spoils few of them, and shows in their mean.
CELL = 16
ZONE_CHANNELS = 4096
CELLS_PER_ZONE = 256
# Chi-squared noise of two degrees of freedom, the longest-tailed that a spectrometer gives.
MAX_SKEW = 2.0
# Where the level is this many standard deviations above the lowest on both sides, within a zone,
# the noise is measured on stretches of so many channels and samples, and believed if this many times higher.
RAISED_SIGMAS, STRETCH, STRETCH_SAMPLES, LEAST_RISE = 2.0, 32, 16, 1.15
# The median distance between two normal deviates.
MEDIAN_STEP = 0.954


@kernel
def measure_noise(
    pixels: np.ndarray,
    gains: np.ndarray,
    level: np.ndarray,
    scale: np.ndarray,
    blank: float,
    radiometer: bool,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Measure the moments of `(pixels / gains - level) / scale`.

    Gives the mean and standard deviation in each channel, the skewness, and the correlation of
    neighbouring channels. Pixels that equal `blank` are missing. `radiometer` says that they are powers
    with no offset, and that `scale` is their level.
    """
    n_channels = pixels.shape[1]
    n_zones = max(n_channels // ZONE_CHANNELS, 1)
    width = n_channels // n_zones
    wanted = max(CELLS_PER_ZONE, 2048 // n_zones)
    cells = [
        _draw_cells(pixels, gains, level, scale, blank, zone * width, width, wanted)
        for zone in range(n_zones)
    ]
    moments = np.empty((4, n_zones), np.float32)
    for zone in range(n_zones):
        moments[:, zone] = _quiet_moments(cells[zone], radiometer)
    n_drawn = sum([zone.size for zone in cells]) + 1
    # Too high a skewness costs a little sensitivity, and too low a one gives false hits.
    skew = min(max(median(moments[2]), 0.0) + np.sqrt(6 / n_drawn), MAX_SKEW)
    correlation = median(moments[3])
    correlation = correlation if correlation > 0.02 + 3 / np.sqrt(n_drawn) else 0.0
    mean, sigma = _pooled(moments[0], moments[1]), _pooled(moments[1], moments[1])
    return spread(mean, width, n_channels), spread(sigma, width, n_channels), skew, correlation


@kernel
def rescale_raised(values: np.ndarray, level: np.ndarray, sigma: np.ndarray) -> None:
    """Measure the noise on carriers and divide it out, in data whose level does not tell their noise."""
    n, reach = len(level) // STRETCH, ZONE_CHANNELS // STRETCH
    rises, raised = np.ones(n, np.float32), np.zeros(n, np.bool_)
    samples = range(0, len(values), -(-len(values) // STRETCH_SAMPLES))
    steps = np.empty((len(samples), STRETCH // 2), np.float32)
    for i in range(n):
        middle = i * STRETCH + STRETCH // 2
        left = right = level[middle]
        for j in range(1, reach, 8):
            left = min(left, level[max(middle - j * STRETCH, 0)])
            right = min(right, level[min(middle + j * STRETCH, len(level) - 1)])
        raised[i] = level[middle] - max(left, right) > RAISED_SIGMAS * sigma[middle]
        for row, sample in enumerate(samples if raised[i] else range(0)):
            for j in range(STRETCH // 2):
                channel = i * STRETCH + j + j // 2 * 2
                steps[row, j] = abs(values[sample, channel + 2] - values[sample, channel])
        rises[i] = median(steps.ravel()) / MEDIAN_STEP if raised[i] else 1
    for i in range(n):
        # A carrier's edge may lie anywhere in the next stretch, and too low a noise gives false hits.
        rise = rises[max(i - 1, 0) : i + 2].max()
        for channel in range(i * STRETCH, (i + 1) * STRETCH if rise > LEAST_RISE else 0):
            sigma[channel] *= rise
            for sample in range(len(values)):
                values[sample, channel] /= rise


@kernel
def _pooled(values: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Give each zone the tile's median, which is more precise than its own value, unless the two differ."""
    common = median(values)
    local = running_median(values, 1)
    error = sigma / np.sqrt(CELL * CELLS_PER_ZONE)
    # Quicker to believe a higher value, for one that is too low gives false hits.
    differs = (local > common + 1.3 * error) | (local < common - 2.5 * error)
    return np.where(differs, local, common).astype(np.float32)


@kernel
def _draw_cells(
    pixels: np.ndarray,
    gains: np.ndarray,
    level: np.ndarray,
    scale: np.ndarray,
    blank: float,
    start: int,
    width: int,
    wanted: int,
) -> np.ndarray:
    """Draw about `wanted` cells evenly from a zone, as [channel in cell, cell], NaN where missing."""
    length = min(CELL, width)
    across = max(min(width, pixels.shape[1] - start) // length, 1)
    total = across * len(pixels)
    stride = max(total // wanted, 1) | 1
    n_cells = -(-total // stride)
    # An odd number of vectors, so that the rows do not evict each other from the cache.
    cells = np.full((length, (n_cells + -n_cells % lanes.FLOATS) | lanes.FLOATS), np.nan, np.float32)
    drawn = np.empty(CELL, np.float32)
    for cell in range(n_cells):
        sample, place = divmod(cell * stride, across)
        first, inverse = start + place * length, np.float32(1) / gains[sample]
        for i in range(0, length - lanes.FLOATS + 1, lanes.FLOATS):
            powers = lanes.load(pixels, sample * pixels.shape[1] + first + i) * inverse
            lanes.store(drawn, i, (powers - lanes.load(level, first + i)) / lanes.load(scale, first + i))
        for i in range(length - length % lanes.FLOATS, length):
            drawn[i] = (pixels[sample, first + i] * inverse - level[first + i]) / scale[first + i]
        for i in range(length):
            cells[i, cell] = drawn[i] if pixels[sample, np.uint64(first + i)] != blank else np.float32(np.nan)
    return cells


@kernel
def _quiet_moments(cells: np.ndarray, radiometer: bool) -> np.ndarray:
    """Return mean, standard deviation, skewness and neighbour correlation, clipping signals out by turns."""
    some = cells.ravel()[:: cells.size // 256 | 1]
    some = some[np.abs(some) < np.inf]
    if len(some) == 0:
        return np.full(4, np.nan)
    # From below, where signals don't reach. Means and not medians, which data of one bit would defeat.
    mean = some[some <= quantile(some, 0.8)].mean()
    below = some[some <= mean]
    moments = np.array([mean, 1.3 * np.sqrt(np.mean((below - mean) ** 2)), 1.0, 0.0])
    for _ in range(3):
        # The skewness of a pure power is twice its relative noise: more than that is the signals' doing.
        plausible = min(2.4 * moments[1] + 0.05, MAX_SKEW) if radiometer else MAX_SKEW
        moments = _clipped_moments(cells, moments[0], moments[1], min(max(moments[2], 0.0), plausible))
    return moments


@kernel(fastmath={"reassoc", "contract"})
def _clipped_moments(cells: np.ndarray, mean: float, sigma: float, skew: float) -> np.ndarray:
    length, n_cells = cells.shape
    sums = np.empty((5, n_cells), np.float32)
    _sum_powers(cells, np.float32(mean), np.float32(1 / sigma), np.float32(4.0 + 3.2 * skew), sums)
    count, first = sums[0], sums[1]
    quiet = np.abs(first) < (3.3 + skew / 2) * np.sqrt(count)
    # Prefer whole cells: beside a clipped pixel lie the flanks of its signal.
    whole = quiet & (count == length)
    kept = (whole if 4 * whole.sum() > n_cells else quiet).astype(np.float32)
    n = m1 = m2 = m3 = lag = np.float32(0)
    for i, weight in enumerate(kept):
        n, m1, m2 = n + weight * sums[0, i], m1 + weight * sums[1, i], m2 + weight * sums[2, i]
        m3, lag = m3 + weight * sums[3, i], lag + weight * sums[4, i]
    m1, m2, m3 = m1 / n, m2 / n, m3 / n
    variance = m2 - m1 * m1
    skewness = (m3 - 3 * m1 * variance - m1**3) / variance**1.5
    correlation = (lag / n * length / (length - 1) - m1 * m1) / variance
    return np.array([mean + m1 * sigma, np.sqrt(variance) * sigma, skewness, correlation])


@kernel(allocates=False, fastmath={"contract"})
def _sum_powers(cells: np.ndarray, centre: Single, inverse: Single, limit: Single, sums: np.ndarray) -> None:
    """Sum each cell's standardized pixels under `limit`: Σ 1, Σ x, Σ x², Σ x³ and Σ x × the last x."""
    length, n_cells = cells.shape
    for cell in range(0, n_cells, lanes.FLOATS):
        count = first = second = third = lagged = previous = lanes.zeros(cells)
        for row in range(length):
            raw = (lanes.load(cells, row * n_cells + cell) - centre) * inverse
            value = lanes.where_at_most(raw * raw, limit * limit, raw)
            count = count + lanes.where_at_most(raw * raw, limit * limit, 1)
            first, second, third = first + value, second + value * value, third + value * value * value
            lagged, previous = lagged + value * previous, value
        for row, total in enumerate((count, first, second, third, lagged)):
            lanes.store(sums, row * n_cells + cell, total)
