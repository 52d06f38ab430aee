"""Taking a signal out of the pixels, so that it gives one hit and hides no other."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import running_median
from radioray.detection.search.template import half_extent, line_centres, row_cap, row_sums

# A signal this clear in single samples is followed from one to the next, wherever it wanders.
FOLLOW_SNR = 4.5
# Of the signal's usual brightness: a sample under the first is lost, and a peak over the second regains it.
LOST, REGAINED = 0.7, 0.3
# Wings are taken to be this much stronger than they measure, but at most twice as strong as a Lorentzian's.
WING_SAFETY, MAX_WING_PER_FWHM = 1.5, 1 / math.pi
# A line wider than this is subtracted where it is faint, and not masked: narrow tones may stand on it.
HUMP_FWHM, HUMP_SIGMAS = 24.0, 2.5


@kernel
def remove_track(values: np.ndarray, usable: np.ndarray, track: np.void) -> tuple[int, int]:
    """Mask the signal's core, subtract the most that its wings could be, and give the channels changed."""
    fwhm, smear = track["fwhm"], track["smear"]
    centres = line_centres(len(values), track["centre"], track["shift"])
    followed = _follow(values, usable, centres, fwhm, smear)
    reach = half_extent(fwhm, smear) + 0.5
    low, high = values.shape[1], 0
    for sample in range(len(values)):
        left, right = min(centres[sample], followed[sample]), max(centres[sample], followed[sample])
        if right - left > 2 * reach:
            left = right = followed[sample]
        start, stop = _clear(
            values[sample], usable[sample], left - reach, right + reach, fwhm, smear, len(values)
        )
        low, high = min(low, start), max(high, stop)
    return low, high


@kernel
def remove_spikes(
    values: np.ndarray, usable: np.ndarray, centre: float, shift: float, fwhm: float, smear: float
) -> tuple[int, int]:
    """Mask the hot pixels and bursts on a track, and give the channels changed."""
    centres = line_centres(len(values), centre, shift)
    sums = row_sums(values, usable, centres, fwhm, smear)
    cap, reach = row_cap(sums), half_extent(fwhm, smear)
    low, high = values.shape[1], 0
    for sample in range(len(values)):
        if sums[0, sample] > max(cap, 4 * math.sqrt(sums[1, sample])):
            row = values[sample]
            left, right = centres[sample] - reach, centres[sample] + reach
            first = max(math.ceil(left), 0)
            peak = first + row[first : math.floor(right) + 1].argmax()
            # A lone pixel goes alone, for a signal may pass close by.
            if row[peak] > 5 + row[max(peak - 2, 0) : peak + 3].sum() - row[peak]:
                left = right = peak
            start, stop = _clear(row, usable[sample], left, right, min(reach / 3, HUMP_FWHM), 0.0, 1)
            low, high = min(low, start), max(high, stop)
    return low, high


@kernel
def _follow(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float
) -> np.ndarray:
    """Where a bright signal really is in each sample, working outward from one of its best."""
    sums = row_sums(values, usable, centres, fwhm, smear)
    noise = math.sqrt(sums[1].max() + 1e-12)
    snrs = sums[0] / noise
    anchor = np.argsort(snrs)[max(len(snrs) - 3, len(snrs) // 2)]
    followed = centres.copy()
    if snrs[anchor] < FOLLOW_SNR:
        return followed
    radius = 1.5 * math.hypot(fwhm, smear) + 2.5
    for direction in (1, -1):
        offset = slope = 0.0
        for sample in range(anchor + direction, len(snrs) if direction > 0 else -1, direction):
            if snrs[sample] > LOST * snrs[anchor]:
                offset = slope = 0.0
                continue
            rows, guess = slice(sample, sample + 1), centres[sample] + offset + slope
            place, total = _best_place(values[rows], usable[rows], guess, radius, fwhm, smear)
            if total / noise > max(REGAINED * snrs[anchor], FOLLOW_SNR - 1):
                followed[sample] = place
                offset, slope = place - centres[sample], place - centres[sample] - offset
    return followed


@kernel
def _best_place(
    row: np.ndarray, usable: np.ndarray, guess: float, radius: float, fwhm: float, smear: float
) -> tuple[float, float]:
    best = guess, -np.inf
    for step in range(-8, 9):
        place = guess + radius * step / 8
        total = row_sums(row, usable, line_centres(1, place, 0.0), fwhm, smear)[0, 0]
        best = (place, total) if total > best[1] else best
    return best


@kernel
def _clear(
    row: np.ndarray, usable: np.ndarray, left: float, right: float, fwhm: float, smear: float, n_samples: int
) -> tuple[int, int]:
    """Clear a signal between `left` and `right` from one sample, and give the channels changed."""
    start, stop = min(max(math.ceil(left), 0), len(row)), max(min(math.floor(right) + 1, len(row)), 0)
    if stop <= start:
        return len(row), 0
    inset, level = half_extent(fwhm, 0.0) + 0.5, row[start:stop].max()
    wing = min(
        WING_SAFETY * _wing(row, usable, start, stop, inset, smear),
        MAX_WING_PER_FWHM * fwhm * max(row[start:stop].sum(), 0.0),
    )
    if fwhm > HUMP_FWHM:
        _subtract_hump(row[start:stop], usable[start:stop], int(fwhm / 4))
    else:
        row[start:stop], usable[start:stop] = 0, False
    low = _subtract_wing(row, start - 1, -1, left + inset - start + 1, wing, smear, n_samples)
    high = _subtract_wing(row, stop, 1, stop - right + inset, wing, smear, n_samples)
    if fwhm <= HUMP_FWHM or level > 4 * HUMP_SIGMAS:
        step = math.ceil(math.hypot(fwhm, smear / 2) / 2)
        low = min(low, _mask_slope(row, usable, start - 1, -1, step, level))
        high = max(high, _mask_slope(row, usable, stop, 1, step, level))
    return low, high


@kernel
def _subtract_hump(row: np.ndarray, usable: np.ndarray, reach: int) -> None:
    hump = running_median(row, reach, reach // 2)
    for channel in range(len(row)):
        usable[channel] &= hump[channel] < HUMP_SIGMAS
        # A median lies under the mean of long-tailed noise, and what is left must not add up to a signal.
        row[channel] = (row[channel] - max(hump[channel], 0) - 0.25) * usable[channel]


@kernel
def _wing(row: np.ndarray, usable: np.ndarray, start: int, stop: int, inset: float, smear: float) -> float:
    """The strength of inverse-square wings, on the weaker side: the other may hold a neighbour."""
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
    """Subtract an inverse-square wing for as far as it could add up to anything; give where that ends."""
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
