"""Groups one observation's hits by transmitter: combs, sidebands, harmonics and mirror images.

Two hits are joined if they look alike and lie as unrelated hits seldom would. A family is whatever such
joins connect.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry

# Each kind of join is made only if a lone hit would get one with less than this chance.
CHANCE = 0.003
# Measurements agree within this many standard deviations.
SIGMAS = 3.0
# No fit is trusted beyond these, in channels or in thirds of its width: of position, and of shift while lit.
LEAST_ERRORS = (0.25, 0.35)
# Lines look alike if their widths are within this factor.
SAME_WIDTH = 2.0
# A hit is paired with this many of the next ones of about its drift, in bins of so many channels of shift.
NEIGHBOURS, SHIFT_BINS = 12, (4, 16, 64)
# By chance, this share of hits is steady, and the drifts of the others spread over about this range.
STEADY_SHARE, DRIFT_RANGE_HZ_S = 0.5, 1.5
# By chance, this share of hits curves as a curved one does, or is lit when a partly lit one is.
SAME_QUIRK_SHARE = 0.05
# A spacing's recurrence is judged against the spacings within this share of it.
NEARBY_SPACINGS = 0.3
# The pairs of one comb differ in drift by less than this many sigmas, on average.
MOST_BIAS = 0.3
# So many lines at recurring spacings make a comb.
LEAST_COMB = 6
# Harmonics are looked for up to this one.
HIGHEST_HARMONIC = 40
# In a comb of this many lines that are this many channels wide, lines blend and their fits go astray.
LARGE_COMB, BROAD_CHANNELS = 16, 3.0
# Such a stray has at least this share of their width, and parts from them by so many widths in the scan.
NARROWEST_BLEND, BLEND_WIDTHS = 0.2, 3.0
# Neighbours are paired among this many hits at a time, which bounds the memory. Combs join in the overlap.
BLOCK_HITS, OVERLAP_HITS = 2**17, 2**12

Pairs = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Lines:
    """Hits in order of frequency at mid-scan. `bow_hz` is how far a curved one departs from its chord."""

    geometry: Geometry
    hz: np.ndarray
    error_hz: np.ndarray
    drift: np.ndarray
    drift_error: np.ndarray
    width_hz: np.ndarray
    bow_hz: np.ndarray
    lit: np.ndarray
    is_broad: np.ndarray

    def __len__(self) -> int:
        return len(self.hz)

    @property
    def band_hz(self) -> float:
        return self.geometry.n_channels * abs(self.geometry.foff_hz)

    def part(self, rows: np.ndarray) -> "_Lines":
        """Return some consecutive lines, in the band that they span."""
        if len(rows) == len(self):
            return self
        n_channels = int(np.ptp(self.hz[rows]) / abs(self.geometry.foff_hz)) + 1
        columns = {name: values[rows] for name, values in vars(self).items() if name != "geometry"}
        return _Lines(replace(self.geometry, n_channels=n_channels), **columns)

    def tolerance_hz(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return how well the spacings of pairs are known."""
        return SIGMAS * np.hypot(self.error_hz[one], self.error_hz[other])

    def are_alike(self, one: np.ndarray, other: np.ndarray, ratio: float = 1.0) -> np.ndarray:
        """Mark the pairs of one width in which the second moves as the first does, times `ratio`."""
        drift, bow_hz, width_hz = ratio * self.drift[one], ratio * self.bow_hz[one], self.width_hz[one]
        # A Doppler shift grows with frequency, and an oscillator's own drift does not.
        slack = SIGMAS * np.hypot(ratio * self.drift_error[one], self.drift_error[other])
        slack += np.abs(drift * (self.hz[other] / self.hz[one] - 1))
        same_bow = np.abs(self.bow_hz[other] - bow_hz) < 2 * width_hz + np.abs(bow_hz) / 2
        same_width = np.abs(np.log(self.width_hz[other] / width_hz)) < np.log(SAME_WIDTH)
        return (np.abs(self.drift[other] - drift) < slack) & same_bow & same_width

    def alike_per_hz(self, rows: np.ndarray) -> np.ndarray:
        """Estimate the density of unrelated hits that drift as some hits do."""
        drifts, reach = np.sort(self.drift), SIGMAS * np.sqrt(2) * self.drift_error[rows]
        low, high = np.searchsorted(drifts, [self.drift[rows] - reach, self.drift[rows] + reach])
        share = np.where(np.abs(self.drift[rows]) < reach, STEADY_SHARE, 2 * reach / DRIFT_RANGE_HZ_S)
        return np.maximum(high - low - 2, share * len(self)) / self.band_hz


