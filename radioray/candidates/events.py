"""The `events` table: a row for each signal, with its verdict and the evidence of each scan."""

import numpy as np
import pyarrow as pa

from radioray.candidates.bands import Band, judge_tracks
from radioray.candidates.verdicts import together

EVENTS = pa.schema(
    {
        "rank": pa.int64(),
        "verdict": pa.string(),
        "source_name": pa.string(),
        "frequency_mhz": pa.float64(),
        "drift_hz_s": pa.float64(),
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
        "other_sources": pa.int64(),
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


def judge_band(band: Band) -> pa.Table:
    """Return a band's `EVENTS`, not yet ranked."""
    judged = judge_tracks(band)
    rows, judgements, is_on = list(judged), list(judged.values()), band.is_on
    snrs, expected = np.array([j.snrs for j in judgements]), np.array([j.expected_snrs for j in judgements])
    off_snr, off_expected = np.array(
        [together(j.snrs[~is_on], j.expected_snrs[~is_on]) for j in judgements]
    ).T
    is_settled, geometry = band.is_settled[rows], band.cadence.first_on.geometry
    columns = {
        "rank": np.zeros(len(rows), int),
        "verdict": [j.verdict for j in judgements],
        "source_name": [geometry.source_name] * len(rows),
        "path": [band.models.names[model] for model in band.model[rows]],
        "width_hz": band.width_hz[rows],
        "on_snr": _evenly_together(snrs[:, is_on]),
        "off_snr": np.where(np.isnan(off_snr), _evenly_together(snrs[:, ~is_on]), off_snr),
        "off_expected_snr": pa.array(off_expected, mask=is_settled),
        "off_chance": [j.off_chance for j in judgements],
        "in_sidelobe": [j.in_sidelobe for j in judgements],
        "n_on": np.isfinite(snrs[:, is_on]).sum(axis=1),
        "n_off": np.isfinite(snrs[:, ~is_on]).sum(axis=1),
        "other_sources": pa.nulls(len(rows), pa.int64()),
        "cadence": np.full(len(rows), band.number),
        "start_mjd": np.full(len(rows), geometry.start_mjd),
        "scan_is_on": [is_on.tolist()] * len(rows),
        "scan_has_hit": np.isfinite(band.hit_snrs[rows]).tolist(),
        "scan_snr": snrs.tolist(),
        "scan_expected_snr": np.ma.masked_invalid(expected).tolist(),
    }
    return pa.table(
        columns | _path_columns(band, rows, np.array([j.arcs for j in judgements])), schema=EVENTS
    )


def _path_columns(band: Band, rows: list[int], fitted: np.ndarray) -> dict[str, object]:
    """Describe the paths as `hits` does: in each scan, by its hit if it has one, else by the `fitted` arc."""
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
        "curvature_hz_s2": curvature,
        "is_steady": shift_hz.max(axis=1) < first.channel_hz,
        "scan_frequency_mhz": start_mhz.tolist(),
        "scan_drift_hz_s": drift.tolist(),
        "scan_curvature_hz_s2": arcs[..., 2].tolist(),
    }


def _evenly_together(snrs: np.ndarray) -> np.ndarray:
    """Return the S/N of the measured scans of each row, summed with equal weights."""
    with np.errstate(invalid="ignore"):
        return np.nansum(snrs, axis=1) / np.sqrt(np.isfinite(snrs).sum(axis=1))
