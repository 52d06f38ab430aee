"""Measure a track against its threshold and its surroundings."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import quantile
from radioray.detection.search.blips import BRIGHT_SIGMAS, LONGEST_BLIP, is_chain
from radioray.detection.search.template import capped_snr, half_extent, row_cap
from radioray.detection.search.threshold import gaussian_sigmas, roughness, snr_of_sigmas, track_skew
from radioray.detection.search.tracks import HUMP_FWHM, Limits, Track, lit_sums, needed_sigmas, sample_skew

# A steady line of the greatest width needs this much more S/N, for it may be an error in the bandpass.
BANDPASS_SIGMAS = 12.0
# Any line of that width needs this much more, for the bandpass's own noise adds up under it.
WIDE_SIGMAS = 3.0
# One sample is a hot pixel or a blip from this many standard deviations.
SPIKE_SIGMAS = 5.3
# The noise beside a brief track is measured on this many channels each way, at this quantile, which is 1.5
# standard deviations up. From the third number of times the usual, it is that of a burst.
BURST_CHANNELS, BURST_QUANTILE, BURST_NOISE = 48, 0.933, 1.5
# From this many standard deviations of variation, the S/N is that of a filter that matches the variation.
VARYING_SIGMAS = 6.0
# A carrier under a track is measured on this many channels to each side, and counts from this height.
FLANK_CHANNELS, LEAST_PEDESTAL = 12, 0.5
# Noise that is this many times the usual can be told from a tone by its scatter.
FLICKER_RISE = 8.0


@kernel
def measure(values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, limits: Limits) -> None:
    """Set a track's S/N, its excess over the threshold, and what else its pixels say of it."""
    n_lit, fwhm, smear = track.stop - track.first, track.fwhm, track.smear
    sums = lit_sums(values, usable, track, course)
    track.pedestal = _pedestal(values, track, course, sums)
    overlap = 1 - min(0.5 * roughness(fwhm, smear), 0.7)
    inflation = math.sqrt(1 + 2 * limits.correlation * overlap)
    noise = inflation * (1 + limits.skew / 2 * track.pedestal)
    weight, heaviest, highest = 0.0, 1e-12, 0.0
    for i in range(n_lit):
        sums[0, i] = (sums[0, i] - track.pedestal * (sums[1, i] > 0)) / noise
        weight, heaviest, highest = weight + sums[1, i], max(heaviest, sums[1, i]), max(highest, sums[0, i])
    skew, n_seen = inflation * sample_skew(track, limits), max(weight / heaviest, 1.0)
    snr = capped_snr(sums)
    sigmas = gaussian_sigmas(snr, inflation * track_skew(limits.skew, n_seen, fwhm, smear))
    track.variation, track.flicker = variation(sums, skew)
    varying, sparse = _varying_snr(sums, skew)
    track.snr = max(snr, varying) if track.variation > VARYING_SIGMAS else snr
    if n_lit == 1 < len(values):
        track.excess, track.spiky = sigmas - SPIKE_SIGMAS, 0
        return
    sigmas = max(sigmas, sparse)
    burst = _burst_noise(values, track, course, sums, limits) / noise if 2 * n_lit < len(values) else 1.0
    if burst > BURST_NOISE:
        # A burst's noise has long tails too.
        sigmas = gaussian_sigmas(snr / burst, 1 / math.sqrt(n_lit))
    track.excess = _excess(len(values), track, snr, sigmas, limits)
    is_marred = highest > 2 * row_cap(sums) + 3 * math.sqrt(heaviest)
    is_burst = fwhm > HUMP_FWHM and n_lit <= LONGEST_BLIP and n_lit < len(values)
    track.spiky = not is_burst and (is_marred or is_chain(values, usable, track, course, sums, skew, noise))
    error = math.sqrt(12 / roughness(fwhm, smear)) / max(snr, 1.0) * n_lit / n_seen
    track.shift_error = math.hypot(error, 2 * track.wander)


@kernel
def _excess(n_samples: int, track: Track, snr: float, sigmas: float, limits: Limits) -> float:
    sigmas = math.sqrt(max(max(sigmas, 0.0) ** 2 - 2 * track.trials, 0.0))
    n_lit, share = track.stop - track.first, track.fwhm / limits.max_fwhm
    needed = needed_sigmas(n_samples, n_lit, track.shift, track.fwhm, track.smear, limits)
    excess = max(sigmas - needed, (sigmas if track.trials else snr) - limits.min_snr)
    stays = abs(track.shift) < 2 * track.fwhm and n_lit == n_samples
    return excess - WIDE_SIGMAS * share**1.5 - BANDPASS_SIGMAS * share**2 * stays


