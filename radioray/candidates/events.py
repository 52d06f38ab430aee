"""The `events` table: a row for each signal, with its verdict and the evidence of each scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.candidates.bands import Band, OpenScan, judge_tracks
from radioray.candidates.barycentre import doppler_factors
from radioray.candidates.grouping import Scan
from radioray.candidates.verdicts import Judgement, together
from radioray.runs.pixels import open_swept
from radioray.spectrogram import SECONDS_IN_DAY

EVENTS = pa.schema(
    {
        "rank": pa.int64(),
        "verdict": pa.string(),
        "source_name": pa.string(),
        "beam": pa.int64(),
        "frequency_mhz": pa.float64(),
        "drift_hz_s": pa.float64(),
        "barycentric_frequency_mhz": pa.float64(),
        "barycentric_drift_hz_s": pa.float64(),
        "curvature_hz_s2": pa.float64(),
        "path": pa.string(),
        "width_hz": pa.float64(),
        "on_snr": pa.float64(),
        "off_snr": pa.float64(),
        "off_expected_snr": pa.float64(),
        "off_chance": pa.float64(),
        "in_sidelobe": pa.bool_(),
        "n_on": pa.int64(),
        "n_off": pa.int64(),
        "family_hits": pa.int64(),
        "other_sources": pa.int64(),
        "look_alikes": pa.list_(pa.string()),
        "is_steady": pa.bool_(),
        "cadence": pa.int64(),
        "start_mjd": pa.float64(),
        "scan_is_on": pa.list_(pa.bool_()),
        "scan_has_hit": pa.list_(pa.bool_()),
        "scan_snr": pa.list_(pa.float64()),
        "scan_expected_snr": pa.list_(pa.float64()),
        "scan_frequency_mhz": pa.list_(pa.float64()),
        "scan_drift_hz_s": pa.list_(pa.float64()),
        "scan_curvature_hz_s2": pa.list_(pa.float64()),
    }
)


def with_all_columns(events: pa.Table) -> pa.Table:
    """Add, as nulls, the columns that a table written by an earlier version lacks."""
    return pa.concat_tables([EVENTS.empty_table(), events], promote_options="default")


def judge_band(band: Band, open_scan: OpenScan = open_swept) -> pa.Table:
    """Return a band's `EVENTS`, not yet ranked."""
    if not (judged := judge_tracks(band, open_scan)):
        return EVENTS.empty_table()
    rows, judgements, first_on = list(judged), list(judged.values()), band.scans[band.is_on.argmax()].scan
    shared = {
        "rank": 0,
        "source_name": first_on.geometry.source_name,
        "beam": first_on.beam.number,
        "family_hits": None,
        "other_sources": None,
        "look_alikes": None,
        "cadence": band.number,
        "start_mjd": first_on.geometry.start_mjd,
    }
    columns = {name: [value] * len(rows) for name, value in shared.items()}
    return pa.table(
        columns | _evidence_columns(band, rows, judgements) | _path_columns(band, rows, judgements),
        schema=EVENTS,
    )


def _evidence_columns(band: Band, rows: list[int], judgements: list[Judgement]) -> dict[str, Any]:
    """Give the verdicts, and what each scan showed and could have shown."""
    snrs, expected = np.array([j.snrs for j in judgements]), np.array([j.expected_snrs for j in judgements])
    is_on, is_measured = np.array([j.is_on for j in judgements]), np.isfinite(snrs)
    offs = np.array([together(j.snrs[~j.is_on], j.expected_snrs[~j.is_on]) for j in judgements])
    return {
        "verdict": [j.verdict for j in judgements],
        "on_snr": _evenly_together(snrs[:, band.is_on]),
        "off_snr": np.where(
            np.isnan(offs[:, 0]), _evenly_together(np.where(is_on, np.nan, snrs)), offs[:, 0]
        ),
        "off_expected_snr": pa.array(offs[:, 1], mask=band.is_settled[rows]),
        "off_chance": [j.off_chance for j in judgements],
        "in_sidelobe": [j.in_sidelobe for j in judgements],
        "n_on": (is_measured & band.is_on).sum(axis=1),
        "n_off": (is_measured & ~is_on).sum(axis=1),
        "scan_is_on": is_on.tolist(),
        "scan_has_hit": np.isfinite(band.hit_snrs[rows]).tolist(),
        "scan_snr": snrs.tolist(),
        "scan_expected_snr": np.ma.masked_invalid(expected).tolist(),
    }


def _path_columns(band: Band, rows: list[int], judgements: list[Judgement]) -> dict[str, Any]:
    """Describe the paths as `hits` does: in each scan, by its hit if it has one, else by the fitted arc."""
    fitted = np.array([judgement.arcs for judgement in judgements])
    arcs = np.where(np.isfinite(band.hit_arcs[rows]), band.hit_arcs[rows], fitted)
    start_mhz = np.sum(arcs * [scan.basis[0] for scan in band.scans], axis=2) / 1e6
    drift, ons = arcs[..., 1], np.flatnonzero(band.is_on)
    first, last = band.scans[ons[0]], band.scans[ons[-1]]
    curvature = arcs[:, ons[0], 2]
    if last.middle_s > first.middle_s:
        curvature = (fitted[:, ons[-1], 1] - fitted[:, ons[0], 1]) / (last.middle_s - first.middle_s)
    shift_hz = np.abs(drift) * first.duration_s + np.abs(arcs[..., 2]) * first.duration_s**2 / 8
    return {
        "frequency_mhz": start_mhz[:, ons[0]],
        "drift_hz_s": drift[:, ons[0]],
        **_barycentric_columns(first.scan, start_mhz[:, ons[0]], drift[:, ons[0]]),
        "curvature_hz_s2": curvature,
        "path": [band.shapes.names[row] for row in rows],
        "width_hz": band.width_hz[rows],
        "is_steady": shift_hz.max(axis=1) < first.channel_hz,
        "scan_frequency_mhz": start_mhz.tolist(),
        "scan_drift_hz_s": drift.tolist(),
        "scan_curvature_hz_s2": arcs[..., 2].tolist(),
    }


def _barycentric_columns(scan: Scan, start_mhz: np.ndarray, drift_hz_s: np.ndarray) -> dict[str, Any]:
    """Refer frequencies and drifts in a scan to the barycentre. They are null where its site is unknown."""
    columns: Sequence[Any] = [[None] * len(start_mhz)] * 2
    # A header with no position gives zeros.
    if scan.site_deg and scan.beam.position_deg and any(scan.beam.position_deg):
        geometry = scan.geometry
        span_s = max(geometry.n_samples - 1, 1) * geometry.tsamp_s
        mjd = geometry.start_mjd + (geometry.tsamp_s / 2 + np.array([0, span_s])) / SECONDS_IN_DAY
        first, last = doppler_factors(scan.site_deg, scan.beam.position_deg, mjd)
        columns = start_mhz * first, drift_hz_s * last + start_mhz * 1e6 * (last - first) / span_s
    return dict(zip(("barycentric_frequency_mhz", "barycentric_drift_hz_s"), columns, strict=True))


def _evenly_together(snrs: np.ndarray) -> np.ndarray:
    """Return the S/N of the measured scans of each row, summed with equal weights."""
    with np.errstate(invalid="ignore"):
        return np.nansum(snrs, axis=1) / np.sqrt(np.isfinite(snrs).sum(axis=1))
