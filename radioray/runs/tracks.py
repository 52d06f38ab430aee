"""Where a signal lies in each scan, as a run's rows give it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.geometry import Geometry
from radioray.runs.pixels import geometry_of

# A signal is shown with this many of its widths to either side, and at least so many channels.
MARGIN_WIDTHS, LEAST_MARGIN_CHANNELS = 12, 40
ID_DIGITS = 12


@dataclass(frozen=True)
class Track:
    """A track in one scan, as `hits` gives it: the chord of the samples that are `lit`, and a curvature."""

    frequency_mhz: float
    drift_hz_s: float
    curvature_hz_s2: float
    lit: tuple[float, float] = (0, np.inf)

    def hz(self, geometry: Geometry) -> np.ndarray:
        """Return its frequency in each sample, and NaN where it is not lit."""
        samples = np.arange(geometry.n_samples)
        first, last = self.lit[0], min(self.lit[1], geometry.n_samples) - 1
        bow_hz = self.curvature_hz_s2 / 2 * (samples - first) * (samples - last) * geometry.tsamp_s**2
        hz = self.frequency_mhz * 1e6 + self.drift_hz_s * geometry.tsamp_s * samples + bow_hz
        return np.where((first <= samples) & (samples <= last), hz, np.nan)


@dataclass(frozen=True, eq=False)
class TrackedSignal:
    """A hit or an event, with its track in each of the scans."""

    urls: Sequence[str]
    geometries: Sequence[Geometry]
    tracks: Sequence[Track]
    width_hz: float

    @classmethod
    def of_event(
        cls, event: Mapping[str, Any], urls: Sequence[str], geometries: Sequence[Geometry]
    ) -> "TrackedSignal":
        """Follow a row of `events` through the scans of its cadence."""
        curvatures = np.nan_to_num(scan_values(event, "scan_curvature_hz_s2"))
        tracks = list(map(Track, event["scan_frequency_mhz"], event["scan_drift_hz_s"], curvatures))
        return cls(urls, geometries, tracks, event["width_hz"])

    @property
    def channel_hz(self) -> float:
        return abs(self.geometries[0].foff_hz)

    @property
    def line_hz(self) -> float:
        """Return its width, or a channel's if that is more."""
        return max(self.width_hz, self.channel_hz)

    @property
    def smear_hz(self) -> float:
        """Return how far it drifts in one sample."""
        return abs(self.tracks[0].drift_hz_s) * self.geometries[0].tsamp_s

    @property
    def margin_hz(self) -> float:
        """Return how far beyond the track a picture must reach to show the line against the noise."""
        return max(MARGIN_WIDTHS * self.line_hz + 2 * self.smear_hz, LEAST_MARGIN_CHANNELS * self.channel_hz)

    def tracks_hz(self) -> list[np.ndarray]:
        """Return its frequency in each sample of each scan."""
        return list(map(Track.hz, self.tracks, self.geometries))

    def span_hz(self, margin_hz: float) -> tuple[float, float]:
        """Return the lowest and highest frequency of the whole track, with a margin."""
        hz = np.concatenate(self.tracks_hz())
        return float(np.nanmin(hz)) - margin_hz, float(np.nanmax(hz)) + margin_hz


def tracked_events(
    events: Sequence[Mapping[str, Any]], cadences: pa.Table, observations: pa.Table
) -> list[TrackedSignal]:
    """Follow rows of `events` through their scans, by the run's tables alone."""
    numbers = pa.array({event["cadence"] for event in events}, pa.int64())
    cadences = cadences.filter(pc.is_in(cadences["cadence"], numbers))
    rows = observations.filter(
        pc.is_in(observations["observation"], pc.list_flatten(cadences["scan_observation"]))
    )
    geometries = {row["observation"]: geometry_of(row) for row in rows.to_pylist()}
    scans = {
        row["cadence"]: (row["scan_observation"], [geometries[url] for url in row["scan_observation"]])
        for row in cadences.to_pylist()
    }
    return [TrackedSignal.of_event(event, *scans[event["cadence"]]) for event in events]


def event_id(event: Mapping[str, Any], signal: TrackedSignal) -> str:
    """Name an event by its scans, frequency and drift, whatever its rank and wherever the files lie.

    It begins with letters, so that no spreadsheet takes it for a number.
    """
    scans = [(each.source_name, each.start_mjd, each.fch1_mhz) for each in signal.geometries]
    place = f"{event['frequency_mhz']:.7f} {event['drift_hz_s']:.4f}"
    text = json.dumps([scans, list(event["scan_is_on"]), place])
    return "ev" + hashlib.sha256(text.encode()).hexdigest()[:ID_DIGITS]


def scan_values(event: Mapping[str, Any], name: str) -> np.ndarray:
    """Return an event's number for each scan; NaN for a null, or where an older table lacks the column."""
    return np.array([None] * len(event["scan_is_on"]) if event.get(name) is None else event[name], float)


def channels_of(geometry: Geometry, low_hz: float, high_hz: float) -> range:
    """Return the channels between two frequencies. They may lie beyond the band."""
    first, last = sorted(round(geometry.channel_at(hz / 1e6)) for hz in (low_hz, high_hz))
    return range(first, last + 1)
