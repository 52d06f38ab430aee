"""Joins a cadence's hits into tracks, one for each signal.

Each hit of an ON scan is followed through the other scans under each model of `paths`. A track's score is
the log odds that its hits are one signal, against their being strays that happen to line up. The best
tracks take their hits first. Every step works on many tracks at once.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from radioray.candidates.chance_links import drift_density, moving_log_odds, shape_log_odds, stray_densities
from radioray.candidates.paths import PLAIN, PathModels, Paths
from radioray.candidates.scan_hits import DISTINCT_WIDTHS, FWHM_PER_SIGMA, ScanHits

NO_HIT = -1
# A hit joins a track within this χ² of two degrees of freedom, which a true one exceeds once in 10⁴.
GATE = 18.4
# The prior odds of each further model against the plain one.
OTHER_MODEL_ODDS = 0.003
# A track through every ON scan is preferred to one that passes, by this over the strays in a channel.
EVERY_ON_ODDS = 0.003
# From scan to scan, a signal's S/N and width change by about these factors. A change costs at most these
# log odds.
USUAL_FLICKER, USUAL_WIDENING, MOST_CHANGE_COST = 2.0, 1.7, 4.0
# The tracks that are kept for each first hit and model, as they branch.
BRANCHES = 4
# A model is not tried where the band that its path strays over in a scan holds more free hits than this.
# From scan to scan it moves some fifty times as far, and would always find one.
MOST_STRAYS = 0.01
# Strays are counted once the signals have been linked. The first attempt takes this share of hits for strays.
FIRST_STRAY_SHARE = 0.1
# A track with this many hits is no coincidence.
CONVINCING_HITS = 3
# A hit adds nothing to a path whose variance there is under this share of its own, as after a few beams.
LEAST_GAIN = 0.2
# Bounds the memory of the covariances.
TRACKS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Tracks:
    """Linked hits. `hits[track, scan]` indexes that scan's hits, or is `NO_HIT`."""

    hits: np.ndarray
    model: np.ndarray
    score: np.ndarray

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Tracks":
        return Tracks(self.hits[rows], self.model[rows], self.score[rows])

    @property
    def has_hit(self) -> np.ndarray:
        return self.hits != NO_HIT

    @classmethod
    def concatenate(cls, parts: Sequence["Tracks"], n_scans: int) -> "Tracks":
        """Join any number of sets of tracks."""
        parts = [cls(np.empty((0, n_scans), int), np.empty(0, int), np.empty(0)), *parts]
        return cls(*map(np.concatenate, zip(*((p.hits, p.model, p.score) for p in parts), strict=True)))


def link_hits(scans: Sequence[ScanHits], is_on: np.ndarray, models: PathModels) -> Tracks:
    """Return one track for each signal that has a hit in an ON scan.

    Most interference lies on a plain track through ON and OFF scans, and is set aside first. All models then
    compete for the hits that are left: once to learn how many of them are strays, and again knowing that.
    """
    every = [np.ones(len(scan), bool) for scan in scans]
    crowding = stray_densities(scans, every)
    plain = _Linker(scans, is_on, models, crowding, None).link(every)
    n_on, n_off = plain.has_hit[:, is_on].sum(axis=1), plain.has_hit[:, ~is_on].sum(axis=1)
    settled = plain[(n_off > 0) & (n_on == is_on.sum())]
    free = unlinked(scans, settled)
    if not any(mask.any() for mask in itertools.compress(free, is_on)):
        return settled
    crowding = stray_densities(scans, free)
    rest = _Linker(scans, is_on, models, [FIRST_STRAY_SHARE * each for each in crowding], crowding).link(free)
    if (rest.model != PLAIN).any():
        convincing = rest[rest.has_hit.sum(axis=1) >= min(CONVINCING_HITS, max(is_on.sum(), 2))]
        strays = [was & still for was, still in zip(free, unlinked(scans, convincing), strict=True)]
        rest = _Linker(scans, is_on, models, stray_densities(scans, strays), crowding).link(free)
    return Tracks.concatenate([settled, rest], len(scans))


