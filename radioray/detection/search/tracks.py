"""Describe a fitted track, and choose among the ways of fitting it."""

import math
from typing import Any, NamedTuple

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.fit import (
    BEND,
    CENTRE,
    FWHM,
    SHIFT,
    SMEARED,
    SNR,
    STEADY,
    UNSMEARED,
    lay_course,
)
from radioray.detection.search.template import line_width, path_sums
from radioray.detection.search.threshold import required_sigmas, track_skew

# A drift must add this much to the squared S/N to be believed: noise does so once in a thousand.
DRIFT_EVIDENCE = 11.0
# And this share of it, for no bright line quite fits the template. One that is narrower than
# `RESOLVED_FWHM` has no shape of its own to misfit, and needs only the second.
MISFIT_SHARE, UNRESOLVED_MISFIT_SHARE, RESOLVED_FWHM = 0.01, 0.002, 1.2
# From this S/N in each sample, tracks are compared with an amplitude of their own in each.
BRIGHT_SAMPLE_SNR = 3.0
# A line wider than this, in channels, is a hump: narrow tones may stand on it.
HUMP_FWHM = 10.0

# A track is lit from sample `first` up to `stop`. Beside it goes its course, [(channel, smear), sample].
TRACK = np.dtype(
    [
        ("first", "i8"),
        ("stop", "i8"),
        # As in `FIT`, over the lit samples. `smear` is the mean, and 0 for a line that is not smeared.
        *((name, "f8") for name in ("centre", "shift", "fwhm", "bend", "smear", "shift_error")),
        # How far the course strays from that parabola, r.m.s.; 0 unless it was followed step by step.
        ("wander", "f8"),
        # The logarithm of the trials that its shape took, beyond those of a straight line that is always lit.
        ("trials", "f8"),
        ("snr", "f8"),
        # How far it passes its threshold, in standard deviations.
        ("excess", "f8"),
        # 1 if a hot pixel or a burst lies on it, or it is only a chain of them.
        ("spiky", "f8"),
        # The number of samples that make it, if they are few enough to be blips; otherwise 0.
        ("blips", "f8"),
        # How many such chains the tile's lone blips would make by chance.
        ("chance_chains", "f8"),
        # How surely its power changes with time, in standard deviations.
        ("variation", "f8"),
        # Its scatter in time, over that of noise of the same power; 0 if it is too faint to tell.
        ("flicker", "f8"),
        # The height of a carrier under it, in standard deviations of a pixel.
        ("pedestal", "f8"),
        # The S/N of the strongest signal found earlier near by.
        ("neighbour", "f8"),
        # The share of its lit samples in which it touches such a signal, or is no higher than its wings.
        ("in_skirts", "f8"),
    ]
)
# One row of `TRACK`. Inside a kernel its fields are attributes.
Track = Any


class Limits(NamedTuple):
    """What is sought, in channels, and in what noise. `min_snr` is infinite where only `rate` counts."""

    max_shift: float
    max_fwhm: float
    min_snr: float
    rate: float
    skew: float
    correlation: float


@kernel
def lay(track: Track, course: np.ndarray) -> None:
    """Lay a track's parabola through every sample of `course`."""
    middle, n_lit = (track.first + track.stop - 1) / 2, track.stop - track.first
    lay_course(track.centre, track.shift, track.bend, middle, n_lit, track.smear > 0, course)


@kernel
def lit_sums(values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray) -> np.ndarray:
    """Return the matched filter's sums in the samples in which a track is lit."""
    lit = slice(track.first, track.stop)
    return path_sums(values[lit], usable[lit], course[0, lit], track.fwhm, course[1, lit])


@kernel
def sample_skew(track: Track, limits: Limits) -> float:
    """Return the skewness of the noise under a track in one sample."""
    return track_skew(limits.skew, 1.0, track.fwhm, track.smear)