def family_numbers(hits: pa.Table, geometry: Geometry) -> np.ndarray:
    """Number each of an observation's hits by its transmitter, from 0. A lone hit has a number of its own."""
    if len(hits) < 2:
        return np.zeros(len(hits), np.int64)
    lines, order = _lines(hits, geometry)
    joins = [*_neighbours_by_block(lines), *_harmonics(lines), *_mirror_images(lines)]
    families = _with_blends(lines, _connected(len(lines), joins))
    numbers = np.empty(len(lines), np.int64)
    numbers[order] = np.unique(families, return_inverse=True)[1]
    return numbers


def _lines(hits: pa.Table, geometry: Geometry) -> tuple[_Lines, np.ndarray]:
    """Describe the hits as lines, and return the order that they were put in."""

    def column(name: str, default: float = 0.0) -> np.ndarray:
        values = hits[name].to_numpy().astype(float)
        return np.where(np.isfinite(values), values, default)

    channel_hz, drift = abs(geometry.foff_hz), column("drift_hz_s")
    lit = np.column_stack([column("time_start"), column("time_stop", geometry.n_samples)])
    lit_s = np.maximum(lit[:, 1] - lit[:, 0], 1) * geometry.tsamp_s
    hz = column("frequency_mhz") * 1e6 + drift * (geometry.n_samples - 1) / 2 * geometry.tsamp_s
    least_hz, stated = np.maximum(column("width_hz") / 3, channel_hz), column("drift_error_hz_s")
    columns = (
        hz,
        np.hypot(LEAST_ERRORS[0] * least_hz, stated * geometry.duration_s / np.sqrt(12)),
        drift,
        np.hypot(LEAST_ERRORS[1] * least_hz / lit_s, stated),
        np.sqrt(column("width_hz") ** 2 + channel_hz**2 + (drift * geometry.tsamp_s / 2) ** 2),
        column("curvature_hz_s2") * lit_s**2 / 8,
        lit,
        column("width_hz") > BROAD_CHANNELS * channel_hz,
    )
    order = np.argsort(hz, kind="stable")
    return _Lines(geometry, *(values[order] for values in columns)), order


def _neighbours_by_block(lines: _Lines) -> Iterator[Pairs]:
    """Pair each line with the first of those that neighbours connect it with in its block."""
    for first in range(0, max(len(lines) - OVERLAP_HITS, 1), BLOCK_HITS):
        rows = np.arange(first, min(first + BLOCK_HITS + OVERLAP_HITS, len(lines)))
        yield rows, rows[_connected(len(rows), list(_neighbours(lines.part(rows))))]


def _neighbours(lines: _Lines) -> Iterator[Pairs]:
    """Pair the lines of combs, and then those of sidebands and clusters.

    A comb is so dense that a hit within it is always close to a line, so that counts for nothing.
    """
    one, other = _alike_neighbours(lines)
    recurs = _recur(lines, one, other)
    # A comb's line is at such a spacing from several others. One alone may be another comb's, by chance.
    partners = np.bincount(np.concatenate([one[recurs], other[recurs]]), minlength=len(lines))
    recurs &= (partners[one] > 1) & (partners[other] > 1)
    yield one[recurs], other[recurs]
    combs = _connected(len(lines), [(one[recurs], other[recurs])])
    in_comb = np.bincount(combs)[combs] >= LEAST_COMB
    one, other = (each[combs[one] != combs[other]] for each in (one, other))
    is_joined = _are_close(lines, one, other) & (in_comb[one] == in_comb[other])
    is_joined |= _are_symmetric(lines, one, other)
    yield one[is_joined], other[is_joined]


