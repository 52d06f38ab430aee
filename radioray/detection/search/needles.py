"""Place a brief, unresolved tone by the sinc² response of an FFT's channels.

The bell of the matched filter puts such a tone up to a tenth of a channel off. Over a whole scan that
averages out, but in a few samples it is much of the drift.
"""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.tracks import DRIFT_EVIDENCE, Limits, Track, lay, lit_sums

# This is worth doing for a line this narrow that moves by less than this in a sample and this in all,
# in channels, and has this S/N in each sample.
MOST_FWHM, MOST_SMEAR, MOST_SHIFT, LEAST_SNR = 1.3, 1.0, 4.0, 5.0
# A bend of up to this many channels may be the bell's misfit.
MOST_BEND = 0.5
N_SWEEPS, FIRST_STEP = 12, 0.15


@kernel
def place_needle(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, limits: Limits
) -> None:
    """Refit the centre and shift of such a tone, if the sinc² response fits it better than the bell."""
    n = track.stop - track.first
    is_needle = track.fwhm < MOST_FWHM and track.smear < MOST_SMEAR and abs(track.shift) < MOST_SHIFT
    if (
        not (is_needle and 1 < n < len(values) and track.snr**2 > n * LEAST_SNR**2)
        or abs(track.bend) > MOST_BEND
    ):
        return
    lit, sums, bell_power = slice(track.first, track.stop), lit_sums(values, usable, track, course), 0.0
    for i in range(n):
        bell_power += max(sums[0, i], 0.0) ** 2 / (sums[1, i] + 1e-6)
    centre, shift, power = _climb(values[lit], usable[lit], track.centre, track.shift, 3.0)
    # Near the middle of a channel, a tone that moves either way looks much like one that stays aside.
    for way in range(-1, 2 if abs(track.shift) < 0.5 else -1, 2):
        other = _climb(values[lit], usable[lit], track.centre, way / 2, 3.0)
        centre, shift, power = other if other[2] > power else (centre, shift, power)
    if power < bell_power:
        return
    steady_centre, _, steady_power = _climb(values[lit], usable[lit], centre, 0.0, 0.0)
    # What moves the tone is the noise in its weaker channel, with which it beats.
    aside = abs(steady_centre - np.rint(steady_centre))
    noise = 1 + limits.skew * math.sqrt(power / n) * (aside / (1 - aside)) ** 2
    is_steady = power - steady_power < DRIFT_EVIDENCE * noise + 1e-4 * power
    track.centre, track.shift = (steady_centre, 0.0) if is_steady else (centre, shift)
    track.smear, track.bend = abs(track.shift) / (n - 1), 0.0
    lay(track, course)


@kernel
def _climb(
    values: np.ndarray, usable: np.ndarray, centre: float, shift: float, shift_step: float
) -> tuple[float, float, float]:
    """Return the best centre and shift near these, and their power. The shift's steps are relative."""
    most, step = _power(values, usable, centre, shift), FIRST_STEP
    for _ in range(N_SWEEPS):
        for trial in range(4):
            move = step * (trial % 2 * 2 - 1)
            place, travel = (centre + move, shift) if trial < 2 else (centre, shift + move * shift_step)
            power = _power(values, usable, place, travel)
            if power > most:
                centre, shift, most = place, travel, power
        step *= 0.7
    return centre, shift, most


@kernel(allocates=False)
def _power(values: np.ndarray, usable: np.ndarray, centre: float, shift: float) -> float:
    """Return the squared S/N of a sinc² line that has an amplitude of its own in each sample."""
    slope, power = shift / (len(values) - 1), 0.0
    for sample in range(len(values)):
        place, total, weight = centre + slope * (sample - (len(values) - 1) / 2), 0.0, 1e-6
        # These two points have the spread of an even smear.
        early, late = place - slope / math.sqrt(12) + 1e-7, place + slope / math.sqrt(12) + 1e-7
        first, second = math.sin(math.pi * early) ** 2, math.sin(math.pi * late) ** 2
        for channel in range(max(round(place) - 3, 0), min(round(place) + 4, values.shape[1])):
            line = first / (channel - early) ** 2 + second / (channel - late) ** 2
            total, weight = (
                total + line * values[sample, channel],
                weight + line * line * usable[sample, channel],
            )
        power += max(total, 0.0) ** 2 / weight
    return power
