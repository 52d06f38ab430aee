"""Joins a cadence's hits into tracks, one for each signal.

A track is a parabola, f(t) = state · (1, t, t²/2) in Hz, with t in seconds from the middle of the first ON
scan's first sample. Each hit measures its frequency and drift, and a Kalman filter carries those with their
errors through the gaps. Every step works on all tracks at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from radioray.candidates.grouping import Cadence, Scan
from radioray.spectrogram import SECONDS_IN_DAY

# A hit joins a track within this χ² of two degrees of freedom, which a true one exceeds once in 10⁴.
GATE = 18.4
# No fit is trusted beyond these, in channels: of position, and of shift over a scan.
LEAST_ERRORS = (0.35, 0.5)
# The further errors of a transmitter that wanders. ON scans allow them only away from zero drift,
# where chance matches are rare.
WANDER_ERRORS = (2.5, 1.5)
LEAST_WANDERING_SHIFT = 8.0
# Earth's rotation alone gives 7 × 10⁻⁵ Hz/s² at 8 GHz, in proportion to frequency.
MAX_CURVATURE_HZ_S2, CURVATURE_AT_HZ = 1.5e-4, 8e9
NO_HIT = -1


@dataclass(frozen=True, eq=False)
class ScanHits:
    """A scan's hits in order of `measured[:, 0]`, their frequency at mid-scan; `measured[:, 1]` is drift."""

    scan: Scan
    first_s: float
    measured: np.ndarray
    variances: np.ndarray
    width_hz: np.ndarray
    snr: np.ndarray

    @classmethod
    def of(cls, scan: Scan, hits: pa.Table, cadence: Cadence) -> "ScanHits":
        geometry, origin = scan.geometry, cadence.first_on.geometry
        first_s = (geometry.start_mjd - origin.start_mjd) * SECONDS_IN_DAY + (
            geometry.tsamp_s - origin.tsamp_s
        ) / 2
        names = "frequency_mhz", "drift_hz_s", "drift_error_hz_s", "width_hz", "snr"
        start_mhz, drift, drift_error, width_hz, snr = (hits[name].to_numpy() for name in names)
        span_s = max(geometry.n_samples - 1, 1) * geometry.tsamp_s
        middle_hz = start_mhz * 1e6 + drift * span_s / 2
        drift_error = np.nan_to_num(drift_error, posinf=0)
        errors = np.stack([drift_error * span_s / 12**0.5, drift_error], axis=1)
        floors = np.maximum(abs(geometry.foff_hz), width_hz / 3)[:, None] * LEAST_ERRORS / [1, span_s]
        order = np.argsort(middle_hz, kind="stable")
        measured = np.stack([middle_hz, drift], axis=1)
        return cls(
            scan, first_s, measured[order], (errors**2 + floors**2)[order], width_hz[order], snr[order]
        )

    @property
    def times_s(self) -> np.ndarray:
        return self.first_s + np.arange(self.scan.geometry.n_samples) * self.scan.geometry.tsamp_s

    @property
    def middle_s(self) -> float:
        return self.first_s + (self.scan.geometry.n_samples - 1) / 2 * self.scan.geometry.tsamp_s

    @property
    def projection(self) -> np.ndarray:
        """Takes a state to the frequency and drift that a straight fit in this scan gives."""
        mean_square_s2 = self.middle_s**2 + (self.scan.geometry.duration_s**2) / 12
        return np.array([[1, self.middle_s, mean_square_s2 / 2], [0, 1, self.middle_s]])

    def in_channels(self, errors: tuple[float, float]) -> np.ndarray:
        """The variances of frequency and drift for errors of position and shift in channels."""
        return (np.multiply(errors, self.scan.geometry.foff_hz) / [1, self.scan.geometry.duration_s]) ** 2

    def part(self, rows: slice) -> "ScanHits":
        columns = self.measured, self.variances, self.width_hz, self.snr
        return ScanHits(self.scan, self.first_s, *(column[rows] for column in columns))


