"""Tell a signal that is lit in a few samples from a chance chain of hot pixels and blips."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import median
from radioray.detection.search.blobs import best_blob, stack
from radioray.detection.search.template import line_width, spikes_allowed
from radioray.detection.search.threshold import snr_of_sigmas
from radioray.detection.search.tracks import HUMP_FWHM, Track

# A sample is bright from the first of these sigmas. The others together show a signal at the second.
BRIGHT_SIGMAS, REST_SIGMAS = 4.5, 4.0
# Bright samples can be a chance chain if no more than this many come in a row.
LONGEST_BLIP = 3
# Or this many, on a wide line that moves.
LONGEST_WIDE_CHAIN = 6
# A blip fits a track if the filter gets this share of its S/N, and it is within this ratio of the others.
FITTING_SHARE, FITTING_RATIO = 0.8, 3.0
# Channels a sample by which a line may move without being smeared, and still touch itself.
TOUCHING_SLOPE = 3.0
# A moving line wider than this, in channels, meets blips by chance far more often than a needle does.
SWEEPING_WIDTH = 4.0


@kernel
def is_chain(
    values: np.ndarray,
    usable: np.ndarray,
    track: Track,
    course: np.ndarray,
    sums: np.ndarray,
    skew: float,
    noise: float,
) -> bool:
    """Tell whether a track only joins up a few blips: bright, brief, and not of its shape or on its line.

    `sums` are those of its lit samples, and `skew` and `noise` describe the noise in one of them.
    The track's `blips` is set.
    """
    track.blips = 0
    n_lit, limit = sums.shape[1], snr_of_sigmas(BRIGHT_SIGMAS, skew)
    snrs, rest, weight = np.full(n_lit, np.nan, np.float32), 0.0, 1e-12
    for i in range(n_lit):
        if sums[0, i] > limit * math.sqrt(sums[1, i]) > 0:
            snrs[i] = sums[0, i] / math.sqrt(sums[1, i])
        else:
            rest, weight = rest + sums[0, i], weight + sums[1, i]
    bright, longest = _count_and_run(snrs, sums)
    roams = track.fwhm > HUMP_FWHM and (
        2 * abs(track.shift) > track.fwhm or track.bend != 0 or track.wander > 0
    )
    if (
        not 0 < longest <= (LONGEST_WIDE_CHAIN if roams else LONGEST_BLIP)
        or bright == len(values)
        or rest > REST_SIGMAS * math.sqrt(weight)
    ):
        return False
    width, typical = line_width(track.fwhm, track.smear), median(snrs)
    for i, sample in enumerate(range(track.first, track.stop)):
        if snrs[i] > 0:
            totals = stack(values, usable, sample, sample + 1, course[0], int(4 * width) + 4)
            fits = (
                snrs[i] + 1 > FITTING_SHARE * best_blob(totals, int(width), 3 * width + 2, np.inf)[3] / noise
            )
            snrs[i] = snrs[i] if fits and FITTING_RATIO > snrs[i] / typical > 1 / FITTING_RATIO else np.nan
    fitting, longest = _count_and_run(snrs, sums)
    track.blips = fitting
    if 3 * fitting < 2 * bright or track.wander:
        return True
    # Two samples must touch, or nearly. Three in a straight line are no accident.
    joined = (
        track.smear > 0 or abs(track.shift) < TOUCHING_SLOPE * (n_lit - 1) or (longest > 2 and not track.bend)
    )
    if longest > 1 and joined and track.fwhm < HUMP_FWHM and 2 * bright > n_lit:
        return False
    # Each freedom that the track has lets it meet one more blip by chance.
    freedoms = (
        (width > SWEEPING_WIDTH and track.shift != 0) + (track.fwhm > HUMP_FWHM) + 2 * (track.bend != 0)
    )
    return fitting <= spikes_allowed(len(values)) + freedoms


@kernel
def _count_and_run(snrs: np.ndarray, sums: np.ndarray) -> tuple[int, int]:
    """Return how many of `snrs` are not NaN, and the most in a row. Masked samples do not break a row."""
    count, run, longest = 0, 0, 0
    for i, snr in enumerate(snrs):
        if snr == snr:
            count, run, longest = count + 1, run + 1, max(longest, run + 1)
        elif sums[1, i] > 0:
            run = 0
    return count, longest
