"""Hold what each tile found, and turn an observation's tracks into its signals."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.tables import SIGNALS

# A line is broad once it is wider than narrow-band searches usually go, and is also well resolved.
BROAD_HZ, BROAD_CHANNELS = 36.0, 6.0
# A signal is intermittent if its first light and its last are less than this share of the observation apart.
MOSTLY_LIT = 0.9
KINDS = np.array(["drifting", "steady", "intermittent", "broad"], object)
_TYPES = [(field.name, field.type) for field in SIGNALS]

# A track, in the file's channels and samples.
FINDING = np.dtype(
    [
        (name, "f8")
        for name in (
            # It is lit from sample `first` up to `stop`. The chord between those ends has this `centre` and
            # `slope`, and `curve` is the second derivative: see `channels_at`.
            *("first", "stop", "centre", "slope", "curve", "slope_error"),
            # Where it really is in its first lit sample and its last, and its r.m.s. distance from the curve.
            *("head", "tail", "wander"),
            *("fwhm", "smear", "snr", "flicker"),
            # The CNN's probabilities that it is a signal and is intermittent; 1 if it may be an artefact.
            *("score", "intermittent", "suspect"),
            # The first channel and sample of its tile.
            *("tile_channel", "tile_sample"),
        )
    ]
)
# A straight path under the threshold, through a whole tile that starts at `tile_sample`.
PEAK = np.dtype(
    [("centre", "f8"), ("tile_sample", "f8"), *((name, "f4") for name in ("slope", "width", "snr", "fitted"))]
)
# The logarithm of the bandpass in a channel.
BANDPASS = np.dtype([("channel", "f8"), ("level", "f8")])
_DTYPES = {"tracks": FINDING, "peaks": PEAK, "bandpass": BANDPASS}


class Findings(NamedTuple):
    """The three tables that a search gives. In Arrow, each tile is a row that holds their bytes."""

    tracks: np.ndarray
    peaks: np.ndarray
    bandpass: np.ndarray

    def to_table(self) -> pa.Table:
        columns = [pa.array([rows.tobytes()], pa.large_binary()) for rows in self]
        return pa.Table.from_arrays(columns, list(_DTYPES))

    @classmethod
    def from_table(cls, table: pa.Table) -> "Findings":
        return cls(
            *(
                np.frombuffer(bytearray().join(table[name].to_pylist()), dtype)
                for name, dtype in _DTYPES.items()
            )
        )


def middle_sample(tracks: np.ndarray) -> np.ndarray:
    """Return the middle of the samples in which each track is lit."""
    return (tracks["first"] + tracks["stop"] - 1) / 2


def channels_at(tracks: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return where each track's curve is in these samples, as [track, sample]."""
    tracks = tracks[:, None]
    sag = (samples - tracks["first"]) * (samples - tracks["stop"] + 1)
    return tracks["centre"] + tracks["slope"] * (samples - middle_sample(tracks)) + tracks["curve"] / 2 * sag


def hit_channels(signals: pa.Table, geometry: Geometry) -> np.ndarray:
    """Return where each row of `SIGNALS` puts its track, as channels [signal, sample]."""
    names = "frequency_mhz", "drift_hz_s", "curvature_hz_s2", "time_start", "time_stop"
    frequency_mhz, drift, curvature, first, stop = (signals[name].to_numpy()[:, None] for name in names)
    samples = np.arange(geometry.n_samples)
    shift_hz = drift * samples + curvature / 2 * (samples - first) * (samples - stop + 1) * geometry.tsamp_s
    return geometry.channel_at(frequency_mhz) + shift_hz / geometry.unit_drift_hz_s


def is_broad(fwhm: Any, channel_hz: float) -> Any:
    """Tell whether lines of this FWHM, in channels, are of the kind `broad`."""
    return fwhm > max(BROAD_HZ / channel_hz, BROAD_CHANNELS)


def to_signals(tracks: np.ndarray, geometry: Geometry, remarks: dict[str, str]) -> pa.Table:
    """Return `SIGNALS` in the order of the file's channels. Signs and units are converted here."""
    start = tracks["centre"] - tracks["slope"] * middle_sample(tracks)
    order = np.argsort(start, kind="stable")
    tracks, start = tracks.take(order), start[order]
    is_brief = tracks["stop"] - tracks["first"] < MOSTLY_LIT * geometry.n_samples
    is_still = (tracks["slope"] == 0) & (tracks["curve"] == 0) & (tracks["wander"] < 1)
    kind = np.where(is_brief | (tracks["intermittent"] > 0.5), 2, is_still)
    kind[is_broad(tracks["fwhm"], abs(geometry.foff_hz))] = 3
    columns = {
        "frequency_mhz": geometry.frequency_mhz(start),
        "drift_hz_s": tracks["slope"] * geometry.unit_drift_hz_s + 0.0,
        "width_hz": tracks["fwhm"] * abs(geometry.foff_hz),
        "snr": tracks["snr"],
        "score": tracks["score"],
        "kind": KINDS[kind],
        "channel": np.minimum(np.maximum(np.rint(start), 0), geometry.n_channels - 1).astype(np.int64),
        "drift_error_hz_s": tracks["slope_error"] * abs(geometry.unit_drift_hz_s),
        "start_mjd": np.full(len(tracks), float(geometry.start_mjd)),
        "source_name": [geometry.source_name] * len(tracks),
        "time_start": tracks["first"].astype(np.int64),
        "time_stop": tracks["stop"].astype(np.int64),
        "curvature_hz_s2": tracks["curve"] * (geometry.unit_drift_hz_s / geometry.tsamp_s) + 0.0,
    }
    arrays = [pa.array(columns[name], kind) for name, kind in _TYPES]
    return pa.Table.from_arrays(arrays, schema=SIGNALS.with_metadata(remarks) if remarks else SIGNALS)