@dataclass(frozen=True, eq=False)
class Tracks:
    """`hits[track, scan]` indexes that scan's hits, or is `NO_HIT`. `misfit` is the χ² of the links."""

    state: np.ndarray
    covariance: np.ndarray
    hits: np.ndarray
    width_hz: np.ndarray
    snr: np.ndarray
    misfit: np.ndarray
    wanders: np.ndarray

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Tracks":
        return Tracks(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["Tracks"]) -> "Tracks":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def link_hits(scans: Sequence[ScanHits], is_on: Sequence[bool], max_curvature: float | None = None) -> Tracks:
    """One track for each signal that has a hit in an ON scan, in order of frequency.

    Tracks through all the ON scans take their hits first, so that a passing burst can't break one up.
    """
    ons = [index for index, on in enumerate(is_on) if on]
    free = {index: np.ones(len(scans[index].snr), bool) for index in ons}
    found = []
    for wanders, least_hits in ((False, len(ons)), (True, len(ons)), (False, 1)):
        while True:
            seeded = [_followed(scans, seed, free, wanders, max_curvature) for seed in ons]
            tracks = Tracks.concatenate(seeded)
            tracks = tracks[(tracks.hits != NO_HIT).sum(axis=1) >= least_hits]
            found.append(tracks[list(_claim(tracks, free))])
            if not len(tracks):
                break
    tracks = Tracks.concatenate(found)
    _link_off_scans(tracks, scans, [index for index, on in enumerate(is_on) if not on])
    return tracks[np.lexsort(tracks.state.T[::-1])]


