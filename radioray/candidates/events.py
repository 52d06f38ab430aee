"""The `events` table: a band of tracks judged on their pixels, and all events put in order of interest."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from radioray.candidates.evidence import Patch, channels_to_read
from radioray.candidates.grouping import Cadence
from radioray.candidates.linking import NO_HIT, ScanHits, Tracks, pairs_within
from radioray.candidates.verdicts import CANDIDATE, Judgement, judge
from radioray.formats.reader import Observation
from radioray.runs.pixels import open_swept
from radioray.tiling import Window

EVENTS = pa.schema(
    {
        "rank": pa.int64(),
        "verdict": pa.string(),
        "source_name": pa.string(),
        "frequency_mhz": pa.float64(),
        "drift_hz_s": pa.float64(),
        "curvature_hz_s2": pa.float64(),
        "width_hz": pa.float64(),
        "on_snr": pa.float64(),
        "off_snr": pa.float64(),
        "off_chance": pa.float64(),
        "other_sources": pa.int64(),
        "is_steady": pa.bool_(),
        "cadence": pa.int64(),
        "start_mjd": pa.float64(),
        "scan_is_on": pa.list_(pa.bool_()),
        "scan_has_hit": pa.list_(pa.bool_()),
        "scan_snr": pa.list_(pa.float64()),
        "scan_frequency_mhz": pa.list_(pa.float64()),
        "scan_drift_hz_s": pa.list_(pa.float64()),
    }
)

# A band of tracks is a second or two of work.
BAND_TRACKS = 512
# A track's pixels are read with those of the tracks that follow it, up to this many.
READ_AHEAD_PIXELS = 1 << 22
# Hits this far from a track, plus the furthest that any drifts in a scan, may reach into its pixels.
NEIGHBOUR_CHANNELS = 4096
# A candidate recurs where another source has a hit this near, or this near with much the same drift.
SAME_FREQUENCY_HZ, SAME_FAMILY_HZ = 25.0, 500.0
SAME_DRIFT_HZ_S, SAME_DRIFT_SHARE = 0.03, 0.15


@dataclass(frozen=True, eq=False)
class Band:
    """Tracks that are neighbours in frequency, with the hits around them: all that judging them takes."""

    number: int
    cadence: Cadence
    tracks: Tracks
    hit_values: np.ndarray  # [track, scan, (frequency at mid-scan, drift, S/N)], NaN without a hit
    scans: list[ScanHits]

    @property
    def n_patches(self) -> int:
        return int(np.count_nonzero(self.tracks.hits == NO_HIT))


def split_into_bands(
    number: int, cadence: Cadence, scans: Sequence[ScanHits], tracks: Tracks
) -> Iterator[Band]:
    values = np.full((*tracks.hits.shape, 3), np.nan)
    for index, scan in enumerate(scans):
        linked, hits = tracks.hits[:, index] != NO_HIT, tracks.hits[:, index]
        values[linked, index] = np.column_stack([scan.measured[hits[linked]], scan.snr[hits[linked]]])
    fastest_hz_s = [np.abs(scan.measured[:, 1]).max(initial=0) for scan in scans]
    for first in range(0, len(tracks), BAND_TRACKS):
        part = tracks[first : first + BAND_TRACKS]
        near = [_hits_near(scan, part, fastest) for scan, fastest in zip(scans, fastest_hz_s, strict=True)]
        yield Band(number, cadence, part, values[first : first + BAND_TRACKS], near)


def _hits_near(scan: ScanHits, tracks: Tracks, fastest_hz_s: float) -> ScanHits:
    geometry, projection = scan.scan.geometry, scan.projection[0]
    spread_hz = 4 * np.sqrt(tracks.covariance @ projection @ projection)
    reach_hz = spread_hz + NEIGHBOUR_CHANNELS * abs(geometry.foff_hz) + fastest_hz_s * geometry.duration_s
    middles_hz = tracks.state @ projection
    ends = np.searchsorted(
        scan.measured[:, 0], [(middles_hz - reach_hz).min(), (middles_hz + reach_hz).max()]
    )
    return scan.part(slice(*ends))


def judge_band(band: Band) -> pa.Table:
    """The band's `EVENTS`, not yet ranked. A scan in which the track has a hit was measured by the sweep."""
    tracks, is_on = band.tracks, np.array(band.cadence.is_on)
    with ExitStack() as stack:
        patches = [_patches(scan, index, tracks, stack) for index, scan in enumerate(band.scans)]
        judgements = []
        for row, found in enumerate(zip(*patches, strict=True)):
            present = {index: patch for index, patch in enumerate(found) if patch}
            track = tracks.state[row], tracks.covariance[row], tracks.width_hz[row]
            judgements.append(judge(*track, is_on, band.hit_values[row, :, 2], present))
    return _events(band, judgements)


def _patches(scan: ScanHits, index: int, tracks: Tracks, stack: ExitStack) -> Iterator[Patch | None]:
    """One for each track in turn; None where it has a hit, or is out of the band."""
    ranges = np.zeros((len(tracks), 2), int)
    for row in np.flatnonzero(tracks.hits[:, index] == NO_HIT):
        ranges[row] = channels_to_read(scan, tracks.state[row], tracks.covariance[row])
    wanted = ranges[:, 1] > ranges[:, 0]
    observation = (
        stack.enter_context(open_swept(scan.scan.observation, scan.scan.geometry)) if wanted.any() else None
    )
    pixels, first = np.empty((0, 0)), 0
    for row, (start, stop) in enumerate(ranges.tolist()):
        if not (observation and wanted[row]):
            yield None
            continue
        if start < first or stop > first + pixels.shape[1]:
            pixels, first = _read_ahead(observation, ranges[row:][wanted[row:]])
        yield Patch.of(scan, pixels[:, start - first : stop - first], start)


