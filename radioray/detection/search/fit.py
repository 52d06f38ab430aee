"""Step 3 of the cascade: each proposal's centre, drift and width, on the full-resolution pixels."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.template import MIN_FWHM, capped_snr, fill_row_sums

# A line's FWHM, in cells, that best matches one cell of the pyramid with its shoulders.
CELL_FWHM = 1.5
MAX_SWEEPS = 30
# A fit that is still under the S/N floor after this many sweeps is noise, and is given up.
TRIAL_SWEEPS = 2
# A parameter is settled once a step each way costs this little of the squared S/N, absolute and relative.
SETTLED, SETTLED_SHARE = 3.0, 1e-3

# Each proposal is fitted in three ways. A real tone is smeared by its drift, but simulated ones often aren't.
SMEARED, UNSMEARED, STEADY = range(3)
FIT = np.dtype([("centre", "f8"), ("shift", "f8"), ("fwhm", "f8"), ("snr", "f8")])


def fit_proposals(
    values: np.ndarray, usable: np.ndarray, proposals: np.ndarray, floor: float, max_fwhm: float
) -> np.ndarray:
    """`FIT[proposal, way]`, in channels. A way that can't apply, or has no hope, has S/N 0."""
    return _fit_all(values, usable, proposals, floor, max_fwhm).view(FIT)[..., 0]


@kernel
def _fit_all(
    values: np.ndarray, usable: np.ndarray, proposals: np.ndarray, floor: float, max_fwhm: float
) -> np.ndarray:
    fits = np.zeros((len(proposals), 3, 4))
    steps = max(len(values) - 1, 1)
    for proposal, fit in zip(proposals, fits):  # noqa: B905 (Numba's zip has no `strict`)
        unexplained = (CELL_FWHM * proposal.cell) ** 2 - (0.68 * proposal.shift / steps) ** 2
        fit[SMEARED, :3] = proposal.centre, proposal.shift, math.sqrt(max(unexplained, MIN_FWHM**2))
        _climb(values, usable, fit[SMEARED], SMEARED, floor, max_fwhm)
        centre, shift, fwhm, snr = fit[SMEARED]
        # A narrow line that hops from sample to sample scores poorly as a smeared one, however clear it is.
        if abs(shift) / steps > (2.0 if snr < floor else 0.5):
            fit[UNSMEARED, :3] = centre, shift, math.hypot(fwhm, 0.5 * shift / steps)
            _climb(values, usable, fit[UNSMEARED], UNSMEARED, floor, max_fwhm)
        if snr >= floor and abs(shift) < 3 * fwhm + 1:
            fit[STEADY, :3] = centre, 0.0, fwhm
            _climb(values, usable, fit[STEADY], STEADY, floor, max_fwhm)
    return fits


@kernel
def _climb(
    values: np.ndarray, usable: np.ndarray, fit: np.ndarray, way: int, floor: float, max_fwhm: float
) -> None:
    """Move `fit` (centre, shift, FWHM, S/N) uphill, one parameter at a time.

    A step that gains is taken and lengthened. Where neither direction does, the top of the parabola
    through the three points is tried and the step is shortened.
    """
    scratch = np.empty((3, len(values)))
    width = math.hypot(fit[2], 0.68 * fit[1] / max(len(values) - 1, 1) * (way == SMEARED))
    steps = [0.3 * width, 0.0 if way == STEADY else width, 0.4 * width]
    fit[3] = _score(values, usable, fit, 0, fit[0], way, scratch)
    for sweep in range(MAX_SWEEPS):
        settled = True
        for which in range(3):
            if steps[which] == 0:
                continue
            low, here, high = fit[which] - steps[which], fit[which], fit[which] + steps[which]
            if which == 2:
                low, high = max(low, MIN_FWHM), min(high, max_fwhm)
            below = _score(values, usable, fit, which, low, way, scratch) if low != here else fit[3]
            above = _score(values, usable, fit, which, high, way, scratch) if high != here else fit[3]
            if max(below, above) > fit[3]:
                settled &= max(below, above) ** 2 - fit[3] ** 2 < 0.1
                fit[which], fit[3] = (low, below) if below > above else (high, above)
                steps[which] *= 1.3
                continue
            drop = 2 * fit[3] - below - above
            settled &= drop * fit[3] < SETTLED + SETTLED_SHARE * fit[3] ** 2
            if drop > 0 and min(here - low, high - here) > 0.99 * steps[which]:
                top = here + steps[which] * (above - below) / (2 * drop)
                snr = _score(values, usable, fit, which, top, way, scratch)
                if snr > fit[3]:
                    fit[which], fit[3] = top, snr
            steps[which] *= 0.5
        if sweep + 1 >= TRIAL_SWEEPS and (settled or fit[3] < floor):
            return


@kernel(inline="always")
def _score(
    values: np.ndarray,
    usable: np.ndarray,
    fit: np.ndarray,
    which: int,
    value: float,
    way: int,
    scratch: np.ndarray,
) -> float:
    """The S/N of `fit` with parameter `which` set to `value`."""
    centre = value if which == 0 else fit[0]
    slope = (value if which == 1 else fit[1]) / max(len(values) - 1, 1)
    for sample in range(len(values)):
        scratch[2, sample] = centre + slope * (sample - (len(values) - 1) / 2)
    fill_row_sums(
        values, usable, scratch[2], value if which == 2 else fit[2], abs(slope) * (way == SMEARED), scratch
    )
    return capped_snr(scratch)
