"""Work out the S/N that noise reaches at a given rate. docs/detector.md derives the formulas."""

import math

from radioray.compiled.kernel import kernel
from radioray.detection.search.template import MIN_FWHM

FALSE_HITS_PER_PIXEL = 1e-10
# Covers what the formula leaves out, such as the search in width. Set on noise, with room to spare.
CALIBRATION = 5.0
# Of the false hits allowed to narrow, smeared lines: those allowed to very wide, and to unsmeared ones.
WIDE_SHARE, UNSMEARED_SHARE = 0.02, 0.1


@kernel
def gaussian_sigmas(snr: float, skew: float) -> float:
    """Return the normal deviate as rare as `snr` in gamma noise of this skewness (Wilson and Hilferty)."""
    if skew < 1e-4 or snr <= 0:
        return snr
    return 6 / skew * ((1 + skew * snr / 2) ** (1 / 3) - 1) + skew / 6


@kernel
def snr_of_sigmas(sigmas: float, skew: float) -> float:
    """Return the S/N that is as rare as a normal deviate: the inverse of `gaussian_sigmas`."""
    return sigmas if skew < 1e-4 else 2 / skew * ((1 + (sigmas - skew / 6) * skew / 6) ** 3 - 1)


@kernel
def roughness(fwhm: float, smear: float) -> float:
    """Return Σ template'² / Σ template², per channel²: how soon a track decorrelates as it moves aside."""
    fwhm = max(fwhm, 1.0)
    return 1 / (fwhm**2 / 2.77 + fwhm * smear / 1.33)


@kernel
def track_skew(pixel_skew: float, n_samples: float, fwhm: float, smear: float) -> float:
    """Return the skewness of the noise under a template: a pixel's × Σ template³ / (Σ template²)^1.5."""
    return pixel_skew / math.sqrt(n_samples * max(math.hypot(1.13 * fwhm, 0.95 * smear), 1.0))


@kernel
def required_sigmas(
    n_samples: int, max_shift: float, shift: float, fwhm: float, smear: float, rate: float
) -> float:
    """Return the normal deviate at which tracks like this one give their share of `rate` false hits a pixel.

    Rice's formula counts the maxima of a smooth random field. The rate is shared out as signals are
    expected: over all drifts with a lean to slow ones, and mostly to narrow lines that their drift smears.
    """
    steps = max(n_samples - 1, 1)
    max_shift = max(max_shift, 1.0)
    slow = 1 / ((abs(shift) + steps) * math.log1p(max_shift / steps))
    share = (0.25 * slow + 0.75 / max_shift) / 2
    share *= WIDE_SHARE + (1 - WIDE_SHARE) * min(max(1.5 * MIN_FWHM, min(smear / 4, 4.0)) / fwhm, 1.0) ** 2
    if smear == 0 and abs(shift) > steps:
        share *= UNSMEARED_SHARE
    maxima = CALIBRATION * roughness(fwhm, smear) / math.sqrt(12) / (2 * math.pi) ** 1.5
    odds = max(maxima / (share * rate * n_samples), 10.0)
    return math.sqrt(2 * math.log(odds * math.sqrt(2 * math.log(odds))))
