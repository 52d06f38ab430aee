"""Put pixels in units of the local noise, and mark what can't be searched: step 1 of the cascade."""

from dataclasses import dataclass

import numpy as np

from radioray.compiled.kernel import Single, kernel
from radioray.detection.noise.bandpass import bandpass
from radioray.detection.noise.bursts import level_bursts
from radioray.detection.noise.crowding import relieve_crowding
from radioray.detection.noise.medians import median, running_median, spread
from radioray.detection.noise.moments import measure_noise, rescale_raised
from radioray.power import are_counts

# Channels each way over which the bandpass is smooth: twice the widest signal that is searched for.
BANDPASS_REACH = 512
# So many neighbouring channels that never change are a filled band; fewer may be a saturated tone.
DEAD_RUN = 32
# Noise never falls this far below its mean, and sums of pixels this high still fit a float32.
LOWEST_SIGMAS = -7.0
HIGHEST_SIGMAS = 1e15
TYPICAL_LEVEL_SIGMAS = 10.0


@dataclass(frozen=True, eq=False)
class Normalized:
    """Pixels in units of their noise.

    `values[time, channel]` has mean 0 and variance 1 in noise, and is 0 wherever `usable` is not.
    `level` and `sigma` give each channel's noise in the units of the input, for a sample of typical gain.
    `correlation` is that of neighbouring channels.
    """

    values: np.ndarray
    usable: np.ndarray
    level: np.ndarray
    sigma: np.ndarray
    skew: float
    correlation: float


