"""The hits that a band full of transmitters would give, with the transmitter of each: no pixels are made."""

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.synthesis.draws import log_uniform

KINDS = ("lone", "comb", "sidebands", "harmonics", "mirrored", "cluster")
# The share of interference that does not drift, and of a comb's lines that are too faint to be hits.
STEADY_SHARE, MISSING_SHARE = 0.4, 0.2


def transmitter_hits(geometry: Geometry, n_each: int, seed: int) -> pa.Table:
    """Draw `n_each` transmitters of each kind. The columns are those of `hits`, `transmitter` and `role`.

    A lone signal always drifts, as one from the sky does.
    """
    rng, rows = np.random.default_rng(seed), []
    low_hz, high_hz = sorted(geometry.frequency_mhz(np.array([0, geometry.n_channels - 1])) * 1e6)
    for number, kind in enumerate(KINDS * n_each):
        hz, drift, curvature = _lines(kind, geometry, rng.uniform(low_hz, high_hz), rng)
        inside = (low_hz < hz) & (hz < high_hz)
        lines = np.column_stack(np.broadcast_arrays(hz, drift, curvature))[inside]
        rows += [_hit(line, geometry, rng) | {"transmitter": number, "role": kind} for line in lines]
    return pa.Table.from_pylist(rows)


def _lines(kind: str, geometry: Geometry, hz: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Draw a transmitter's frequencies in the first sample, and their drifts and curvature."""
    drift = rng.choice([-1, 1]) * log_uniform(rng, 0.03, 2) * (kind == "lone" or rng.random() > STEADY_SHARE)
    frequencies, scale, curvature = np.array([hz]), np.ones(1), 0.0
    match kind:
        case "comb":
            teeth = np.flatnonzero(rng.random(round(log_uniform(rng, 8, 300))) > MISSING_SHARE)
            frequencies = hz + log_uniform(rng, 100, 20_000) * teeth
        case "sidebands":
            orders = rng.integers(1, 3)
            frequencies = hz + log_uniform(rng, 30, 10_000) * np.arange(-orders, orders + 1)
        case "harmonics":
            order = rng.integers(3, 20)
            scale = np.arange(1, 2 * order) / order
            frequencies = hz * scale
        case "mirrored":
            frequencies = np.array([hz, 2e6 * geometry.frequency_mhz(geometry.n_channels / 2) - hz])
            scale = np.array([1, -1])
        case "cluster":
            frequencies, curvature = hz + rng.uniform(0, 3000, rng.integers(3, 8)), rng.normal(0, 2e-3)
    return frequencies, drift * scale, np.array(curvature)


def _hit(line: np.ndarray, geometry: Geometry, rng: np.random.Generator) -> dict:
    """Measure a line, with the errors that a detector has at a random S/N."""
    hz, drift, curvature = line
    snr, channel_hz = log_uniform(rng, 8, 300), abs(geometry.foff_hz)
    error_hz = np.hypot(channel_hz, drift * geometry.tsamp_s) / snr
    drift_error = np.sqrt(12) * error_hz / geometry.duration_s
    slip = rng.normal(0, drift_error) * (drift != 0)
    return {
        "frequency_mhz": (hz + rng.normal(0, error_hz) - slip * geometry.duration_s / 2) / 1e6,
        "drift_hz_s": drift + slip,
        "drift_error_hz_s": drift_error,
        "curvature_hz_s2": curvature * rng.normal(1, 0.1),
        "width_hz": channel_hz * rng.uniform(0.85, 1.3),
        "snr": snr,
        "time_start": 0,
        "time_stop": geometry.n_samples,
    }
