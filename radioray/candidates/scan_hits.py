"""One scan's hits, on the cadence's clock and with their errors."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from radioray.candidates.grouping import Cadence, Scan
from radioray.detection.search.template import FWHM_PER_SMEAR
from radioray.spectrogram import SECONDS_IN_DAY

# No fit is trusted beyond these errors, in channels: of position, and of shift while it is lit.
LEAST_ERRORS = (0.35, 0.5)
# The same for a detector that states no error of its own.
UNSTATED_ERRORS = (1.0, 2.0)
# A line and one this many times wider are different things.
DISTINCT_WIDTHS = 2.5
FWHM_PER_SIGMA = 2.355


@dataclass(frozen=True, eq=False)
class ScanHits:
    """A scan's hits, in order of frequency.

    `measured[hit]` is its arc: mean frequency in Hz, drift and curvature, all over the whole scan.
    `variances[hit]` are those of the first two. `lit[hit]` is a half-open range of samples.
    `is_explained` marks the hits that are on some track.
    """

    scan: Scan
    middle_s: float
    measured: np.ndarray
    variances: np.ndarray
    width_hz: np.ndarray
    snr: np.ndarray
    lit: np.ndarray
    is_explained: np.ndarray

    @classmethod
    def of(cls, scan: Scan, hits: pa.Table, cadence: Cadence) -> "ScanHits":
        """Convert a scan's rows of `hits`. The clock starts with the first ON scan."""
        geometry = scan.geometry
        start_s = (geometry.start_mjd - cadence.first_on.geometry.start_mjd) * SECONDS_IN_DAY
        lit = np.column_stack([_known(hits, "time_start", 0), _known(hits, "time_stop", geometry.n_samples)])
        width_hz = _known(hits, "width_hz", abs(geometry.foff_hz))
        measured, variances = _arcs(scan, hits, lit), _variances(scan, hits, lit, width_hz)
        columns = measured, variances, width_hz, _known(hits, "snr", 1), lit, np.zeros(len(hits), bool)
        unsorted = cls(scan, start_s + geometry.duration_s / 2, *columns)
        return unsorted.part(np.argsort(measured[:, 0], kind="stable"))

    def __len__(self) -> int:
        return len(self.snr)

    @property
    def channel_hz(self) -> float:
        return abs(self.scan.geometry.foff_hz)

    @property
    def duration_s(self) -> float:
        return self.scan.geometry.duration_s

    @property
    def basis(self) -> np.ndarray:
        """Return the [sample, 3] matrix that takes an arc to its frequency in each sample."""
        return arc_basis(self.scan)

    def in_channels(self, errors: tuple[float, float]) -> np.ndarray:
        """Return the variances of frequency and drift for errors of position and shift in channels."""
        return (np.multiply(errors, self.channel_hz) / [1, self.duration_s]) ** 2

    def blurred_hz(self, width_hz: np.ndarray | float, drift_hz_s: np.ndarray | float) -> np.ndarray:
        """Return the FWHM of lines as one sample shows them, widened by their drift and by a channel."""
        smear_hz = FWHM_PER_SMEAR * np.abs(drift_hz_s) * self.scan.geometry.tsamp_s
        return np.sqrt(np.square(width_hz) + smear_hz**2 + self.channel_hz**2)

    def part(self, rows: slice | np.ndarray) -> "ScanHits":
        """Select hits."""
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[2:]})


@lru_cache(maxsize=64)
def arc_basis(scan: Scan) -> np.ndarray:
    """Return [sample, 3]: 1, t and t²/2 less its mean, with t in seconds from the middle of the scan."""
    geometry = scan.geometry
    times_s = (np.arange(geometry.n_samples) - (geometry.n_samples - 1) / 2) * geometry.tsamp_s
    return np.stack([np.ones_like(times_s), times_s, (times_s**2 - np.mean(times_s**2)) / 2], axis=1)


def _known(hits: pa.Table, name: str, default: float) -> np.ndarray:
    """Return a column, with `default` where an old run or a user's detector gives no value."""
    values = hits[name].to_numpy().astype(float)
    return np.where(np.isfinite(values), values, default)


def _lit_times_s(scan: Scan, lit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle of each lit span, from the middle of the scan, and half of its length."""
    geometry = scan.geometry
    return (lit.sum(axis=1) - geometry.n_samples) / 2 * geometry.tsamp_s, (
        (lit[:, 1] - lit[:, 0] - 1) / 2 * geometry.tsamp_s
    )


def _arcs(scan: Scan, hits: pa.Table, lit: np.ndarray) -> np.ndarray:
    """Convert each hit's chord of its lit part, and its curvature, to an arc over the whole scan."""
    times_s = arc_basis(scan)[:, 1]
    chord_hz, drift = hits["frequency_mhz"].to_numpy() * 1e6, hits["drift_hz_s"].to_numpy()
    curvature, (middle_s, half_s) = _known(hits, "curvature_hz_s2", 0), _lit_times_s(scan, lit)
    bow_hz = curvature / 2 * (np.mean(times_s**2) + middle_s**2 - half_s**2)
    return np.column_stack([chord_hz - drift * times_s[0] + bow_hz, drift - curvature * middle_s, curvature])


def _variances(scan: Scan, hits: pa.Table, lit: np.ndarray, width_hz: np.ndarray) -> np.ndarray:
    """Estimate the variances of each arc's frequency and drift."""
    stated, (middle_s, half_s) = _known(hits, "drift_error_hz_s", -1), _lit_times_s(scan, lit)
    span_s = np.maximum(2 * half_s, scan.geometry.tsamp_s)
    floors = np.where(stated[:, None] < 0, UNSTATED_ERRORS, LEAST_ERRORS)
    floors_hz = floors * np.maximum(abs(scan.geometry.foff_hz), width_hz / 3)[:, None]
    drift_error = np.maximum(stated, 0)
    of_drift = drift_error**2 + (floors_hz[:, 1] / span_s) ** 2
    of_frequency = (drift_error * span_s) ** 2 / 12 + floors_hz[:, 0] ** 2 + of_drift * middle_s**2
    return np.column_stack([of_frequency, of_drift])
