"""From the tracks of every tile to an observation's signals."""

from typing import Any

import numpy as np
import pyarrow as pa

from radioray.compiled.kernel import kernel
from radioray.geometry import Geometry
from radioray.tables import SIGNALS

# A line is broad once it is wider than narrow-band searches usually go, and is also well resolved.
BROAD_HZ, BROAD_CHANNELS = 36.0, 6.0
KINDS = np.array(["drifting", "steady", "intermittent", "broad"], object)
_TYPES = [(field.name, field.type) for field in SIGNALS]

# One track of one tile, in the file's channels and samples: it passes channel `centre` at sample `middle`.
# `intermittent` is a probability. A row whose `n_samples` is 0 is no track: it gives the logarithm of
# the bandpass at `centre` in `snr`.
FINDING = np.dtype(
    [
        (name, "f8")
        for name in (
            *("centre", "middle", "n_samples", "slope", "slope_error", "fwhm", "smear"),
            *("snr", "score", "intermittent", "tile_channel"),
        )
    ]
)


def to_table(findings: np.ndarray) -> pa.Table:
    return pa.table(
        {"finding": pa.FixedSizeListArray.from_arrays(findings.view("f8"), FINDING.itemsize // 8)}
    )


def from_table(table: pa.Table) -> np.ndarray:
    return table["finding"].combine_chunks().values.to_numpy().view(FINDING)


def join_tracks(tracks: np.ndarray) -> np.ndarray:
    """One row for a signal that neighbouring tiles both saw, or that runs through several parts in time."""
    if len(tracks) < 2:
        return tracks
    tracks = tracks[np.lexsort((tracks["tile_channel"], tracks["centre"], tracks["middle"]))]
    joined = tracks[:0]
    for part in np.split(tracks, np.flatnonzero(np.diff(tracks["middle"])) + 1):
        part = _without_twins(part)
        joined = _extend(joined, part) if len(joined) else part
    return joined


@kernel
def _tolerance(track: np.void) -> float:
    return 1.5 + 0.5 * np.hypot(track["fwhm"], track["smear"])


@kernel
def _without_twins(tracks: np.ndarray) -> np.ndarray:
    """Of two tiles' views of one track, keep the stronger. `tracks` is sorted by centre."""
    kept = np.ones(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        for j in range(i + 1, np.searchsorted(tracks["centre"], track.centre + _tolerance(track))):
            other = tracks[j]
            parallel = abs(other.slope - track.slope) * track.n_samples < 3 * _tolerance(track)
            if kept[i] and kept[j] and parallel and other.tile_channel != track.tile_channel:
                kept[i if other.snr > track.snr else j] = False
    return tracks[kept]


@kernel
def _extend(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Continue earlier tracks with the later ones that lie on them. `later` is sorted by centre."""
    used = np.zeros(len(later), np.bool_)
    for i in np.argsort(-earlier["snr"]):
        track = earlier[i]
        gap = later[0].middle - track.middle
        expected = track.centre + track.slope * gap
        slack = _tolerance(track) + 4 * track.slope_error * gap
        best, least = -1, np.inf
        for j in range(
            np.searchsorted(later["centre"], expected - slack),
            np.searchsorted(later["centre"], expected + slack),
        ):
            other = later[j]
            turn = abs(other.slope - track.slope) - 4 * np.hypot(other.slope_error, track.slope_error)
            if (
                not used[j]
                and turn * other.n_samples < 2 * _tolerance(track)
                and abs(other.centre - expected) < least
            ):
                best, least = j, abs(other.centre - expected)
        if best >= 0:
            used[best] = True
            _absorb(track, later[best])
    return np.concatenate((earlier, later[~used]))


@kernel
def _absorb(track: np.void, other: np.void) -> None:
    n, m, gap = track["n_samples"], other["n_samples"], other["middle"] - track["middle"]
    if track["slope"] != 0 or other["slope"] != 0:
        track["slope"] = (other["centre"] - track["centre"]) / gap
    track["slope_error"] = np.hypot(track["slope_error"] * n, other["slope_error"] * m) / (3.46 * gap)
    track["snr"] = np.hypot(track["snr"], other["snr"])
    track["score"] = max(track["score"], other["score"])
    track["centre"] += (other["centre"] - track["centre"]) * m / (n + m)
    track["middle"] += gap * m / (n + m)
    track["fwhm"] += (other["fwhm"] - track["fwhm"]) * m / (n + m)
    track["intermittent"] += (other["intermittent"] - track["intermittent"]) * m / (n + m)
    track["n_samples"] = n + m


def is_broad(fwhm: Any, channel_hz: float) -> Any:
    return fwhm > max(BROAD_HZ / channel_hz, BROAD_CHANNELS)


def to_signals(tracks: np.ndarray, geometry: Geometry) -> pa.Table:
    """`SIGNALS` in the order of the file's channels. Signs and units are converted here."""
    start = tracks["centre"] - tracks["slope"] * tracks["middle"]
    order = np.argsort(start, kind="stable")
    tracks, start = tracks[order], start[order]
    width_hz = tracks["fwhm"] * abs(geometry.foff_hz)
    kind = np.where(tracks["intermittent"] > 0.5, 2, tracks["slope"] == 0)
    kind[is_broad(tracks["fwhm"], abs(geometry.foff_hz))] = 3
    columns = {
        "frequency_mhz": geometry.frequency_mhz(start),
        "drift_hz_s": tracks["slope"] * geometry.unit_drift_hz_s + 0.0,
        "width_hz": width_hz,
        "snr": tracks["snr"],
        "score": tracks["score"],
        "kind": KINDS[kind],
        "channel": np.minimum(np.maximum(np.rint(start), 0), geometry.n_channels - 1).astype(np.int64),
        "drift_error_hz_s": tracks["slope_error"] * abs(geometry.unit_drift_hz_s),
        "start_mjd": np.full(len(tracks), float(geometry.start_mjd)),
        "source_name": [geometry.source_name] * len(tracks),
        "time_start": np.zeros(len(tracks), np.int64),
        "time_stop": np.full(len(tracks), geometry.n_samples),
        "curvature_hz_s2": np.zeros(len(tracks)),
    }
    return pa.Table.from_arrays([pa.array(columns[name], kind) for name, kind in _TYPES], schema=SIGNALS)
