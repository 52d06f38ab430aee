"""The matched filter: a bell-shaped line, smeared by its drift, laid along a track.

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
    """How far from the track the template reaches."""
    return BELL_REACH * fwhm + smear / 2


@kernel(allocates=False, fastmath=True)
def fill_row_sums(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float, sums: np.ndarray
) -> None:
    """For each sample t: `sums[0, t]` is Σ template × pixel, and `sums[1, t]` is Σ template².

    The template has the given FWHM and is smeared over `smear` channels, around `centres[t]`.
    """
    # The line's height is in proportion to its smear, so it needs a little.
    smear = max(smear, 0.1 * fwhm)
    reach, per_channel = half_extent(fwhm, smear), np.float32(1 / (BELL_REACH * fwhm))
    half = np.float32(smear / 2) * per_channel
    n_channels, steps = values.shape[1], lanes.load(_STEPS, 0) * per_channel
    for sample in range(len(values)):
        channel = max(math.ceil(centres[sample] - reach), 0)
        stop = min(math.floor(centres[sample] + reach) + 1, n_channels)
        totals = weights = lanes.zeros(values)
        # The template is 0 beyond `stop`, so a vector may run on past it, as far as the row goes.
        while channel < stop and channel + lanes.FLOATS <= n_channels:
            lines = _line(steps + np.float32(channel - centres[sample]) * per_channel, half)
            at = sample * n_channels + channel
            totals = totals + lines * lanes.load(values, at)
            weights = weights + lines * lines * lanes.load(usable, at)
            channel += lanes.FLOATS
        total, weight = lanes.total(totals), lanes.total(weights)
        for last in range(channel, stop):
            line = _line(np.float32(last - centres[sample]) * per_channel, half)
            total += line * values[sample, last]
            weight += line * line * np.float32(usable[sample, last])
        sums[0, sample], sums[1, sample] = total, weight


@kernel
def row_sums(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float
) -> np.ndarray:
    """The sums of `fill_row_sums`. The track's S/N is `sums[0].sum() / sqrt(sums[1].sum())`."""
    sums = np.empty((2, len(values)))
    fill_row_sums(values, usable, centres, max(fwhm, MIN_FWHM), smear, sums)
    return sums


@kernel
def spikes_allowed(n_samples: int) -> int:
    """How many samples of a track may be hot pixels or bursts without their counting for it."""
    return 1 if n_samples < 6 else 2 if n_samples < 24 else 3


@kernel(fastmath=True)
def row_cap(sums: np.ndarray) -> float:
    """The most that one sample may add: a little more than the best sample that can't be a spike."""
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
    """The matched-filter S/N, to which no spike adds more than `row_cap`."""
    cap, total, weight = row_cap(sums), 0.0, 1e-12
    for sample in range(sums.shape[1]):
        total += min(sums[0, sample], cap)
        weight += sums[1, sample]
    return total / math.sqrt(weight)


@kernel
def line_centres(n_samples: int, centre: float, shift: float) -> np.ndarray:
    """The channel in each sample of a straight track."""
    centres = np.empty(n_samples)
    for sample in range(n_samples):
        centres[sample] = centre + shift * (sample - (n_samples - 1) / 2) / max(n_samples - 1, 1)
    return centres