def unlinked(scans: Sequence[ScanHits], tracks: Tracks) -> list[np.ndarray]:
    """Mark each scan's hits that are on none of the tracks."""
    return [
        np.bincount(hits - NO_HIT, minlength=len(scan) + 1)[1:] == 0
        for scan, hits in zip(scans, tracks.hits.T, strict=True)
    ]


def with_explained_hits(scans: Sequence[ScanHits], tracks: Tracks) -> list[ScanHits]:
    """Mark the hits that have a track: those of the ON scans, and the OFF hits that were linked."""
    alone = unlinked(scans, tracks)
    return [replace(scan, is_explained=~mask) for scan, mask in zip(scans, alone, strict=True)]


def of_hits(tracks: Tracks, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Gather one column of each scan's hits as [track, scan, ...], with NaN where a track has no hit."""
    values = np.full(tracks.hits.shape + columns[0].shape[1:], np.nan)
    for index, column in enumerate(columns):
        linked = tracks.hits[:, index] != NO_HIT
        values[linked, index] = column[tracks.hits[linked, index]]
    return values


def first_lines(tracks: Tracks, scans: Sequence[ScanHits]) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequency and drift of each track's first hit, and the time at which they hold."""
    first = tracks.has_hit.argmax(axis=1)
    lines = of_hits(tracks, [scan.measured[:, :2] for scan in scans])[np.arange(len(tracks)), first]
    return lines, np.array([scan.middle_s for scan in scans])[first]


def fitted_paths(tracks: Tracks, scans: Sequence[ScanHits], models: PathModels, n_terms: int = 3) -> Paths:
    """Return each track's arc in every scan, given its hits and its model."""
    prior = models.covariance[:, :, :n_terms, :, :n_terms][tracks.model]
    paths = Paths.along(*first_lines(tracks, scans), scans, prior)
    for index, scan in enumerate(scans):
        _measure(paths, tracks, np.flatnonzero(tracks.hits[:, index] != NO_HIT), scan, index, models)
    return paths


def pairs_within(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List each (i, j) with low[i] <= values[j] < high[i]. `values` is sorted."""
    first, stop = np.searchsorted(values, low), np.searchsorted(values, high)
    ranges = np.repeat(np.arange(len(low)), stop - first)
    return ranges, np.arange(len(ranges)) + (stop - np.cumsum(stop - first))[ranges]


def _measure(
    paths: Paths, tracks: Tracks, rows: np.ndarray, scan: ScanHits, index: int, models: PathModels
) -> None:
    """Update the paths of some tracks with their hits in one scan."""
    hits = tracks.hits[rows, index]
    variances = scan.variances[hits] + models.fit_variances(scan, index, tracks.model[rows])
    known = paths.covariance[rows, index, :2, index, :2].diagonal(axis1=1, axis2=2)
    if (tells := (known > LEAST_GAIN * variances).any(axis=1)).any():
        paths.measure(rows[tells], index, scan.measured[hits[tells]], variances[tells])


class _Linker:
    """One attempt at linking.

    `strays` and `crowding` give, around each hit, the density of stray hits and of all that are free.
    Without `crowding`, only the plain model is tried.
    """

    def __init__(
        self,
        scans: Sequence[ScanHits],
        is_on: np.ndarray,
        models: PathModels,
        strays: Sequence[np.ndarray],
        crowding: Sequence[np.ndarray] | None,
    ) -> None:
        self.scans, self.is_on, self.models, self.crowding = scans, is_on, models, crowding
        self.strays = strays
        self.log_strays = [np.log(d * drift_density(scan)) for d, scan in zip(strays, scans, strict=True)]

    def link(self, free: Sequence[np.ndarray]) -> Tracks:
        """Put every free hit of the ON scans on one track. A hit in an OFF scan may be on several."""
        self.free = [mask.copy() for mask in free]
        ons, found = np.flatnonzero(self.is_on), []
        while any(self.free[on].any() for on in ons):
            followed = [self._followed(seeds, on) for on in ons for seeds in self._seeds(on)]
            tracks = Tracks.concatenate(followed, len(self.scans))
            found.append(tracks[list(self._claim(tracks))])
        return Tracks.concatenate(found, len(self.scans))

    def _seeds(self, index: int) -> Iterator[Tracks]:
        """Start a track on each free hit of a scan, under each model that could be told from chance there."""
        scan, n_models = self.scans[index], len(self.models.names) if self.crowding else 1
        hit, model = (each.ravel() for each in np.meshgrid(np.flatnonzero(self.free[index]), range(n_models)))
        score = shape_log_odds(scan, hit, self.models.straying_hz[model, index])
        is_tried = model == PLAIN
        if self.crowding:
            is_tried |= self.crowding[index][hit] * self.models.straying_hz[model, index] < MOST_STRAYS
        score += (model != PLAIN) * (np.log(OTHER_MODEL_ODDS) + moving_log_odds(scan)[hit])
        hits = np.full((is_tried.sum(), len(self.scans)), NO_HIT)
        hits[:, index] = hit[is_tried]
        seeds = Tracks(hits, model[is_tried], score[is_tried])
        for first in range(0, len(seeds), TRACKS_AT_ONCE):
            yield seeds[first : first + TRACKS_AT_ONCE]

    def _followed(self, tracks: Tracks, seed: int) -> Tracks:
        """Follow seeds through the later ON scans, branching, and then through the OFF scans."""
        paths = fitted_paths(tracks, self.scans, self.models, n_terms=2)
        for index in np.flatnonzero(self.is_on[seed + 1 :]) + seed + 1:
            tracks, paths = self._branched(tracks, paths, seed, index)
        for index in sorted(np.flatnonzero(~self.is_on), key=lambda index: abs(index - seed)):
            track, hit, gain = self._matches(tracks, paths, seed, index)
            best = _best_of_each(track, gain, 1)
            tracks.hits[track[best], index] = hit[best]
            tracks.score[track[best]] += gain[best]
            _measure(paths, tracks, track[best], self.scans[index], index, self.models)
        # Strays do not line up in several OFF scans as well, steady or not.
        is_common = (tracks.model != PLAIN) & (tracks.has_hit[:, ~self.is_on].sum(axis=1) > 1)
        tracks.score[is_common] -= moving_log_odds(self.scans[seed])[tracks.hits[is_common, seed]]
        is_whole = tracks.has_hit[:, self.is_on].all(axis=1) & (self.is_on.sum() > 1)
        strays = self.strays[seed][tracks.hits[is_whole, seed]] * self.scans[seed].channel_hz
        tracks.score[is_whole] += np.log(EVERY_ON_ODDS / strays).clip(0)
        return tracks[(tracks.model == PLAIN) | ((tracks.score > 0) & (tracks.has_hit.sum(axis=1) > 1))]

    def _branched(self, tracks: Tracks, paths: Paths, seed: int, index: int) -> tuple[Tracks, Paths]:
        """Continue each track with each hit of a scan that fits it, and with none. Keep the best."""
        track, hit, gain = self._matches(tracks, paths, seed, index)
        parent = np.concatenate([track, np.arange(len(tracks))])
        children = tracks[parent]
        children.hits[: len(hit), index] = hit
        children.score[: len(hit)] += gain
        best = _best_of_each(
            children.hits[:, seed] * len(self.models.names) + children.model, children.score, BRANCHES
        )
        children, paths = children[best], paths[parent[best]]
        _measure(paths, children, np.flatnonzero(best < len(hit)), self.scans[index], index, self.models)
        return children, paths

    def _matches(
        self, tracks: Tracks, paths: Paths, seed: int, index: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List each track and hit of a scan that may be one signal, with the log odds that they are.

        An OFF hit on a plain track counts against it whatever the odds, and whatever else explains the hit.
        """
        scan, is_plain = self.scans[index], tracks.model == PLAIN
        expected = paths.arcs[:, index]
        added = self.models.fit_variances(scan, index, tracks.model)
        spread = paths.covariance[:, index, :, index] + added[..., None] * np.eye(2)
        track, hit = _near_pairs(expected[:, 0], spread[:, 0, 0], scan.measured[:, 0], scan.variances[:, 0])
        is_open = self.free[index][hit] | (is_plain[track] & ~self.is_on[index])
        track, hit = track[is_open], hit[is_open]
        misfit, area = _misfit(scan.measured[hit, :2] - expected[track], spread[track], scan.variances[hit])
        track, hit, misfit, area = (each[misfit < GATE] for each in (track, hit, misfit, area))
        gain = -misfit / 2 - np.log(area) - self.log_strays[index][hit]
        gain += self._likeness(tracks.hits[track, seed], seed, hit, index, tracks.model[track])
        is_kept = (gain > 0) | (np.isfinite(gain) & (is_plain[track] | self.is_on[index]))
        return track[is_kept], hit[is_kept], gain[is_kept]

    def _likeness(
        self, first: np.ndarray, seed: int, hit: np.ndarray, index: int, model: np.ndarray
    ) -> np.ndarray:
        """Return log odds from how alike two hits look, and -inf where their widths set them apart."""
        one, other, straying_hz = self.scans[seed], self.scans[index], self.models.straying_hz[model, index]
        narrower, wider = np.sort([one.width_hz[first], other.width_hz[hit]], axis=0)
        blurred_hz = other.blurred_hz(
            np.hypot(narrower, FWHM_PER_SIGMA * straying_hz), other.measured[hit, 1]
        )
        depth = np.sqrt(other.duration_s / one.duration_s)
        flicker = np.log(other.snr[hit].clip(1) / one.snr[first].clip(1) / depth) / np.log(USUAL_FLICKER)
        log_odds = shape_log_odds(other, hit, straying_hz) - np.minimum(flicker**2 / 2, MOST_CHANGE_COST)
        widening = np.log(np.maximum(wider / other.blurred_hz(narrower, other.measured[hit, 1]), 1))
        log_odds -= np.minimum((widening / np.log(USUAL_WIDENING)) ** 2 / 2, MOST_CHANGE_COST)
        return np.where(wider > DISTINCT_WIDTHS * blurred_hz, -np.inf, log_odds)

    def _claim(self, tracks: Tracks) -> Iterator[int]:
        """Yield the tracks that get their ON hits: the best first, and none that needs a hit already taken.

        Hits that a plain track joins through every ON scan stay together, whichever model scores best.
        """
        ons = np.flatnonzero(self.is_on)
        n_on = tracks.has_hit[:, ons].sum(axis=1)
        same_hits = np.unique(tracks.hits[:, ons], axis=0, return_inverse=True)[1].ravel()
        is_joined = np.isin(same_hits, same_hits[(tracks.model == PLAIN) & (n_on == len(ons))])
        order = np.lexsort((-tracks.score, -n_on, -tracks.score.clip(0), ~is_joined))
        free = [self.free[on] for on in ons]
        for track, hits in zip(order.tolist(), tracks.hits[order][:, ons].tolist(), strict=True):
            wanted = [(mask, hit) for mask, hit in zip(free, hits, strict=True) if hit != NO_HIT]
            if all(mask[hit] for mask, hit in wanted):
                for mask, hit in wanted:
                    mask[hit] = False
                yield track


def _best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the rows with the `count` highest scores in each group."""
    order = np.lexsort((-scores, groups))
    ordered = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < count]


def _misfit(surprise: np.ndarray, spread: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the χ² of surprises in frequency and drift, and 1 over the peak of their Gaussian."""
    (df, dd), b = surprise.T, spread[:, 0, 1]
    a, c = spread[:, 0, 0] + variances[:, 0], spread[:, 1, 1] + variances[:, 1]
    determinant = a * c - b**2
    return (c * df**2 - 2 * b * df * dd + a * dd**2) / determinant, 2 * np.pi * np.sqrt(determinant)


def _near_pairs(
    expected: np.ndarray, variance: np.ndarray, measured: np.ndarray, measured_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List the tracks and hits within the gate of each other in frequency.

    Hits are taken in classes of error, so that one broad hit does not widen every track's search.
    """
    tracks, hits = [np.empty(0, int)], [np.empty(0, int)]
    classes = np.ceil(np.log(measured_variance) / np.log(16))
    for error_class in np.unique(classes):
        members = np.flatnonzero(classes == error_class)
        reach = np.sqrt(GATE * (variance + 16**error_class))
        track, member = pairs_within(measured[members], expected - reach, expected + reach)
        tracks.append(track)
        hits.append(members[member])
    return np.concatenate(tracks), np.concatenate(hits)