@kernel
def variation(sums: np.ndarray, skew: float) -> tuple[float, float]:
    """Return `TRACK`'s `variation` and `flicker`. `skew` is that of the noise in one sample.

    A signal beats with the noise, and a modulated one is itself noise. So it varies only if it does so
    more than noise of its power would, from one sample to the next or over longer times.
    """
    n, cap, total, weight = sums.shape[1], row_cap(sums), 0.0, 1e-12
    for i in range(n):
        total, weight = total + min(sums[0, i], cap), weight + sums[1, i]
    power, snr_each = total / weight, max(total, 0.0) / math.sqrt(weight * n)
    noise, most, flicker, length = 1 + skew / 2 * snr_each, 0.0, 0.0, 1
    while length == 1 or 4 * length <= n:
        chi2, count = 0.0, 0
        for first in range(0, n, length):
            total, weight = 0.0, 0.0
            for i in range(first, min(first + length, n)):
                total, weight = total + min(sums[0, i], cap), weight + sums[1, i]
            if weight > 0:
                chi2, count = chi2 + (total - power * weight) ** 2 / weight / noise**2, count + 1
        flicker = math.sqrt(chi2 / max(count - 1, 1)) if length == 1 and noise > FLICKER_RISE else flicker
        spread = math.sqrt(max(count - 1, 1) * (2 + 1.5 * skew**2 / length))
        most, length = max(most, (chi2 - count + 1) / spread), 4 * length
    # Even noise of two degrees of freedom is seldom as good as dark, if it is bright.
    dark, usual = 0, n * min(3.5 / max(snr_each, 1e-6), 1.0)
    for i in range(n):
        dark += sums[0, i] < 2.5 * math.sqrt(sums[1, i]) and sums[1, i] > 0
    return max(most, (dark - usual) / math.sqrt(usual + 1)), flicker


@kernel
def _varying_snr(sums: np.ndarray, skew: float) -> tuple[float, float]:
    """Return the S/N of a filter that matches the signal's rise and fall, and the sigmas of its pulses."""
    cap, power, pulses = row_cap(sums), 0.0, 0.0
    trials = 2 * math.log(sums.shape[1]) + 4
    for i in range(sums.shape[1]):
        if sums[1, i] > 1e-6:
            snr = min(sums[0, i], cap) / math.sqrt(sums[1, i])
            power += snr * snr - 1 - skew * snr
            pulses += max(gaussian_sigmas(snr, skew) ** 2 - trials, 0.0) if snr > BRIGHT_SIGMAS else 0.0
    return math.sqrt(max(power, 0.0)), math.sqrt(pulses)


@kernel
def _burst_noise(
    values: np.ndarray, track: Track, course: np.ndarray, sums: np.ndarray, limits: Limits
) -> float:
    """Return the noise on the quieter side of a track while it is lit, unless its own wings explain that."""
    samples = range(track.first, track.stop, (track.stop - track.first) // 8 + 1)
    gap, lowest = half_extent(track.fwhm, track.smear) + track.fwhm + 2 + 2 * track.wander, np.inf
    flank = np.zeros((len(samples), BURST_CHANNELS), np.float32)
    for side in range(-1, 2, 2):
        for row, sample in enumerate(samples):
            for i in range(BURST_CHANNELS):
                channel = int(course[0, sample] + side * (gap + i))
                flank[row, i] = values[sample, channel] if 0 <= channel < values.shape[1] else 0
        lowest = min(lowest, quantile(flank.ravel(), BURST_QUANTILE))
    return (lowest - _wing(track, sums, gap + 3)) / snr_of_sigmas(1.5, limits.skew)


@kernel
def _wing(track: Track, sums: np.ndarray, distance: float) -> float:
    """Return the most that a track's wings add to a pixel this far from it: twice a Lorentzian's."""
    power = sums[0].sum() / (sums[1].sum() + 1e-12)
    return power * track.fwhm / math.pi / (distance - track.smear / 2) ** 2


@kernel
def _pedestal(values: np.ndarray, track: Track, course: np.ndarray, sums: np.ndarray) -> float:
    """Return the height of a carrier under a narrow track: its lower flank, less what wings explain."""
    if track.fwhm > HUMP_FWHM:
        return 0.0
    samples = range(track.first, track.stop, (track.stop - track.first) // 32 + 1)
    gap, lowest = half_extent(track.fwhm, track.smear) + track.fwhm + 2 + 2 * track.wander, np.inf
    for side in range(-1, 2, 2):
        flank = np.zeros(FLANK_CHANNELS, np.float32)
        for sample in samples:
            for i in range(FLANK_CHANNELS):
                channel = int(course[0, sample] + side * (gap + i))
                flank[i] += values[sample, channel] if 0 <= channel < values.shape[1] else 0
        lowest = min(lowest, quantile(flank, 0.3) / len(samples))
        if lowest < LEAST_PEDESTAL + 1 / math.sqrt(len(samples)):
            return 0.0
    return lowest if lowest > _wing(track, sums, gap + 0.6 * FLANK_CHANNELS) else 0.0
