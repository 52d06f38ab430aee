"""Follow a signal step by step wherever it goes, from the place where it is clearest."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.blobs import best_blob, stack
from radioray.detection.search.curves import SPAN_TRIALS, fit_parabola
from radioray.detection.search.measure import VARYING_SIGMAS, measure
from radioray.detection.search.spans import best_span, lit_span, span_snr
from radioray.detection.search.template import MIN_FWHM, capped_snr, line_width, path_sums
from radioray.detection.search.threshold import snr_of_sigmas, track_skew
from radioray.detection.search.tracks import HUMP_FWHM, Limits, Track, sample_skew

# A step takes as many samples as give this S/N.
STEP_SNR = 5.5
# The signal is seen where it was expected at the first of these, and near there at the second.
EXPECTED_SIGMAS, NEARBY_SIGMAS = 3.0, 3.9
# "Near" is within this many channels, plus what the signal's width and speed allow.
NEARBY_CHANNELS = 3.0
# In one step the signal keeps at least the first share of its power. With the second, no other is sought.
LEAST_POWER, USUAL_POWER = 1 / 6, 0.6
# Outside the samples known to be lit, it is lost after this many dark steps.
DARK_STEPS = 3
# Blobs are sought up to this many times the last one's width, and no fewer channels than this.
GROWTH, LEAST_WIDEST = 2.5, 9.0
# The logarithm of the trials that each step takes.
STEP_TRIALS = 2.5


@kernel
def follow(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, limits: Limits, path: np.ndarray
) -> tuple[int, int, int]:
    """Fill `path` with the signal's channel in each sample.

    Return the first sample in which it was seen, the one after the last, and the number of steps that saw it.
    """
    n = len(values)
    sums = path_sums(values, usable, course[0], track.fwhm, course[1])
    first, stop = best_span(sums, track.first, track.stop)
    each = max(span_snr(sums, first, stop)[0], 1.0) ** 2 / (stop - first)
    length = min(math.ceil(snr_of_sigmas(STEP_SNR, limits.skew / 8) ** 2 / each), stop - first)
    anchor, most = first, -np.inf
    for start in range(first, stop - length + 1, (length + 1) // 2):
        snr = span_snr(sums, start, start + length)[0]
        anchor, most = (start, snr) if snr > most else (anchor, most)
    # In every step that saw the signal: the middle sample, and how far off the course it was.
    seen = np.full(n, np.nan)
    width = line_width(track.fwhm, course[1, anchor])
    widest = max(GROWTH * width, LEAST_WIDEST if length > 1 else limits.max_shift / max(n - 1, 1) + 2)
    totals = stack(values, usable, anchor, anchor + length, course[0], int(widest + width) + 2)
    offset, blob, power, _ = best_blob(totals, int(width / 2), widest, np.inf)
    if blob > HUMP_FWHM + 2 * course[1, anchor] and track.variation < VARYING_SIGMAS:
        return anchor, anchor + length, 1  # It really is wide, and stays within its own width.
    seen[anchor + length // 2] = offset + _rounding(course[0], anchor, anchor + length)
    for direction in range(-1, 2, 2):
        _walk(
            values, usable, track, course[0], limits, seen, anchor, direction * length, blob, power / length
        )
    return _join_up(seen, course[0], length, path)


@kernel
def _rounding(centres: np.ndarray, first: int, stop: int) -> float:
    """Return how far a stack's middle lies from the centres that it was made along."""
    total = 0.0
    for sample in range(first, stop):
        total += round(centres[sample]) - centres[sample]
    return total / (stop - first)


@kernel
def _walk(
    values: np.ndarray,
    usable: np.ndarray,
    track: Track,
    centres: np.ndarray,
    limits: Limits,
    seen: np.ndarray,
    anchor: int,
    step: int,
    width: int,
    power: float,
) -> None:
    """Fill `seen` to one side of the anchor. `power` is the signal's in one sample."""
    length, expected = abs(step), centres.copy()
    last = anchor + length // 2
    offset, slope, dark = seen[last], 0.0, 0
    for start in range(anchor + step, len(values) if step > 0 else -length, step):
        first, stop = max(start, 0), min(start + length, len(values))
        middle = (first + stop) // 2
        for sample in range(first, stop):
            expected[sample] = centres[sample] + offset + slope * (sample - last)
        near = int(NEARBY_CHANNELS + 0.75 * (width + abs(slope) * length))
        widest = max(GROWTH * width, LEAST_WIDEST)
        totals = stack(values, usable, first, stop, expected, near + int(widest) + 2)
        aside, blob, found = _next_blob(totals, near, widest, power * (stop - first), stop - first, limits)
        moved = expected[middle] + aside - centres[last] - offset
        apart = min(abs(aside), abs(moved)) > (blob + width) / 2 + 1
        if found and not (
            apart and _was_there(values, usable, first, stop, step, expected, aside, blob, found)
        ):
            place = offset + slope * (middle - last) + aside + _rounding(expected, first, stop)
            # Where it takes many samples to see the signal, one step tells its slope poorly.
            trust = (1.0 if length == 1 else 0.6) * (dark < DARK_STEPS)
            slope += trust * ((place - offset) / (middle - last) - slope)
            seen[middle], offset, last, width, power, dark = (
                place,
                place,
                middle,
                blob,
                found / (stop - first),
                0,
            )
        elif totals[1, totals.shape[1] // 2] > totals[1, totals.shape[1] // 2 - 1] or not (
            0 <= expected[middle] < values.shape[1]
        ):
            dark += 1
            if dark >= DARK_STEPS:
                slope = 0.0
                if not track.first <= middle < track.stop:
                    return


