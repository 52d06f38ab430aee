"""turboSETI's `.dat`: nine comment lines, then twelve tab-separated columns."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.formats.registry import format_named
from radioray.runs.pixels import geometry_of

RULE = "# " + "-" * 26
COLUMNS = (
    *("Top_Hit_#", "Drift_Rate", "SNR", "Uncorrected_Frequency", "Corrected_Frequency", "Index"),
    *("freq_start", "freq_end", "SEFD", "SEFD_freq", "Coarse_Channel_Number", "Full_number_of_hits"),
)
LINE = "%06d\t%10.6f\t%10.6f\t%14.6f\t%14.6f\t%d\t%14.6f\t%14.6f\t0.0\t      0.000000\t%d\t1\t\n"
# turboSETI's own guess where the header does not say.
USUAL_COARSE_CHANNELS = 1 << 20


def write_dat(row: Mapping[str, Any], hits: pa.Table, max_drift: float, path: Path) -> None:
    """Write the hits of the observation in `row`. `freq_start` and `freq_end` are the ends of each track."""
    geometry = geometry_of(row)
    frequency, drift, snr, channel = (
        hits[name].to_numpy() for name in ("frequency_mhz", "drift_hz_s", "snr", "channel")
    )
    coarse, index = np.divmod(channel, geometry.nfpc or USUAL_COARSE_CHANNELS)
    end = frequency + drift * geometry.duration_s / 1e6
    columns = np.arange(1, len(hits) + 1), drift, snr, frequency, frequency, index, frequency, end, coarse
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(_comments(row, max_drift))
        file.writelines(LINE % cells for cells in zip(*(column.tolist() for column in columns), strict=True))


def _comments(row: Mapping[str, Any], max_drift: float) -> str:
    ra_deg, dec_deg = format_named(row["format"]).position_deg(json.loads(row["header"])) or (0.0, 0.0)
    ra, dec = _sexagesimal(ra_deg / 15, "h"), _sexagesimal(dec_deg, "d")
    lines = [
        f"{RULE} o {RULE[2:]}",
        f"# File ID: {_one_line(row['observation'].rpartition('/')[2])} ",
        f"{RULE} o {RULE[2:]}",
        f"# Source:{_one_line(row['source_name'])}",
        f"# MJD: {row['start_mjd']:18.12f}\tRA: {ra}\tDEC: {dec}",
        f"# DELTAT: {row['tsamp_s']:10.6f}\tDELTAF(Hz): {row['foff_hz']:10.6f}"
        f"\tmax_drift_rate: {max_drift:10.6f}\tobs_length: {row['n_samples'] * row['tsamp_s']:10.6f}",
        RULE,
        "# " + "".join(f"{name} \t" for name in COLUMNS),
        RULE,
    ]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    """Make text fit one field. turboSETI finds each by its line, and takes what follows the last colon."""
    return " ".join(text.replace(":", "_").split())


def _sexagesimal(value: float, unit: str) -> str:
    minutes, seconds = divmod(round(abs(value) * 3600, 3), 60)
    return f"{'-' * (value < 0)}{minutes // 60:.0f}{unit}{minutes % 60:02.0f}m{seconds:06.3f}s"