def _read_ahead(observation: Observation, ranges: np.ndarray) -> tuple[np.ndarray, int]:
    n_samples = observation.products[""].n_samples
    starts, stops = np.minimum.accumulate(ranges[:, 0]), np.maximum.accumulate(ranges[:, 1])
    last = max(int(np.searchsorted(stops - starts, READ_AHEAD_PIXELS // n_samples)) - 1, 0)
    return observation.read(Window(0, n_samples, int(starts[last]), int(stops[last]))), int(starts[last])


def _events(band: Band, judgements: list[Judgement]) -> pa.Table:
    is_on, first_on = np.array(band.cadence.is_on), band.cadence.is_on.index(True)
    states, snrs = np.array([j.state for j in judgements]), np.array([j.snrs for j in judgements])
    has_hit = band.tracks.hits != NO_HIT
    on_track = np.stack([states @ scan.projection.T for scan in band.scans], axis=1)
    middle_hz, drift = np.where(has_hit[..., None], band.hit_values[..., :2], on_track).transpose(2, 0, 1)
    start_mhz = (middle_hz - drift * [scan.middle_s - scan.first_s for scan in band.scans]) / 1e6
    geometry, count = band.cadence.first_on.geometry, len(judgements)
    columns = {
        "rank": np.zeros(count, int),
        "verdict": [j.verdict for j in judgements],
        "source_name": [geometry.source_name] * count,
        "frequency_mhz": start_mhz[:, first_on],
        "drift_hz_s": drift[:, first_on],
        "curvature_hz_s2": states[:, 2],
        "width_hz": band.tracks.width_hz,
        "on_snr": _together(snrs[:, is_on]),
        "off_snr": _together(snrs[:, ~is_on]),
        "off_chance": [j.off_chance for j in judgements],
        "other_sources": pa.nulls(count, pa.int64()),
        "is_steady": np.abs(drift).max(axis=1) * geometry.duration_s < abs(geometry.foff_hz),
        "cadence": np.full(count, band.number),
        "start_mjd": np.full(count, geometry.start_mjd),
        "scan_is_on": [is_on.tolist()] * count,
        "scan_has_hit": has_hit.tolist(),
        "scan_snr": snrs.tolist(),
        "scan_frequency_mhz": start_mhz.tolist(),
        "scan_drift_hz_s": drift.tolist(),
    }
    return pa.table(columns, schema=EVENTS)


def _together(snrs: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(snrs, axis=1) / np.sqrt(np.isfinite(snrs).sum(axis=1))


def ranked(events: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]) -> pa.Table:
    """Candidates first: by how few other sources show them, drifting before steady, and then by S/N.

    `hits` gives the run's hits, an observation at a time.
    """
    is_candidate = events["verdict"].to_numpy() == CANDIDATE
    others = np.zeros(len(events), int)
    if is_candidate.any():
        others[is_candidate] = _count_other_sources(events.filter(is_candidate), cadences, hits)
    events = events.set_column(
        EVENTS.get_field_index("other_sources"), "other_sources", pa.array(others, mask=~is_candidate)
    )
    steady, on_snr, frequency, cadence = (
        events[name].to_numpy() for name in ("is_steady", "on_snr", "frequency_mhz", "cadence")
    )
    order = np.lexsort((cadence, frequency, -on_snr, steady & is_candidate, others, ~is_candidate))
    return events.take(order).set_column(0, "rank", pa.array(np.arange(1, len(events) + 1)))


def _count_other_sources(
    candidates: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]
) -> np.ndarray:
    """A candidate's own cadence does not count: its OFF scans were measured along the track."""
    frequency_hz, drift = candidates["frequency_mhz"].to_numpy() * 1e6, candidates["drift_hz_s"].to_numpy()
    numbers = candidates["cadence"].to_numpy()
    sources = np.array([cadence.first_on.source for cadence in cadences], object)[numbers]
    homes: dict[str, list[int]] = {}
    for number, cadence in enumerate(cadences):
        for scan in cadence.scans:
            homes.setdefault(scan.observation, []).append(number)
    seen: set[tuple[int, str]] = set()
    for part in filter(len, hits):
        part = part.sort_by("frequency_mhz")
        hit_hz, source = part["frequency_mhz"].to_numpy() * 1e6, part["source_name"][0].as_py().casefold()
        row, hit = pairs_within(hit_hz, frequency_hz - SAME_FAMILY_HZ, frequency_hz + SAME_FAMILY_HZ)
        alike = np.isclose(part["drift_hz_s"].to_numpy()[hit], drift[row], SAME_DRIFT_SHARE, SAME_DRIFT_HZ_S)
        row = np.unique(row[alike | (np.abs(hit_hz[hit] - frequency_hz[row]) < SAME_FREQUENCY_HZ)])
        elsewhere = ~np.isin(numbers[row], homes.get(part["observation"][0].as_py(), []))
        seen.update((index, source) for index in row[elsewhere & (sources[row] != source)].tolist())
    return np.bincount(np.array([index for index, _ in seen], int), minlength=len(candidates))
