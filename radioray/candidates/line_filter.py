"""A matched filter for one line, which measures it against the baseline and the noise beside it.

Where the band is smooth, the baseline is the mean of a wide window, which costs little sensitivity. Where
a hump, a carrier's edge or a broad line is near, it is a parabola through a tight window, and the noise
is that of the raised level.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d
from scipy.special import ndtr

from radioray.candidates.scan_hits import FWHM_PER_SIGMA

# Each window reaches so many of the line's widths to either side, and so many channels more.
WIDE_WINDOW, TIGHT_WINDOW = (6.0, 12), (1.6, 3)
# The running median that shows what the line stands on. The line fills a quarter of it at most.
MEDIAN_WINDOW = (2.0, 2)
# The noise of a median, over that of a mean: √(π/2).
MEDIAN_NOISE = 1.25
# The band is rough where that median departs so far from the wide mean: in one sample, or in all together.
ROUGH_SIGMAS = (4.0, 3.5)
# A parabola misses a rough baseline by up to this share of its range, which counts as noise.
BASELINE_ERROR = 0.1
# A sample is measured where at least this share of the line's weight lies on free pixels.
LEAST_FREE = 0.6


@dataclass(frozen=True)
class Line:
    """A line's FWHM, and how far it is smeared in a sample, in channels."""

    fwhm: float
    smear: float

    @property
    def width(self) -> float:
        return max(math.hypot(self.fwhm, self.smear), 1.0)

    def reach(self, window: tuple[float, int]) -> int:
        """Return how many channels a window reaches to either side."""
        return round(window[0] * self.width) + window[1]

    def template(self, reach: int) -> np.ndarray:
        """Return the share of the line's power in each channel from -`reach` to `reach`."""
        offsets, half = np.arange(-reach, reach + 1), max(self.smear, 0.01) / 2
        sigma = self.fwhm / FWHM_PER_SIGMA
        shape = ndtr((offsets + half) / sigma) - ndtr((offsets - half) / sigma)
        return shape / shape.sum()


@dataclass(frozen=True, eq=False)
class Response:
    """The filter's output, [sample, channel]. Along a track, Σ `signal` / √Σ `weight` is the S/N.

    A line of unit power, in units of the smooth band's noise, adds `weight` to `signal`. `overlap` is the
    correlation of neighbouring channels' outputs.
    """

    signal: np.ndarray
    weight: np.ndarray
    overlap: float


def filtered(
    values: np.ndarray, free: np.ndarray, line: Line, noise_per_level: float, correlation: float
) -> Response:
    """Filter normalized pixels, [sample, channel], with rows shifted so that the line runs straight down.

    `noise_per_level` is how much the noise grows as the baseline rises by one sigma. `correlation` is
    that of neighbouring channels.
    """
    wide, tight, core = _kernels(line)
    baseline, smooth = _baselines(values, free, line)
    by_wide, by_tight = _convolved(np.where(free, values, baseline), wide, tight)
    rough = _is_rough(baseline - smooth, line)
    span = len(tight)
    highest, lowest = maximum_filter1d(baseline, span), -maximum_filter1d(-baseline, span)
    raised = 1 + noise_per_level * np.where(rough, highest, smooth).clip(0)
    variance = raised**2 + rough * (BASELINE_ERROR * (highest - lowest)) ** 2
    overlap = float(core[1:] @ core[:-1] / (core @ core))
    variance *= 1 + 2 * max(correlation, 0) * max(overlap, 1 / 6)
    trust = (_convolved(free, core**2 / (core @ core))[0] >= LEAST_FREE) / variance
    norms = np.where(rough, tight @ tight, wide @ wide)
    return Response(np.where(rough, by_tight, by_wide) * trust, norms * trust, overlap)


@lru_cache(maxsize=16)
def _kernels(line: Line) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the template less its mean in the wide window, less a parabola in the tight one, and whole."""
    wide, core = line.template(line.reach(WIDE_WINDOW)), line.template(line.reach(TIGHT_WINDOW))
    even = np.linspace(-1, 1, len(core)) ** 2
    even -= even.mean()
    return wide - wide.mean(), core - core.mean() - even * (even @ core) / (even @ even), core


def _baselines(values: np.ndarray, free: np.ndarray, line: Line) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's running median, which ignores the line, and that median's wide mean."""
    span = 2 * line.reach(WIDE_WINDOW) + 1
    filled = values
    if not free.all():
        share = uniform_filter1d(free.astype(float), span)
        filled = np.where(free, values, uniform_filter1d(values * free, span) / share.clip(0.1))
    reach = line.reach(MEDIAN_WINDOW)
    # SciPy's median is far quicker in one dimension.
    rows = np.concatenate([filled[:, reach:0:-1], filled, filled[:, -2 : -reach - 2 : -1]], axis=1)
    baseline = median_filter(rows.ravel(), 2 * reach + 1).reshape(rows.shape)[:, reach:-reach]
    return baseline, uniform_filter1d(baseline, span)


def _is_rough(departure: np.ndarray, line: Line) -> np.ndarray:
    """Mark the pixels whose wide window holds a departure from a flat baseline."""
    sigmas = departure * math.sqrt(2 * line.reach(MEDIAN_WINDOW) + 1) / MEDIAN_NOISE
    alone = np.abs(sigmas) > ROUGH_SIGMAS[0]
    together = np.abs(np.where(alone, 0, sigmas).sum(axis=0)) > ROUGH_SIGMAS[1] * math.sqrt(len(sigmas))
    return maximum_filter1d(alone | together, 2 * line.reach(WIDE_WINDOW) + 1)


def _convolved(values: np.ndarray, *kernels: np.ndarray) -> list[np.ndarray]:
    """Convolve each row with each symmetric kernel."""
    n_channels = values.shape[1]
    size = fft.next_fast_len(n_channels + max(map(len, kernels)), real=True)
    spectrum = fft.rfft(values, size)
    return [
        fft.irfft(spectrum * fft.rfft(each, size), size)[:, len(each) // 2 :][:, :n_channels]
        for each in kernels
    ]