@kernel
def needed_sigmas(
    n_samples: int, n_lit: int, shift: float, fwhm: float, smear: float, limits: Limits
) -> float:
    """Return the threshold of a straight line that is lit for `n_lit` of a tile's samples."""
    max_shift = limits.max_shift * max(n_lit - 1, 1) / max(n_samples - 1, 1)
    return required_sigmas(n_lit, max_shift, shift, max(fwhm, 0.1), smear, limits.rate)


@kernel
def adopt_best_way(
    values: np.ndarray, usable: np.ndarray, fits: np.ndarray, track: Track, limits: Limits
) -> None:
    """Give `track` the likeliest of `fits[way, parameter]`, which were made on its lit samples."""
    n_lit, way, most = track.stop - track.first, SMEARED, -np.inf
    for other in range(STEADY):
        fit = fits[other]
        smear = abs(fit[SHIFT]) / max(n_lit - 1, 1) * (other == SMEARED)
        evidence = (
            fit[SNR] ** 2 - needed_sigmas(len(values), n_lit, fit[SHIFT], fit[FWHM], smear, limits) ** 2
        )
        if fit[SNR] and evidence > most:
            way, most = other, evidence
    lit, steady = slice(track.first, track.stop), fits[STEADY]
    if steady[SNR] > max(0.75 * fits[way, SNR], 0):
        gain = gain_over(values[lit], usable[lit], fits[way], way, steady, STEADY, limits)
        way = STEADY if gain < DRIFT_EVIDENCE else way
    adopt(fits[way], way, track)


@kernel
def adopt(fit: np.ndarray, way: int, track: Track) -> None:
    """Copy a fit's parameters to a track."""
    track.centre, track.shift, track.fwhm, track.bend = fit[CENTRE], fit[SHIFT], fit[FWHM], fit[BEND]
    travel = max(abs(track.shift), 2 * abs(track.bend))
    track.smear = travel / max(track.stop - track.first - 1, 1) * (way != UNSMEARED)
    track.snr, track.wander = fit[SNR], 0.0


@kernel
def gain_over(
    values: np.ndarray,
    usable: np.ndarray,
    fit: np.ndarray,
    way: int,
    plainer: np.ndarray,
    plainer_way: int,
    limits: Limits,
) -> float:
    """Return how much `fit` adds to the squared S/N of a `plainer` one, in units of the noise in that."""
    power, plain_power, n = fit[SNR] ** 2, max(plainer[SNR], 0.0) ** 2, len(values)
    if power > BRIGHT_SAMPLE_SNR**2 * n:
        # Otherwise a line that fades would gain by moving off as it does.
        power, plain_power = _power(values, usable, fit, way), _power(values, usable, plainer, plainer_way)
    width = line_width(fit[FWHM], fit[SHIFT] / max(n - 1, 1))
    # A signal beats with the noise. What moves a narrow line is the noise in its weaker channel.
    aside = abs(plainer[CENTRE] - np.rint(plainer[CENTRE]))
    is_needle = width < RESOLVED_FWHM and plainer_way == STEADY
    height = math.sqrt(power / n / max(width, 1.0)) * ((aside / (1 - aside)) ** 2 if is_needle else 0.5)
    share = UNRESOLVED_MISFIT_SHARE if is_needle else MISFIT_SHARE
    # A resolved line may be noise itself, whose flicker is easily fitted by a bend.
    noise = (1 + limits.skew * height) ** (2 if fit[BEND] and fit[FWHM] > RESOLVED_FWHM else 1)
    return (power - plain_power - share * power) / noise


@kernel
def _power(values: np.ndarray, usable: np.ndarray, fit: np.ndarray, way: int) -> float:
    """Return the squared S/N of a fit that has an amplitude of its own in each sample."""
    n, power = len(values), 0.0
    course = np.empty((2, n))
    lay_course(fit[CENTRE], fit[SHIFT], fit[BEND], (n - 1) / 2, n, way == SMEARED, course)
    sums = path_sums(values, usable, course[0], fit[FWHM], course[1])
    for sample in range(n):
        power += max(sums[0, sample], 0.0) ** 2 / (sums[1, sample] + 1e-6)
    return power
