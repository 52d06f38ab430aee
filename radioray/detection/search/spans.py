"""Find the samples in which a track is lit, from the matched filter's sums in each."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.threshold import gaussian_sigmas

# Samples beside a span join it at the first of these standard deviations; those beyond a gap at the second.
TAIL_SIGMAS, PULSE_SIGMAS = 3.5, 4.5
# Beyond a gap they also need this share of the span's power, and a lone sample must match it to this ratio.
PULSE_POWER, LONE_RATIO = 0.2, 2.0
# A track is dark at one end of a tile only if that adds this much to twice the log-likelihood.
DARK_EVIDENCE = 16.0


@kernel
def span_snr(sums: np.ndarray, first: int, stop: int) -> tuple[float, float]:
    """Return the S/N of some samples together, and the signal's power in them."""
    total, weight = 0.0, 1e-12
    for sample in range(first, stop):
        total, weight = total + sums[0, sample], weight + sums[1, sample]
    return total / math.sqrt(weight), total / weight


@kernel
def best_span(sums: np.ndarray, first: int, stop: int) -> tuple[int, int]:
    """Return the run of samples, between `first` and `stop`, that has the highest S/N."""
    best, (most, power) = (first, stop), span_snr(sums, first, stop)
    # For a known power this is the run with the largest sum (Kadane). A shorter run has a higher power.
    for halving in range(2 * int(math.log2(stop - first)) + 1):
        half, running, top, start, found = power * 1.4**halving / 2, 0.0, 0.0, first, (first, stop)
        for sample in range(first, stop):
            if running <= 0:
                running, start = 0.0, sample
            running += sums[0, sample] - half * sums[1, sample]
            if running > top:
                top, found = running, (start, sample + 1)
        if top == 0:
            break
        snr = span_snr(sums, found[0], found[1])[0]
        if snr > most:
            best, most = found, snr
    return best


@kernel
def lit_span(sums: np.ndarray, first: int, stop: int, skew: float) -> tuple[int, int]:
    """Return the samples from first light to last, for a track that was seen between `first` and `stop`.

    `skew` is that of the noise in one sample.
    """
    n = sums.shape[1]
    first, stop = best_span(sums, first, stop)
    power = span_snr(sums, first, stop)[1]
    ends = np.array([first, stop - 1])
    for side in range(2):
        ends[side] = _last_lit(sums, ends[side], 2 * side - 1, power, skew)
    first, stop = ends[0], ends[1] + 1
    evidence = _deviance(sums, first, stop, skew) - DARK_EVIDENCE
    if _deviance(sums, 0, n, skew) > evidence:
        return 0, n
    dark_before, dark_after = _deviance(sums, 0, stop, skew), _deviance(sums, first, n, skew)
    if max(dark_before, dark_after) > evidence:
        return (0, stop) if dark_before > dark_after else (first, n)
    return first, stop


@kernel
def _last_lit(sums: np.ndarray, end: int, direction: int, power: float, skew: float) -> int:
    """Move the end of a span outward over whatever else is lit: a fainter tail, or further pulses."""
    while 0 <= end + direction < sums.shape[1]:
        reached = _end_of_tail(sums, end, direction, skew)
        if reached == end:
            low, high = (end + 1, sums.shape[1]) if direction > 0 else (0, end)
            first, stop = best_span(sums, low, high)
            snr, pulse = span_snr(sums, first, stop)
            alike = (
                pulse > PULSE_POWER * power
                if stop - first > 1
                else LONE_RATIO > pulse / power > 1 / LONE_RATIO
            )
            if not alike or gaussian_sigmas(snr, skew / math.sqrt(stop - first)) < PULSE_SIGMAS:
                break
            reached = stop - 1 if direction > 0 else first
        end = reached
    return end


@kernel
def _end_of_tail(sums: np.ndarray, end: int, direction: int, skew: float) -> int:
    """Return the last sample of the light that goes straight on from `end`; `end` itself if none does."""
    reached, most, total, weight, largest, nearer = end, TAIL_SIGMAS, 0.0, 1e-12, 0.0, 0.0
    for count in range(1, sums.shape[1] - end if direction > 0 else end + 1):
        sample = end + direction * count
        total, weight, largest = (
            total + sums[0, sample],
            weight + sums[1, sample],
            max(largest, sums[0, sample]),
        )
        nearer += sums[0, end + direction * (count + 1) // 2] if count % 2 else 0.0
        # One bright sample may be a hot pixel, and light far off may be another signal that crosses.
        snr = (total if count == 1 else total - largest) / math.sqrt(weight)
        if snr > most and 4 * nearer > total and gaussian_sigmas(snr, skew / math.sqrt(count)) > TAIL_SIGMAS:
            reached, most = sample, snr
    return reached


@kernel
def _deviance(sums: np.ndarray, first: int, stop: int, skew: float) -> float:
    """Return twice the log-likelihood that these samples are lit, in gamma noise; S/N² in normal noise."""
    snr, power = span_snr(sums, first, stop)
    snr = max(snr, 0.0)
    # How many times the noise's own level the signal adds.
    rise = max(skew / 2 * power * math.sqrt(sums[1].max()), 1e-4)
    return 2 * snr**2 * (rise - math.log1p(rise)) / rise**2