@kernel
def _next_blob(
    totals: np.ndarray, near: int, widest: float, power: float, n_samples: int, limits: Limits
) -> tuple[float, int, float]:
    """Return the offset, width and power of the signal in a stack; a power of 0 if it is not there."""
    best, most = (0.0, 1, 0.0), 0.0
    for wider in range(2):
        aside, width, found, snr = best_blob(totals, near * wider, widest, (1.3 + wider) * power)
        skew = track_skew(limits.skew, float(n_samples), 0.0, float(width))
        needed = snr_of_sigmas(NEARBY_SIGMAS if wider else EXPECTED_SIGMAS, skew)
        if snr > max(needed * math.sqrt(1 + limits.correlation), most) and found > LEAST_POWER * power:
            best, most = (aside, width, found), 1.2 * snr
            if found > USUAL_POWER * power and (wider or 2 * abs(aside) < width):
                break
    return best


@kernel
def _was_there(
    values: np.ndarray,
    usable: np.ndarray,
    first: int,
    stop: int,
    step: int,
    expected: np.ndarray,
    aside: float,
    width: int,
    power: float,
) -> bool:
    """Tell whether a blob was in its place a step earlier too, which makes it another signal."""
    total = 0.0
    for sample in range(first, stop):
        earlier = min(max(sample - step, 0), len(values) - 1)
        start = round(expected[sample] + aside - (width - 1) / 2)
        for channel in range(max(start, 0), min(start + width, values.shape[1])):
            total += values[earlier, channel]
    return total > USUAL_POWER * power


@kernel
def _join_up(seen: np.ndarray, centres: np.ndarray, length: int, path: np.ndarray) -> tuple[int, int, int]:
    first, last, count = -1, -1, 0
    for sample in range(len(seen)):
        if seen[sample] == seen[sample]:
            for between in range(last + 1, sample + 1):
                share = (between - last) / (sample - last)
                path[between] = seen[sample] if last < 0 else seen[last] + share * (seen[sample] - seen[last])
            first, last, count = first if count else sample, sample, count + 1
    for sample in range(len(seen)):
        path[sample] = centres[sample] + (path[sample] if sample <= last else seen[last])
    return max(first - length // 2, 0), min(last + (length + 1) // 2, len(seen)), count


@kernel
def fit_path(
    values: np.ndarray, usable: np.ndarray, track: Track, course: np.ndarray, n_steps: int, limits: Limits
) -> None:
    """Fit the width and smear of a track that was followed along `course[0]`, and measure it."""
    path, smears, lit = course[0], course[1], slice(track.first, track.stop)
    for sample in range(len(path)):
        before, after = max(sample - 1, track.first), min(sample + 1, track.stop - 1)
        smears[sample] = abs(path[after] - path[before]) / (after - before) if after > before else 0.0
    unsmeared, widest, most, is_smeared = np.zeros(len(path)), max(2 * track.fwhm, 6.0), -np.inf, True
    for rung in range(2 * int(math.log(widest / MIN_FWHM) / math.log(1.4)) + 2):
        fwhm, tried = MIN_FWHM * 1.4 ** (rung // 2), unsmeared if rung % 2 else smears
        snr = capped_snr(path_sums(values[lit], usable[lit], path[lit], fwhm, tried[lit]))
        if snr > most:
            track.fwhm, most, is_smeared = fwhm, snr, rung % 2 == 0
    for sample in range(len(path)):
        smears[sample] *= is_smeared
    track.smear = smears[lit].mean()
    sums = path_sums(values, usable, path, track.fwhm, smears)
    track.first, track.stop = lit_span(sums, track.first, track.stop, sample_skew(track, limits))
    fit_parabola(path, track)
    track.trials = SPAN_TRIALS + STEP_TRIALS * n_steps
    measure(values, usable, track, course, limits)
    # Each step took the best of the noise too.
    track.snr = math.sqrt(max(track.snr**2 - n_steps, 0.0))
