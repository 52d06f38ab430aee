"""Fit a track to the samples in which it is lit, as a straight line or as a parabola."""

import math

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
    climb,
    fit_ways,
    snr_with,
)
from radioray.detection.search.measure import measure
from radioray.detection.search.needles import place_needle
from radioray.detection.search.spans import best_span, lit_span
from radioray.detection.search.template import MIN_FWHM, line_width, path_sums
from radioray.detection.search.tracks import (
    HUMP_FWHM,
    Limits,
    Track,
    adopt,
    adopt_best_way,
    gain_over,
    lay,
    lit_sums,
    sample_skew,
)

# A bend needs this many samples, and must add this much to the squared S/N: noise does so once in 5,000.
BEND_SAMPLES, BEND_EVIDENCE = 4, 14.0
# Under this S/N a bend may not show in a small step, so these bends are tried, in line widths.
FAINT_SNR, TRIAL_BENDS = 20.0, (0.6, 1.4, 2.4, 3.6, 5.0, 7.0)
# A line this wide may be a narrow one that curves, which shows only once its width is fitted again.
HIDING_FWHM = 2.1
# The logarithms of the trials that it takes to choose the lit samples, and a bend.
SPAN_TRIALS, BEND_TRIALS = 5.5, 4.0
MOST_REFITS = 4


@kernel
def settle(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, floor: float, limits: Limits
) -> None:
    """Find the lit samples along a track and fit it to them, by turns. Then measure it."""
    if not track.bend:
        _try_bend(values, usable, track, course, floor, limits)
    for _ in range(MOST_REFITS):
        sums = path_sums(values, usable, course[0], track.fwhm, course[1])
        first, stop = lit_span(sums, track.first, track.stop, sample_skew(track, limits))
        if first == track.first and stop == track.stop:
            break
        track.first, track.stop = first, stop
        fit_parabola(course[0], track)
        refit(values, usable, track, course, floor, limits)
    place_needle(values, usable, track, course, limits)
    track.trials = SPAN_TRIALS * (track.stop - track.first < len(values)) + BEND_TRIALS * (track.bend != 0)
    measure(values, usable, track, course, limits)


@kernel
def refit(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, floor: float, limits: Limits
) -> None:
    """Fit a track to its lit samples as a straight line, and as a curve if that is clearly better."""
    lit, fits, start = slice(track.first, track.stop), np.zeros((3, 5)), np.zeros(5)
    start[CENTRE], start[SHIFT], start[FWHM], start[BEND] = track.centre, track.shift, track.fwhm, track.bend
    for which in range(BEND):
        fits[SMEARED, which] = start[which]
    fit_ways(values[lit], usable[lit], fits, floor, limits.max_fwhm)
    adopt_best_way(values, usable, fits, track, limits)
    lay(track, course)
    if abs(start[BEND]) > 0.1 and track.stop - track.first >= BEND_SAMPLES:
        _adopt_curve(values, usable, start, track, course, floor, limits)
    if not track.bend:
        _try_bend(values, usable, track, course, floor, limits)


@kernel
def _try_bend(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, floor: float, limits: Limits
) -> None:
    """Bend a straight track about the place where it is brightest, if that gains."""
    n = track.stop - track.first
    if n < BEND_SAMPLES or (track.fwhm > HUMP_FWHM and track.snr < FAINT_SNR):
        return
    lit, fit, best, scratch = slice(track.first, track.stop), np.zeros(5), np.zeros(5), np.empty((4, n))
    first, stop = best_span(lit_sums(values, usable, track, course), np.int64(0), n)
    touch, width = (first + stop - n) / (n - 1), line_width(track.fwhm, track.smear)
    is_faint = track.snr < FAINT_SNR
    for trial in range(2 * len(TRIAL_BENDS) if is_faint else 4):
        bend = TRIAL_BENDS[trial // 2] * width * (trial % 2 * 2 - 1) * (1.0 if is_faint else 0.4)
        # A slight bend leaves the straight fit through its middle, and a strong one on its tangent.
        tangent = min(abs(bend) / width / 3, 1.0)
        fit[CENTRE] = track.centre + bend * tangent * (touch**2 + 1 / 3)
        fit[SHIFT], fit[FWHM], fit[BEND] = track.shift - 4 * bend * tangent * touch, track.fwhm, bend
        fit[SNR] = snr_with(values[lit], usable[lit], fit, BEND, bend, _way(track), scratch)
        if fit[SNR] > best[SNR]:
            best, fit = fit, best
    if best[SNR] ** 2 > track.snr**2 + 2 or HIDING_FWHM < track.fwhm < HUMP_FWHM:
        _adopt_curve(values, usable, best, track, course, floor, limits)


@kernel
def _way(track: Track) -> int:
    return UNSMEARED if track.shift and not track.smear else SMEARED


@kernel
def _adopt_curve(
    values: np.ndarray,
    usable: np.ndarray,
    curve: np.ndarray,
    track: Track,
    course: np.ndarray,
    floor: float,
    limits: Limits,
) -> None:
    """Fit a curve from the guess in `curve`, and give it to a straight track if it is clearly better."""
    lit, line = slice(track.first, track.stop), np.zeros(5)
    line[CENTRE], line[SHIFT], line[FWHM], line[SNR] = track.centre, track.shift, track.fwhm, track.snr
    curve[FWHM], way = max(curve[FWHM], MIN_FWHM), _way(track)
    climb(values[lit], usable[lit], curve, way, floor, limits.max_fwhm)
    if (
        gain_over(values[lit], usable[lit], curve, way, line, way if track.shift else STEADY, limits)
        > BEND_EVIDENCE
    ):
        adopt(curve, way, track)
        lay(track, course)


@kernel
def fit_parabola(path: np.ndarray, track: Track) -> None:
    """Set a track's centre, shift, bend and wander from the lit part of a path, by least squares."""
    n = track.stop - track.first
    mean, squares, odd, even, fourths, power = 0.0, 1e-12, 0.0, 0.0, 1e-12, 0.0
    mean_square = (n + 1) / max(n - 1, 1) / 3
    for i in range(n):
        x, y = (2 * i - n + 1) / max(n - 1, 1), path[track.first + i] - path[track.first]
        mean, squares, odd, power = mean + y / n, squares + x * x, odd + x * y, power + y * y
        even, fourths = even + (x * x - mean_square) * y, fourths + (x * x - mean_square) ** 2
    track.shift, track.bend = 2 * odd / squares, even / fourths * (n > 2)
    track.centre = path[track.first] + mean + track.bend * (1 / 3 - mean_square)
    unexplained = power - n * mean**2 - odd**2 / squares - even * track.bend
    track.wander = math.sqrt(max(unexplained / n, 0.0))
