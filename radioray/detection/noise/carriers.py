"""Find the noise-like carriers that are too wide to be a signal, and too narrow for a long median."""

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import median

# A hump lasts while three blocks together stand this many standard deviations of one above the baseline,
# and is believed once all its blocks together stand this many of their own above it.
EDGE_SIGMAS, HUMP_SIGMAS = 2.0, 6.0
# A hump has moved or faded if a side changes by this share of its height between the first and last samples.
MOST_CHANGE = 0.25
# Noise changes it too: this many of a block's sigma, scaled to the pixels compared, is 3 standard deviations.
CHANGE_SIGMAS = 3.5
COMPARED_SAMPLES = 4
# At the edge of a rough stretch, a hump is a signal if its blocks stand this many sigmas high in a sample.
SIGNAL_HEIGHT = 15.0


@kernel
def mark_carriers(
    pixels: np.ndarray,
    gains: np.ndarray,
    excess: np.ndarray,
    sigma: np.ndarray,
    block: int,
    widest: float,
    rough: np.ndarray,
) -> None:
    """Add to `rough` the blocks of channels under a hump that stays put and is over `widest` channels wide.

    `excess` is each block's height above the baseline, and `sigma` is its noise. A hump that moves or
    fades is left for the search, which levels it sample by sample. No hump is left half in `rough`,
    for the other half would look like a line.
    """
    misfit, start = excess / sigma, 1
    for stop in range(1, len(excess)):
        if stop < len(excess) - 1 and misfit[stop - 1] + misfit[stop] + misfit[stop + 1] > EDGE_SIGMAS:
            continue
        n = stop - start
        if n > 3 and misfit[start:stop].sum() > HUMP_SIGMAS * np.sqrt(n):
            height, width = _height_and_width(excess[start:stop])
            slack = MOST_CHANGE * height + CHANGE_SIGMAS * sigma[start] * np.sqrt(len(pixels) / n)
            if width * block > widest and _change(pixels, gains, start * block, stop * block) < slack:
                rough[max(start - 2, 0) : stop + 2] = True
            elif 0 < rough[start:stop].sum() < n:
                rough[start:stop] = height < SIGNAL_HEIGHT * sigma[start] * np.sqrt(len(pixels))
        start = stop + 1


@kernel
def _height_and_width(excess: np.ndarray) -> tuple[float, int]:
    """Return a hump's height, to which a tone on it adds nothing, and its blocks above half of that."""
    height, width = 0.0, 0
    for i in range(len(excess)):
        height = max(height, median(excess[max(i - 2, 0) : i + 3]))
    for value in excess:
        width += value > height / 2
    return height, width


@kernel
def _change(pixels: np.ndarray, gains: np.ndarray, start: int, stop: int) -> float:
    """Return the most that the level of either half of these channels differs from first samples to last."""
    samples, middle, most = np.flatnonzero(gains == gains), (start + stop) // 2, 0.0
    count = max(min(COMPARED_SAMPLES, len(samples) // 3), 1)
    for low, high in ((start, middle), (middle, stop)):
        change = 0.0
        for i in range(count):
            early, late = samples[i], samples[-1 - i]
            change += median(pixels[late, low:high]) / gains[late]
            change -= median(pixels[early, low:high]) / gains[early]
        most = max(most, abs(change) / count)
    return most