def _alike_neighbours(lines: _Lines) -> Pairs:
    """Pair each hit with the next few that look like it. Each size of bin is laid twice, for its edges."""
    shifts, keys = lines.drift * lines.geometry.duration_s / abs(lines.geometry.foff_hz), []
    steps = np.arange(1, NEIGHBOURS + 1)
    for bins in (np.floor(shifts / size + offset) for size in SHIFT_BINS for offset in (0.25, 0.75)):
        order = np.argsort(bins, kind="stable")
        for block in np.array_split(np.arange(len(lines)), len(lines) // (1 << 16) + 1):
            first, second = np.repeat(block, NEIGHBOURS), (block[:, None] + steps).ravel()
            one, other = order[first[second < len(lines)]], order[second[second < len(lines)]]
            is_paired = (bins[one] == bins[other]) & lines.are_alike(one, other)
            keys.append(one[is_paired] * len(lines) + other[is_paired])
    merged = np.sort(np.concatenate(keys))
    return np.divmod(merged[np.diff(merged, prepend=-1) > 0], len(lines))


def _are_close(lines: _Lines, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mark the pairs that lie closer than chance would put them, the sooner if they share a quirk."""
    chance = 2 * (lines.hz[other] - lines.hz[one]) * lines.alike_per_hz(np.arange(len(lines)))[one]
    is_partial = np.diff(lines.lit)[:, 0] < lines.geometry.n_samples
    lit_together = is_partial[one] & (np.abs(lines.lit[one] - lines.lit[other]) <= 1).all(axis=1)
    is_curved = np.abs(lines.bow_hz) > lines.width_hz
    return chance * SAME_QUIRK_SHARE ** (1.0 * lit_together + (is_curved[one] & is_curved[other])) < CHANCE


def _are_symmetric(lines: _Lines, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mark the pairs that a third line continues at the same spacing, as sidebands flank their carrier."""
    spacing_hz, tolerance_hz = lines.hz[other] - lines.hz[one], np.sqrt(3) * lines.tolerance_hz(one, other)
    density = lines.alike_per_hz(np.arange(len(lines)))[one]
    # A lone hit could be any of the three, with any partner that is as close.
    is_rare = 3 * np.minimum(2 * spacing_hz * density, NEIGHBOURS) * 2 * tolerance_hz * density < CHANCE
    is_continued = np.zeros(len(one), bool)
    for end, sign in ((one, -1), (other, 1)):
        third, is_there = _found_at(lines, lines.hz[end] + sign * spacing_hz, tolerance_hz)
        is_continued |= is_there & (third != end) & lines.are_alike(end, third)
    return is_continued & is_rare


def _recur(lines: _Lines, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mark the pairs whose spacing is far commoner than those around it, as a comb's is.

    Two combs of one period also give a spacing that recurs, but then those pairs' drifts differ on average.
    """
    order = np.argsort(lines.hz[other] - lines.hz[one])
    one, other = one[order], other[order]
    spacing_hz, core_hz = lines.hz[other] - lines.hz[one], lines.tolerance_hz(one, other)
    wide_hz = np.maximum(NEARBY_SPACINGS * spacing_hz, 8 * core_hz)
    core, wide = (
        np.searchsorted(spacing_hz, [spacing_hz - hz, spacing_hz + hz]) for hz in (core_hz, wide_hz)
    )
    same, beside = core[1] - core[0] - 1, wide[1] - wide[0] - (core[1] - core[0])
    expected, count = (beside + 1) * core_hz / (wide_hz - core_hz), np.maximum(same, 1)
    # Chernoff's bound on the tail of a Poisson distribution.
    log_chance = count - expected + count * np.log(expected / count)
    is_common = (same > np.maximum(expected, 1)) & (log_chance < np.log(CHANCE / (2 * NEIGHBOURS) ** 2))
    errors = np.hypot(lines.drift_error[one], lines.drift_error[other]) + np.abs(
        lines.drift[one]
    ) * spacing_hz / np.abs(lines.hz[one])
    totals = np.concatenate([[0], np.cumsum((lines.drift[other] - lines.drift[one]) / errors)])
    recurs = np.empty(len(one), bool)
    recurs[order] = is_common & (
        np.abs(totals[core[1]] - totals[core[0]]) < MOST_BIAS * count + np.sqrt(count)
    )
    return recurs


def _harmonics(lines: _Lines) -> Iterator[Pairs]:
    """Pair the hits whose frequencies and drifts are both in the ratio of consecutive harmonics."""
    ratios = [
        1 + 1 / n for n in range(1, HIGHEST_HARMONIC) if 0 < lines.hz[0] * (1 + 1 / n) < lines.hz[-1] * 1.001
    ]
    for ratio in ratios:
        yield _partners(lines, ratio * lines.hz, ratio, len(ratios))


def _mirror_images(lines: _Lines) -> Iterator[Pairs]:
    """Pair the hits that mirror each other about the band's middle, or a coarse channel's middle or edge."""
    geometry = lines.geometry
    channels, axes = geometry.channel_at(lines.hz / 1e6), [np.full(len(lines), geometry.n_channels / 2)]
    if length := geometry.nfpc:
        axes += [(np.floor(channels / length) + 0.5) * length, np.round(channels / length) * length]
    for axis in axes:
        # The axis is a channel's middle or, in a file that was flipped, the next one's.
        for offset in (0, 0.5, 1):
            yield _partners(
                lines, geometry.frequency_mhz(2 * (axis - offset) - channels) * 1e6, -1, 3 * len(axes)
            )


def _partners(lines: _Lines, wanted_hz: np.ndarray, ratio: float, n_tries: int) -> Pairs:
    """Pair each hit with one at its `wanted_hz` that moves `ratio` times as fast, unless chance would too."""
    rows = np.arange(len(lines))
    tolerance_hz = np.hypot(ratio, 1) * SIGMAS * lines.error_hz
    other, is_there = _found_at(lines, wanted_hz, tolerance_hz)
    rows, other = rows[is_there], other[is_there]
    is_rare = n_tries * 2 * tolerance_hz[rows] * lines.alike_per_hz(other) < CHANCE
    is_joined = is_rare & lines.are_alike(rows, other, ratio)
    return rows[is_joined], other[is_joined]


def _with_blends(lines: _Lines, families: np.ndarray) -> np.ndarray:
    """Give each broad stray among the lines of large, broad combs to the one that drifts most as it does."""
    is_large = np.bincount(families)[families] >= LARGE_COMB
    teeth, strays = np.flatnonzero(lines.is_broad & is_large), np.flatnonzero(lines.is_broad & ~is_large)
    if len(teeth) < LARGE_COMB:
        return families
    near = teeth[
        (np.searchsorted(teeth, strays)[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS)).clip(0, len(teeth) - 1)
    ]
    parting_hz = np.abs(lines.drift[near] - lines.drift[strays, None]) * lines.geometry.duration_s
    parting_hz[
        np.abs(lines.hz[near] - lines.hz[strays, None]) > NEIGHBOURS * np.median(np.diff(lines.hz[teeth]))
    ] = np.inf
    best = near[np.arange(len(strays)), parting_hz.argmin(axis=1)]
    is_joined = parting_hz.min(axis=1) < BLEND_WIDTHS * np.minimum(
        lines.width_hz[best], lines.width_hz[strays]
    )
    is_joined &= lines.width_hz[strays] > NARROWEST_BLEND * lines.width_hz[best]
    joined = families.copy()
    joined[strays[is_joined]] = families[best[is_joined]]
    return joined


def _found_at(lines: _Lines, wanted_hz: np.ndarray, tolerance_hz: np.ndarray) -> Pairs:
    """Return the hit nearest to each frequency, and whether it is within the tolerance."""
    nearest = np.searchsorted((lines.hz[1:] + lines.hz[:-1]) / 2, wanted_hz)
    return nearest, np.abs(lines.hz[nearest] - wanted_hz) < tolerance_hz


def _connected(n_hits: int, joins: list[Pairs]) -> np.ndarray:
    """Return, for each hit, the first of all those that joins connect it with."""
    families, (one, other) = np.arange(n_hits), np.concatenate(joins, axis=1)
    while (is_apart := families[one] != families[other]).any():
        one, other = one[is_apart], other[is_apart]
        low, high = np.sort([families[one], families[other]], axis=0)
        np.minimum.at(families, high, low)
        while (families[families] != families).any():
            families = families[families]
    return families
