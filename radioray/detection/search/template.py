"""Lay the matched filter along a track: a bell-shaped line, smeared by its drift.

The bell is (1 - u²)⁴, which correlates with a Gaussian to 0.999 and has a polynomial integral.
"""

import math

import numpy as np

from radioray.compiled import lanes
from radioray.compiled.kernel import Single, kernel
from radioray.compiled.lanes import Lanes

# The bell falls to 0 at this many FWHM from its centre.
BELL_REACH = 1.2535
# The narrowest line, in channels: the main lobe of a channel's own sinc² response.
MIN_FWHM = 0.85
# A smear is a box, of variance smear² / 12. A Gaussian of that variance has this FWHM: √(8 ln 2 / 12).
FWHM_PER_SMEAR = 0.68

# The integral of the bell over u.
_BELL_AREA = 256 / 315
# The line's height is in proportion to its smear, so it is given at least this share of its FWHM.
_LEAST_SMEAR = 0.1
# Half of a smear, in units of the bell's reach, below which the smeared line is the bell itself.
_SLIGHT_SMEAR = np.float32(0.04)
_STEPS = np.arange(lanes.FLOATS, dtype=np.float32)


@kernel(fastmath=True)
def _bell_integral(u: Lanes) -> Lanes:
    clipped = min(max(u, np.float32(-1)), np.float32(1))
    v = clipped * clipped
    odd = np.float32(6 / 5) + v * (np.float32(-4 / 7) + v * np.float32(1 / 9))
    return clipped * (np.float32(1) + v * (np.float32(-4 / 3) + v * odd))


@kernel(fastmath=True)
def _line(u: Lanes, half_smear: Single) -> Lanes:
    if half_smear > _SLIGHT_SMEAR:
        return _bell_integral(u + half_smear) - _bell_integral(u - half_smear)
    bell = max(np.float32(1) - u * u, np.float32(0))
    return (bell * bell) * (bell * bell) * (half_smear + half_smear)


@kernel(inline="always")
def half_extent(fwhm: float, smear: float) -> float:
    """Return how far from the track the template reaches."""
    return BELL_REACH * fwhm + smear / 2


@kernel(inline="always")
def line_width(fwhm: float, smear: float) -> float:
    """Return the FWHM of a line together with its smear."""
    return math.hypot(fwhm, FWHM_PER_SMEAR * smear)


@kernel(inline="always", fastmath=True)
def _sample_sums(
    values: np.ndarray, usable: np.ndarray, sample: int, centre: float, fwhm: float, smear: float
) -> tuple[Single, Single]:
    reach, per_channel = half_extent(fwhm, smear), np.float32(1 / (BELL_REACH * fwhm))
    half = np.float32(smear / 2) * per_channel
    n_channels, steps = values.shape[1], lanes.load(_STEPS, 0) * per_channel
    channel = max(math.ceil(centre - reach), 0)
    stop = min(math.floor(centre + reach) + 1, n_channels)
    totals = weights = lanes.zeros(values)
    # The template is 0 beyond `stop`, so a vector may run on past it, as far as the row goes.
    while channel < stop and channel + lanes.FLOATS <= n_channels:
        lines = _line(steps + np.float32(channel - centre) * per_channel, half)
        at = sample * n_channels + channel
        totals = totals + lines * lanes.load(values, at)
        weights = weights + lines * lines * lanes.load(usable, at)
        channel += lanes.FLOATS
    total, weight = lanes.total(totals), lanes.total(weights)
    for last in range(channel, stop):
        line = _line(np.float32(last - centre) * per_channel, half)
        total += line * values[sample, last]
        weight += line * line * np.float32(usable[sample, last])
    return total, weight


@kernel(allocates=False, fastmath=True)
def fill_row_sums(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float, sums: np.ndarray
) -> None:
    """Set `sums[0, t]` to Σ template × pixel and `sums[1, t]` to Σ template², for each sample t.

    The template has the given FWHM and is smeared over `smear` channels, around `centres[t]`.
    """
    smear = max(smear, _LEAST_SMEAR * fwhm)
    for sample in range(len(values)):
        sums[0, sample], sums[1, sample] = _sample_sums(values, usable, sample, centres[sample], fwhm, smear)


@kernel(fastmath=True)
def path_sums(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smears: np.ndarray
) -> np.ndarray:
    """Return the sums of `fill_row_sums` for a track whose smear changes from sample to sample.

    The template adds up to 1 in every sample, so `sums[0] / sums[1]` is the signal's power there.
    """
    sums = np.empty((2, len(values)))
    for sample in range(len(values)):
        smear = max(smears[sample], _LEAST_SMEAR * fwhm)
        total, weight = _sample_sums(values, usable, sample, centres[sample], fwhm, smear)
        sums[0, sample], sums[1, sample] = total / (_BELL_AREA * smear), weight / (_BELL_AREA * smear) ** 2
    return sums


@kernel
def row_sums(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float
) -> np.ndarray:
    """Return the sums of `fill_row_sums`. The track's S/N is `sums[0].sum() / sqrt(sums[1].sum())`."""
    sums = np.empty((2, len(values)))
    fill_row_sums(values, usable, centres, max(fwhm, MIN_FWHM), smear, sums)
    return sums


@kernel
def spikes_allowed(n_samples: int) -> int:
    """Return how many samples of a track may be hot pixels or bursts without their counting for it."""
    return 1 if n_samples < 6 else 2 if n_samples < 24 else 3


@kernel(fastmath=True)
def row_cap(sums: np.ndarray) -> float:
    """Return the most that one sample may add: a little more than the best one that can't be a spike."""
    first = second = third = fourth = -1e300
    weight = 0.0
    for sample in range(sums.shape[1]):
        value, weight = sums[0, sample], max(weight, sums[1, sample])
        first, value = max(first, value), min(first, value)
        second, value = max(second, value), min(second, value)
        third, value = max(third, value), min(third, value)
        fourth = max(fourth, value)
    reference = (first, second, third, fourth)[min(spikes_allowed(sums.shape[1]), sums.shape[1] - 1)]
    return 1.5 * max(reference, 0.0) + 1.5 * math.sqrt(weight)


@kernel(fastmath=True)
def capped_snr(sums: np.ndarray) -> float:
    """Return the matched-filter S/N, to which no spike adds more than `row_cap`."""
    cap, total, weight = row_cap(sums), 0.0, 1e-12
    for sample in range(sums.shape[1]):
        total += min(sums[0, sample], cap)
        weight += sums[1, sample]
    return total / math.sqrt(weight)


@kernel
def line_centres(n_samples: int, centre: float, shift: float) -> np.ndarray:
    """Return the channel in each sample of a straight track."""
    centres = np.empty(n_samples)
    for sample in range(n_samples):
        centres[sample] = centre + shift * (sample - (n_samples - 1) / 2) / max(n_samples - 1, 1)
    return centres