@kernel
def log_level(level: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Return the bandpass's shape, not finite where unknown. Data with no true zero get a typical level."""
    if np.count_nonzero(level < sigma / 2) > len(level) // 10:
        return level / np.float32(TYPICAL_LEVEL_SIGMAS * median(sigma))
    return np.log(level)


def normalize(pixels: np.ndarray, reach: int = BANDPASS_REACH) -> Normalized:
    """Take out each sample's gain, the bandpass and broadband bursts, and divide by the local noise.

    Steady humps wider than 0.3 × `reach` channels count as bandpass, so their noise is divided out too.
    """
    pixels = np.ascontiguousarray(pixels, np.float32)
    survey = pixels[:, :: pixels.shape[1] // 128 | 1].copy()
    return Normalized(*_normalize(pixels, reach, *_blank_and_is_power(survey, are_counts(survey))))


@kernel
def _normalize(
    pixels: np.ndarray, reach: int, missing: float, is_power: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]:
    n_channels = pixels.shape[1]
    blank: Single = np.float32(missing)
    gains = _gains(pixels, blank, is_power)
    spectrum = _spectrum(pixels, gains, blank)
    # The noise of a power grows with it (the radiometer equation), so it follows the finest bandpass.
    flat = np.ones(n_channels, np.float32)
    level = bandpass(pixels, gains, spectrum, _rough_level(spectrum) if is_power else flat, reach)
    level[np.isnan(spectrum)] = np.nan
    scale = np.maximum(level, np.float32(1e-3 * median(level[:: n_channels // 64 | 1]))) if is_power else flat
    mean, relative, skew, correlation = measure_noise(
        pixels, gains, level, scale, blank, is_power and blank == 0
    )
    level, sigma = level + mean * scale, relative * scale
    crowded = relieve_crowding(pixels, gains, level, sigma)
    if crowded > 0.5:
        # What was measured is the signals' skewness; the radiometer equation gives that of the noise.
        skew, correlation = min(2 * abs(median(sigma[::64] / level[::64])), skew), 0.0
    values, usable = _standardize(pixels, gains, level, sigma, blank)
    if not crowded:
        if not (is_power and blank == 0):
            rescale_raised(values, level, sigma)
        level_bursts(values, usable)
    return values, usable, level, sigma, skew if skew == skew else 0.0, correlation


@kernel
def _blank_and_is_power(survey: np.ndarray, counts: bool) -> tuple[Single, bool]:
    """Return the value of a missing pixel (0, unless the data are counts), and whether they are powers."""
    negative = 0
    for value in survey.ravel():
        negative += -np.inf < value < 0
    # Counts of a few bits have an arbitrary zero, so their noise is not in proportion to them.
    is_power = 50 * negative < survey.size and not (counts and np.nanmax(survey) < 16)
    return np.float32(np.nan if counts else 0.0), is_power


@kernel
def _rough_level(spectrum: np.ndarray) -> np.ndarray:
    """Return the level to within a few per cent: enough to say how large the noise is."""
    return spread(running_median(spectrum[::32].copy(), 8, 4), 32, len(spectrum))


@kernel(fastmath={"reassoc"})
def _gains(pixels: np.ndarray, blank: float, is_power: bool) -> np.ndarray:
    """Return each sample's gain relative to the typical one; NaN for a sample that was dropped."""
    n_samples, n_channels = pixels.shape
    length = min(max(n_channels // 32, 1), 256)
    n_cells = min(n_channels // length, 32)
    means = np.empty((n_samples, n_cells), np.float32)
    varies = np.zeros(n_samples, np.bool_)
    for sample in range(n_samples):
        for cell in range(n_cells):
            part = pixels[sample, cell * (n_channels // n_cells) :][:length]
            total, count = np.float32(0), np.int32(0)
            for i in range(length):
                present = (abs(part[i]) < np.inf) & (part[i] != blank)
                total += part[i] if present else np.float32(0)
                count += np.int32(present)
            means[sample, cell] = total / count
        varies[sample] = _varies(pixels[sample])
    gains = np.where(varies, np.float32(1), np.float32(np.nan))
    if is_power:
        typical = np.array([median(means[:, cell] * gains) for cell in range(n_cells)], np.float32)
        for sample in np.flatnonzero(varies):
            gain = median(means[sample] / typical)
            gains[sample] = gain if 0 < gain < np.inf else 1
    return gains


@kernel
def _varies(row: np.ndarray) -> bool:
    first = np.nan
    for value in row:
        if abs(value) < np.inf:
            if first == first and value != first:
                return True
            first = value
    return False


@kernel
def _spectrum(pixels: np.ndarray, gains: np.ndarray, blank: float) -> np.ndarray:
    """Return each channel's typical power, NaN if it is dead.

    It is the mean of the medians of three samples far apart, which a passing signal hardly moves.
    """
    samples = np.flatnonzero(gains == gains)
    n_channels, third = pixels.shape[1], -(-len(samples) // 3)
    total, count = np.zeros(n_channels, np.float32), np.zeros(n_channels, np.float32)
    changes = np.zeros(n_channels, np.bool_)
    zero = np.float32(0)
    for first in range(third):
        i, j, k = (
            samples[first],
            samples[(first + third) % len(samples)],
            samples[(first + 2 * third) % len(samples)],
        )
        row_a, row_b, row_c, origin = pixels[i], pixels[j], pixels[k], pixels[samples[0]]
        per_a, per_b, per_c = np.float32(1 / gains[i]), np.float32(1 / gains[j]), np.float32(1 / gains[k])
        for channel in range(n_channels):
            a, b, c = row_a[channel], row_b[channel], row_c[channel]
            changes[channel] |= (a != b) | (b != c) | (a != origin[channel])
            a, b, c = _present(a, blank) * per_a, _present(b, blank) * per_b, _present(c, blank) * per_c
            a = a if a == a else b if b == b else c
            b, c = b if b == b else a, c if c == c else a
            low, high = (a, b) if a < b else (b, a)
            middle = low if c < low else high if c > high else c
            total[channel] += middle if middle == middle else zero
            count[channel] += np.float32(middle == middle)
    spectrum = total / count
    _blank_dead_runs(spectrum, changes)
    return spectrum


@kernel(inline="always")
def _present(value: Single, blank: float) -> Single:
    return value if (abs(value) < np.inf) & (value != blank) else np.float32(np.nan)


@kernel
def _blank_dead_runs(spectrum: np.ndarray, changes: np.ndarray) -> None:
    still = np.flatnonzero(~changes)
    start = 0
    for end in range(1, len(still) + 1):
        if end == len(still) or still[end] != still[end - 1] + 1:
            if end - start >= DEAD_RUN or (end - start > 1 and spectrum[still[start]] == 0):
                spectrum[still[start] : still[end - 1] + 1] = np.nan
            start = end


@kernel
def _standardize(
    pixels: np.ndarray, gains: np.ndarray, level: np.ndarray, sigma: np.ndarray, blank: float
) -> tuple[np.ndarray, np.ndarray]:
    values, usable = np.empty(pixels.shape, np.float32), np.empty(pixels.shape, np.bool_)
    per_sigma = np.float32(1) / sigma
    lowest, highest, zero = np.float32(LOWEST_SIGMAS), np.float32(HIGHEST_SIGMAS), np.float32(0)
    for sample in range(len(pixels)):
        row, out, good, per_gain = (
            pixels[sample],
            values[sample],
            usable[sample],
            np.float32(1 / gains[sample]),
        )
        for channel in range(len(row)):
            value = (row[channel] * per_gain - level[channel]) * per_sigma[channel]
            fine = (value > lowest) & (value < highest) & (row[channel] != blank)
            out[channel] = value if fine else zero
            good[channel] = fine
        _mask_flat_runs(row, out, good)
    return values, usable


@kernel
def _mask_flat_runs(row: np.ndarray, values: np.ndarray, usable: np.ndarray) -> None:
    """Mask long runs of one value, which were filled in or are saturated."""
    stop = 0
    for probe in range(DEAD_RUN, len(row), DEAD_RUN):
        if probe >= stop and row[probe] == row[probe - 1] == row[probe - DEAD_RUN]:
            start, stop = probe, probe
            while start > 0 and row[start - 1] == row[probe]:
                start -= 1
            while stop < len(row) and row[stop] == row[probe]:
                stop += 1
            if stop - start >= 4 * DEAD_RUN:
                values[start:stop], usable[start:stop] = 0, False
