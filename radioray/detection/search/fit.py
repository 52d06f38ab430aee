"""Fit each proposal's centre, drift and width on the full-resolution pixels: step 3 of the cascade."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.template import (
    FWHM_PER_SMEAR,
    MIN_FWHM,
    capped_snr,
    fill_row_sums,
    line_width,
    path_sums,
)

# A line's FWHM, in cells, that best matches one cell of the pyramid with its shoulders.
CELL_FWHM = 1.5
MAX_SWEEPS = 30
# A fit that is still under the S/N floor after this many sweeps is noise, and is given up.
TRIAL_SWEEPS = 2
# A parameter is settled once a step each way costs this little of the squared S/N, absolute and relative.
SETTLED, SETTLED_SHARE = 3.0, 1e-3

# Each proposal is fitted in three ways. A real tone is smeared by its drift, but simulated ones often aren't.
SMEARED, UNSMEARED, STEADY = np.arange(3)
# In channels. With x from -1 in the first sample to 1 in the last, the track is at
# centre + shift × x / 2 + bend × (x² - 1/3), in which the three can be fitted one at a time.
FIT = np.dtype([(name, "f8") for name in ("centre", "shift", "fwhm", "bend", "snr")])
CENTRE, SHIFT, FWHM, BEND, SNR = np.arange(5)


def fit_proposals(
    values: np.ndarray, usable: np.ndarray, proposals: np.ndarray, floor: float, max_fwhm: float
) -> np.ndarray:
    """Fit straight lines, as `FIT[proposal, way]`. A way that can't apply, or has no hope, has S/N 0."""
    return _fit_all(values, usable, proposals, floor, max_fwhm).view(FIT)[..., 0]


@kernel
def _fit_all(
    values: np.ndarray, usable: np.ndarray, proposals: np.ndarray, floor: float, max_fwhm: float
) -> np.ndarray:
    fits = np.zeros((len(proposals), 3, 5))
    for i, proposal in enumerate(proposals):
        first, stop, fit = proposal.first, proposal.stop, fits[i, SMEARED]
        smear = proposal.shift / max(stop - first - 1, 1)
        unexplained = (CELL_FWHM * proposal.cell) ** 2 - (FWHM_PER_SMEAR * smear) ** 2
        fit[CENTRE], fit[SHIFT] = proposal.centre, proposal.shift
        fit[FWHM] = math.sqrt(max(unexplained, MIN_FWHM**2))
        fit_ways(values[first:stop], usable[first:stop], fits[i], floor, max_fwhm)
    return fits


@kernel
def fit_ways(values: np.ndarray, usable: np.ndarray, fits: np.ndarray, floor: float, max_fwhm: float) -> None:
    """Fill `fits[way, parameter]`, starting from the guess in `fits[SMEARED]`."""
    line = fits[SMEARED]
    for way in range(3):
        fit, slope = fits[way], abs(line[SHIFT]) / max(len(values) - 1, 1)
        # A narrow line that hops from sample to sample scores poorly as a smeared one, however clear it is.
        if way == UNSMEARED and slope > (2.0 if line[SNR] < floor else 0.5):
            fit[CENTRE], fit[SHIFT], fit[FWHM] = line[CENTRE], line[SHIFT], math.hypot(line[FWHM], slope / 2)
        elif way == STEADY and line[SNR] >= floor and abs(line[SHIFT]) < 3 * line[FWHM] + 1:
            fit[CENTRE], fit[FWHM] = line[CENTRE], line[FWHM]
        elif way != SMEARED:
            continue
        climb(values, usable, fit, way, floor, max_fwhm)


@kernel
def climb(
    values: np.ndarray, usable: np.ndarray, fit: np.ndarray, way: int, floor: float, max_fwhm: float
) -> None:
    """Move `fit` uphill, one parameter at a time. A bend of 0 stays 0.

    A step that gains is taken and lengthened. Where neither direction does, the top of the parabola
    through the three points is tried and the step is shortened.
    """
    scratch, steps = np.empty((4, len(values))), np.empty(4)
    width = line_width(fit[FWHM], fit[SHIFT] / max(len(values) - 1, 1) * (way == SMEARED))
    steps[CENTRE], steps[SHIFT] = 0.3 * width, width * (way != STEADY and len(values) > 1)
    steps[FWHM], steps[BEND] = 0.4 * width, width * (fit[BEND] != 0)
    fit[SNR] = snr_with(values, usable, fit, CENTRE, fit[CENTRE], way, scratch)
    for sweep in range(MAX_SWEEPS):
        settled = True
        for which in range(4):
            if steps[which] == 0:
                continue
            low, here, high = fit[which] - steps[which], fit[which], fit[which] + steps[which]
            if which == FWHM:
                low, high = max(low, MIN_FWHM), min(high, max_fwhm)
            below = snr_with(values, usable, fit, which, low, way, scratch) if low != here else fit[SNR]
            above = snr_with(values, usable, fit, which, high, way, scratch) if high != here else fit[SNR]
            if max(below, above) > fit[SNR]:
                settled &= max(below, above) ** 2 - fit[SNR] ** 2 < 0.1
                fit[which], fit[SNR] = (low, below) if below > above else (high, above)
                steps[which] *= 1.3
                continue
            drop = 2 * fit[SNR] - below - above
            settled &= drop * fit[SNR] < SETTLED + SETTLED_SHARE * fit[SNR] ** 2
            if drop > 0 and min(here - low, high - here) > 0.99 * steps[which]:
                top = here + steps[which] * (above - below) / (2 * drop)
                snr = snr_with(values, usable, fit, which, top, way, scratch)
                if snr > fit[SNR]:
                    fit[which], fit[SNR] = top, snr
            steps[which] *= 0.5
        if sweep + 1 >= TRIAL_SWEEPS and (settled or fit[SNR] < floor):
            return


@kernel
def snr_with(
    values: np.ndarray,
    usable: np.ndarray,
    fit: np.ndarray,
    which: int,
    value: float,
    way: int,
    scratch: np.ndarray,
) -> float:
    """Return the S/N of `fit` with parameter `which` set to `value`. `scratch` is [4, sample]."""
    kept, fit[which] = fit[which], value
    centre, shift, fwhm, bend = fit[CENTRE], fit[SHIFT], fit[FWHM], fit[BEND]
    fit[which] = kept
    lay_course(centre, shift, bend, (len(values) - 1) / 2, len(values), way == SMEARED, scratch[2:])
    if bend:
        return capped_snr(path_sums(values, usable, scratch[2], fwhm, scratch[3]))
    fill_row_sums(values, usable, scratch[2], fwhm, scratch[3, 0], scratch)
    return capped_snr(scratch)


@kernel(allocates=False, fastmath=True)
def lay_course(
    centre: float, shift: float, bend: float, middle: float, n_fitted: int, smeared: bool, course: np.ndarray
) -> None:
    """Fill `course[(channel, smear), sample]` for a track fitted to `n_fitted` samples around `middle`."""
    per_sample = 2 / max(n_fitted - 1, 1)
    for sample in range(course.shape[1]):
        x = (sample - middle) * per_sample
        course[0, sample] = centre + shift * x / 2 + bend * (x * x - 1 / 3)
        course[1, sample] = abs(shift / 2 + 2 * bend * x) * per_sample * smeared
