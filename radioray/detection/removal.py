"""Taking a signal out of the pixels, so that it gives one hit and hides no other."""

import math

import numpy as np
from numba import njit

from radioray.detection.template import half_extent, line_centres, row_cap, row_sums

# A signal this clear in single samples is followed from one to the next, wherever it wanders.
FOLLOW_SNR = 4.5
# Of the signal's usual brightness: a sample under the first is lost, and a peak over the second regains it.
LOST, REGAINED = 0.7, 0.3
# Sidelobes and wings are taken to be this much stronger than those of a sinc² or a Lorentzian.
WING_SAFETY = 1.3


@njit(cache=True)
def remove_track(values: np.ndarray, usable: np.ndarray, track: np.void) -> tuple[int, int]:
    """Mask the signal's core, subtract the most that its wings could be, and give the channels changed."""
    fwhm, smear = track["fwhm"], track["smear"]
    centres = line_centres(len(values), track["centre"], track["shift"])
    followed = _follow(values, usable, centres, fwhm, smear)
    low, high = values.shape[1], 0
    for sample in range(len(values)):
        reach = half_extent(fwhm, smear) + 0.5
        left, right = min(centres[sample], followed[sample]), max(centres[sample], followed[sample])
        if right - left > 2 * reach:
            left = right = followed[sample]
        start, stop = _clear(
            values[sample], usable[sample], left - reach, right + reach, fwhm, smear, len(values)
        )
        low, high = min(low, start), max(high, stop)
    return low, high


@njit(cache=True)
def remove_spikes(values: np.ndarray, usable: np.ndarray, proposal: np.void) -> tuple[int, int]:
    """Mask the hot pixels and bursts that alone made a proposal, and give the channels changed."""
    cell = proposal["cell"]
    centres = line_centres(len(values), proposal["centre"], proposal["shift"])
    sums = row_sums(values, usable, centres, 3 * cell, 0.0)
    cap = row_cap(sums)
    low, high = values.shape[1], 0
    for sample in np.flatnonzero((sums[0] > cap) & (sums[0] > 4 * np.sqrt(sums[1]))):
        left, right = centres[sample] - 3 * cell, centres[sample] + 3 * cell
        start, stop = _clear(values[sample], usable[sample], left, right, cell, 0.0, 0)
        low, high = min(low, start), max(high, stop)
    return low, high


@njit(cache=True)
def _follow(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, fwhm: float, smear: float
) -> np.ndarray:
    """Where a bright signal really is in each sample, working outward from its best one."""
    sums = row_sums(values, usable, centres, fwhm, smear)
    snrs = sums[0] / math.sqrt(sums[1].max() + 1e-12)
    ranked = np.argsort(snrs)
    anchor = ranked[max(len(snrs) - 3, len(snrs) // 2)]
    followed = centres.copy()
    if snrs[anchor] < FOLLOW_SNR:
        return followed
    width = math.hypot(fwhm, smear)
    trials = np.linspace(-1, 1, 17) * (1.5 * width + 2.5)
    for direction in (1, -1):
        offset = slope = 0.0
        for sample in range(anchor + direction, len(snrs) if direction > 0 else -1, direction):
            if snrs[sample] > LOST * snrs[anchor]:
                offset = slope = 0.0
                continue
            places = centres[sample] + offset + slope + trials
            place, total = _best_place(
                values[sample : sample + 1], usable[sample : sample + 1], places, fwhm, smear
            )
            if total / math.sqrt(sums[1].max()) > max(REGAINED * snrs[anchor], FOLLOW_SNR - 1):
                followed[sample] = place
                offset, slope = place - centres[sample], place - centres[sample] - offset
    return followed


@njit(cache=True)
def _best_place(
    row: np.ndarray, usable: np.ndarray, places: np.ndarray, fwhm: float, smear: float
) -> tuple[float, float]:
    totals = np.array(
        [row_sums(row, usable, places[i : i + 1], fwhm, smear)[0, 0] for i in range(len(places))]
    )
    return places[totals.argmax()], totals.max()


@njit(cache=True)
def _clear(
    row: np.ndarray, usable: np.ndarray, left: float, right: float, fwhm: float, smear: float, n_samples: int
) -> tuple[int, int]:
    """Clear a signal between `left` and `right` from one sample, and give the channels changed."""
    start, stop = min(max(math.ceil(left), 0), len(row)), max(min(math.floor(right) + 1, len(row)), 0)
    if stop <= start:
        return len(row), 0
    flux = max(row[start:stop].sum(), 0.0)
    wing = WING_SAFETY * flux * max(1 / math.pi**2, (fwhm - 1) / (2 * math.pi))
    level = row[start:stop].max()
    row[start:stop], usable[start:stop] = 0, False
    inset = half_extent(fwhm, 0.0)
    step = math.ceil(math.hypot(fwhm, smear / 2) / 2)
    ends = [start, stop]
    for side, (edge, origin, direction) in enumerate(
        ((start - 1, left + inset, -1), (stop, right - inset, 1))
    ):
        end = _subtract_wing(row, edge, direction, abs(edge - origin) + 0.5, wing, smear, n_samples)
        slope_end = _mask_slope(row, usable, edge, direction, step, level)
        ends[side] = min(end, slope_end) if direction < 0 else max(end, slope_end)
    return ends[0], ends[1]


@njit(cache=True)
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


@njit(cache=True)
def _mask_slope(
    row: np.ndarray, usable: np.ndarray, channel: int, direction: int, step: int, level: float
) -> int:
    """Mask on, `step` channels at a time, while the row is clearly high and does not rise to another signal."""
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