def corrected(
    state: np.ndarray,
    covariance: np.ndarray,
    projection: np.ndarray,
    measured: np.ndarray,
    variances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The Kalman update, of one track or of many."""
    noise = variances[..., None] * np.eye(2)
    gain = covariance @ projection.T @ np.linalg.inv(projection @ covariance @ projection.T + noise)
    kept = np.eye(3) - gain @ projection
    state = state + (gain @ (measured - state @ projection.T)[..., None])[..., 0]
    return state, kept @ covariance @ kept.mT + gain @ noise @ gain.mT


def _followed(
    scans: Sequence[ScanHits],
    seed: int,
    free: dict[int, np.ndarray],
    wanders: bool,
    max_curvature: float | None,
) -> Tracks:
    """A track from each free hit of the seed scan, through the other ON scans from the nearest on."""
    free = {index: mask & (_may_wander(scans[index]) | (not wanders)) for index, mask in free.items()}
    tracks = _seeds(scans, seed, np.flatnonzero(free[seed]), wanders, max_curvature)
    for index in sorted(set(free) - {seed}, key=lambda i: abs(scans[i].middle_s - scans[seed].middle_s)):
        _extend(tracks, scans[index], index, free[index], tracks.wanders)
    return tracks


def _may_wander(scan: ScanHits) -> np.ndarray:
    geometry = scan.scan.geometry
    return np.abs(scan.measured[:, 1] * geometry.duration_s / geometry.foff_hz) > LEAST_WANDERING_SHIFT


def _seeds(
    scans: Sequence[ScanHits], seed: int, rows: np.ndarray, wanders: bool, max_curvature: float | None
) -> Tracks:
    scan = scans[seed]
    measured, variances = (
        scan.measured[rows],
        scan.variances[rows] + wanders * scan.in_channels(WANDER_ERRORS),
    )
    curvature = MAX_CURVATURE_HZ_S2 * np.maximum(measured[:, 0] / CURVATURE_AT_HZ, 1)
    if max_curvature is not None:
        curvature[:] = max_curvature
    to_state = np.linalg.inv(np.vstack([scan.projection, [0, 0, 1]]))
    state = np.column_stack([measured, np.zeros(len(rows))]) @ to_state.T
    covariance = (to_state * np.column_stack([variances, (curvature / 3) ** 2])[:, None]) @ to_state.T
    hits = np.full((len(rows), len(scans)), NO_HIT)
    hits[:, seed] = rows
    evidence = scan.width_hz[rows], scan.snr[rows], np.zeros(len(rows)), np.full(len(rows), wanders)
    return Tracks(state, covariance, hits, *evidence)


def _extend(tracks: Tracks, scan: ScanHits, index: int, free: np.ndarray, wanders: np.ndarray) -> None:
    """Give each track that has no hit in this scan the free one that fits it best, if any fits."""
    slack = wanders[:, None] * scan.in_channels(WANDER_ERRORS)
    track, hit, misfit = _matches(tracks, scan, free, slack)
    # Among parallel neighbours, brightness tells which is which.
    misfit += np.log(np.maximum(scan.snr[hit], 1) / np.maximum(tracks.snr[track], 1)) ** 2
    order = np.lexsort((misfit, track))
    best = order[np.unique(track[order], return_index=True)[1]]
    best = best[tracks.hits[track[best], index] == NO_HIT]
    track, hit = track[best], hit[best]
    tracks.state[track], tracks.covariance[track] = corrected(
        tracks.state[track],
        tracks.covariance[track],
        scan.projection,
        scan.measured[hit],
        scan.variances[hit] + slack[track],
    )
    tracks.hits[track, index] = hit
    tracks.misfit[track] += misfit[best]


def _matches(
    tracks: Tracks, scan: ScanHits, free: np.ndarray, slack: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every track and free hit within the gate of each other, and their χ²."""
    expected = tracks.state @ scan.projection.T
    spread = scan.projection @ tracks.covariance @ scan.projection.T + slack[..., None] * np.eye(2)
    track, hit = _near_pairs(expected[:, 0], spread[:, 0, 0], scan.measured[:, 0], scan.variances[:, 0])
    track, hit = track[free[hit]], hit[free[hit]]
    (df, dd), (ff, dd_variance) = (scan.measured[hit] - expected[track]).T, scan.variances[hit].T
    a, b, c = spread[track, 0, 0] + ff, spread[track, 0, 1], spread[track, 1, 1] + dd_variance
    misfit = (c * df**2 - 2 * b * df * dd + a * dd**2) / (a * c - b**2)
    return track[misfit < GATE], hit[misfit < GATE], misfit[misfit < GATE]


def _near_pairs(
    expected: np.ndarray, variance: np.ndarray, measured: np.ndarray, measured_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Hits are taken in classes of error, so that one broad hit does not widen every track's search."""
    tracks, hits = [np.empty(0, int)], [np.empty(0, int)]
    classes = np.ceil(np.log(measured_variance) / np.log(16))
    for error_class in np.unique(classes):
        members = np.flatnonzero(classes == error_class)
        reach = np.sqrt(GATE * (variance + 16**error_class))
        track, member = pairs_within(measured[members], expected - reach, expected + reach)
        tracks.append(track)
        hits.append(members[member])
    return np.concatenate(tracks), np.concatenate(hits)


def pairs_within(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (i, j) with low[i] <= values[j] < high[i]. `values` is sorted."""
    first, stop = np.searchsorted(values, low), np.searchsorted(values, high)
    ranges = np.repeat(np.arange(len(low)), stop - first)
    return ranges, np.arange(len(ranges)) + (stop - np.cumsum(stop - first))[ranges]


def _claim(tracks: Tracks, free: dict[int, np.ndarray]) -> Iterator[int]:
    """The tracks that get their hits: the longest and best first, and none that needs a hit already taken."""
    linked = tracks.hits != NO_HIT
    order = np.lexsort((-tracks.snr, tracks.misfit, -linked.sum(axis=1)))
    for track, hits in zip(order.tolist(), tracks.hits[order].tolist(), strict=True):
        wanted = [(scan, hit) for scan, hit in enumerate(hits) if hit != NO_HIT]
        if all(free[scan][hit] for scan, hit in wanted):
            for scan, hit in wanted:
                free[scan][hit] = False
            yield track


def _link_off_scans(tracks: Tracks, scans: Sequence[ScanHits], offs: list[int]) -> None:
    """An OFF hit that no track explains counts against any that it runs close beside."""
    for index in offs:
        _extend(tracks, scans[index], index, np.ones(len(scans[index].snr), bool), tracks.wanders)
    for index in offs:
        unexplained = ~np.isin(np.arange(len(scans[index].snr)), tracks.hits[:, index])
        _extend(tracks, scans[index], index, unexplained, np.ones(len(tracks), bool))
