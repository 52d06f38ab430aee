"""Take a signal out of the pixels, so that it gives one hit and hides no other."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.humps import level_hump
from radioray.detection.search.template import half_extent, line_width
from radioray.detection.search.tracks import HUMP_FWHM, Limits, Track

# Wings are taken to be this much stronger than they measure, but at most twice as strong as a Lorentzian's.
WING_SAFETY, MAX_WING_PER_FWHM = 1.5, 1 / math.pi
# A hot pixel goes alone, for a signal may pass close by, if it tops the four beside it together by this much.
LONE_SIGMAS = 5.0
MOST_LEVELLINGS = 4


@kernel
def remove_track(
    values: np.ndarray,
    usable: np.ndarray,
    track: Track,
    course: np.ndarray,
    limits: Limits,
    levelled: np.ndarray,
) -> tuple[int, int]:
    """Take a track out of the samples in which it is lit, and return the channels changed.

    `levelled` counts the humps that were levelled in each channel. One that keeps coming back is masked.
    """
    middle = min(max(round(track.centre), 0), len(levelled) - 1)
    is_hump = track.fwhm > HUMP_FWHM and levelled[middle] < MOST_LEVELLINGS
    levelled[middle] += is_hump
    low, high = values.shape[1], 0
    for sample in range(track.first, track.stop):
        row, centre, smear = values[sample], course[0, sample], course[1, sample]
        reach = half_extent(track.fwhm, smear) + 0.5
        left, right = centre - reach, centre + reach
        if track.wander:
            # Within a sample it may have been anywhere between its places in the samples beside.
            for beside in (max(sample - 1, track.first), min(sample + 1, track.stop - 1)):
                left, right = min(left, course[0, beside]), max(right, course[0, beside])
        start, stop = min(max(math.ceil(left), 0), len(row)), max(min(math.floor(right) + 1, len(row)), 0)
        if stop <= start:
            continue
        if is_hump:
            start, stop = level_hump(
                row, usable[sample], start, stop, line_width(track.fwhm, smear), limits.skew
            )
        else:
            start, stop = _clear(row, usable[sample], start, stop, track, smear)
        low, high = min(low, start), max(high, stop)
    return low, high


@kernel
def _clear(
    row: np.ndarray, usable: np.ndarray, start: int, stop: int, track: Track, smear: float
) -> tuple[int, int]:
    """Mask a line's core in one sample and subtract the most that its wings could be; return what changed."""
    n_lit, peak = track.stop - track.first, start + int(row[start:stop].argmax())
    level, inset = row[peak], half_extent(track.fwhm, 0.0) + 0.5
    if n_lit == 1 and 2 * level > LONE_SIGMAS + row[max(peak - 2, 0) : peak + 3].sum():
        row[peak], usable[peak] = 0, False
        return peak, peak + 1
    wing = min(
        WING_SAFETY * _wing(row, usable, start, stop, inset, smear),
        MAX_WING_PER_FWHM * track.fwhm * max(row[start:stop].sum(), 0.0),
    )
    row[start:stop], usable[start:stop] = 0, False
    if track.pedestal:
        return start, stop
    step, ends = math.ceil(math.hypot(track.fwhm, smear / 2) / 2), np.array([start - 1, stop])
    for side in range(2):
        edge, direction = ends[side], 2 * side - 1
        winged = _subtract_wing(row, edge, direction, inset + 0.5, wing, smear, n_lit)
        masked = _mask_slope(row, usable, edge, direction, step, level)
        ends[side] = max(winged, masked) if side else min(winged, masked)
    return ends[0], ends[1]


@kernel
def _wing(row: np.ndarray, usable: np.ndarray, start: int, stop: int, inset: float, smear: float) -> float:
    """Return the strength of inverse-square wings on the weaker side: the other may hold a neighbour."""
    length = math.ceil(2 * inset)
    weaker = np.inf
    for side in (slice(max(start - length, 0), start), slice(stop, stop + length)):
        if 4 * usable[side].sum() > 3 * length:
            weaker = min(weaker, max(row[side].sum(), 0.0) + math.sqrt(length))
    return weaker / (1 / (inset + smear / 2) - 1 / (inset + length + smear / 2))


@kernel
def _subtract_wing(
    row: np.ndarray, channel: int, direction: int, distance: float, wing: float, smear: float, n_samples: int
) -> int:
    """Subtract an inverse-square wing for as far as it could add up to anything; return where that ends."""
    while 0 <= channel < len(row):
        bound = wing / (distance * (distance + smear))
        if bound * math.sqrt(n_samples * distance) < 0.5:
            break
        # The real wing is usually weaker: the floor keeps the rest from counting against other tracks.
        row[channel] = max(row[channel] - bound, min(row[channel], -1.0)) if row[channel] else 0
        channel, distance = channel + direction, distance + 1
    return channel


@kernel
def _mask_slope(
    row: np.ndarray, usable: np.ndarray, channel: int, direction: int, step: int, level: float
) -> int:
    """Mask on, `step` channels at a time, while the row is clearly high and does not rise to a neighbour."""
    noise = 1 / math.sqrt(step)
    while 0 <= channel < len(row):
        start = channel if direction > 0 else max(channel - step + 1, 0)
        part = slice(start, channel + step if direction > 0 else channel + 1)
        mean = row[part].mean()
        if not 2.5 * noise < mean < level + 3 * noise:
            break
        row[part], usable[part] = 0, False
        channel, level = channel + direction * step, mean
    return channel
