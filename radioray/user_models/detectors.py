"""A user's detector behind the `Detector` protocol, with its results checked and completed."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.tables import SIGNALS
from radioray.tiling import Tile, Tiling, Window
from radioray.user_models.calls import WrongResult, blaming
from radioray.user_models.seams import Columns, joined, slack_channels, track_channels
from radioray.user_models.tiles import MOST_SAMPLES, frame_of, own_tiling, part_samples

REQUIRED = ("frequency_mhz", "drift_hz_s", "snr")
# A function's tiles own this many channels or more, and their margin is the furthest drift and this much.
TILE_CHANNELS, SPARE_CHANNELS = 2**16, 256
MOST_TILE_PIXELS = 2**25


class FunctionDetector:
    """Runs a function from a `Spectrogram` to a table of signals, and joins what several tiles saw."""

    def __init__(self, model: Any, settings: SearchSettings) -> None:
        self.model, self._settings = model, settings
        self.wants_gpu = bool(getattr(model, "wants_gpu", False))

    def tiling(self, geometry: Geometry) -> Tiling | None:
        return own_tiling(self.model, geometry) or _tiling_for(geometry, self._settings.max_drift)

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        with blaming(self.model):
            rows = _completed(self.model(frame_of(pixels, tile, geometry)), geometry, tile.read)
        n_rows = len(rows["snr"])
        origin = {"tile_sample": tile.owned.time_start, "tile_channel": tile.owned.channel_start}
        found = pa.table(rows | {name: np.full(n_rows, value) for name, value in origin.items()})
        found = found.cast(pa.schema([*SIGNALS, *((name, pa.int64()) for name in origin)]))
        searched = np.count_nonzero(np.isfinite(pixels[tile.owned.within(tile.read)]))
        return found.filter(_is_owned(rows, tile, geometry)), int(searched)

    def finish(self, findings: pa.Table, geometry: Geometry) -> pa.Table:
        rows = joined({name: findings[name].to_numpy() for name in findings.column_names}, geometry)
        return self._signals(rows, geometry)

    def _signals(self, rows: Columns, geometry: Geometry) -> pa.Table:
        channels = np.rint(geometry.channel_at(rows["frequency_mhz"])).clip(0, geometry.n_channels - 1)
        columns = {name: rows[name] for name in SIGNALS.names} | {"channel": channels.astype(np.int64)}
        return pa.table(columns, schema=SIGNALS).filter(rows["snr"] >= (self._settings.min_snr or -math.inf))


class CheckedDetector(FunctionDetector):
    """Runs an object that has the protocol's methods. Its `finish` may leave out what a function may."""

    def tiling(self, geometry: Geometry) -> Tiling | None:
        return own_tiling(self.model, geometry)

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        with blaming(self.model.search):
            result = self.model.search(pixels.copy(), tile, geometry)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise WrongResult("it must return a pair: a table, and the number of pixels searched")
            return pa.table(result[0]), int(result[1])

    def finish(self, findings: pa.Table, geometry: Geometry) -> pa.Table:
        with blaming(self.model.finish):
            result = self.model.finish(findings, geometry)
            return self._signals(_completed(result, geometry, Window.whole(geometry)), geometry)


def _tiling_for(geometry: Geometry, max_drift: float) -> Tiling:
    """Choose tiles whose margin holds any track, as long in time as their memory allows."""
    most_samples = MOST_SAMPLES
    while True:
        samples = part_samples(geometry, most_samples)
        shift = min(max_drift / abs(geometry.unit_drift_hz_s) * samples, geometry.n_channels)
        margin = math.ceil(shift) + SPARE_CHANNELS
        channels = max(TILE_CHANNELS, 2 ** math.ceil(math.log2(4 * margin)))
        if samples == 1 or samples * min(channels + 2 * margin, geometry.n_channels) <= MOST_TILE_PIXELS:
            return Tiling(samples, channels, 0, margin)
        most_samples //= 2


def _completed(result: Any, geometry: Geometry, seen: Window) -> Columns:
    """Check what a model found in the window `seen`, and give it every column, in the file's terms."""
    given = _given_columns(result)
    drift, n_samples, channel_hz = given["drift_hz_s"], seen.shape[0], abs(geometry.foff_hz)
    defaults = {
        "width_hz": channel_hz,
        "score": 1.0,
        "kind": np.where(drift == 0, "steady", "drifting"),
        "drift_error_hz_s": channel_hz / (n_samples * geometry.tsamp_s),
        "time_start": 0,
        "time_stop": n_samples,
        "curvature_hz_s2": 0.0,
    }
    known = {"start_mjd": float(geometry.start_mjd), "source_name": geometry.source_name}
    values: dict[str, Any] = dict.fromkeys(SIGNALS.names, 0) | defaults | given | known
    rows = {name: np.broadcast_to(value, len(drift)) for name, value in values.items()}
    rows["frequency_mhz"] = rows["frequency_mhz"] - drift * seen.time_start * geometry.tsamp_s / 1e6
    rows |= {name: rows[name] + seen.time_start for name in ("time_start", "time_stop")}
    _check_inside(rows, given["frequency_mhz"], geometry, seen)
    return rows


def _given_columns(result: Any) -> Columns:
    """Take the columns of `SIGNALS` that a result has, in their types."""
    wanted = f"it must return a table with the columns {', '.join(REQUIRED)}"
    try:
        table = pa.table(result)
    except (TypeError, ValueError) as error:
        raise WrongResult(
            f"{wanted}, but pyarrow.table refuses its {type(result).__name__}: {error}"
        ) from None
    table = table if len(table) else SIGNALS.empty_table()
    if missing := [name for name in REQUIRED if name not in table.column_names]:
        raise WrongResult(f"{wanted}, but it has no {missing[0]}")
    present = [field for field in SIGNALS if field.name in table.column_names]
    columns = {field.name: table[field.name].cast(field.type).to_numpy() for field in present}
    if broken := [name for name in REQUIRED if not np.isfinite(columns[name]).all()]:
        raise WrongResult(f"its {broken[0]} holds a value that is missing or not finite")
    return columns


def _check_inside(rows: Columns, given_mhz: np.ndarray, geometry: Geometry, seen: Window) -> None:
    """Refuse a track far from the pixels, as wrong units give: no tile would own it, and it would be lost."""
    ends = np.array([track_channels(rows, sample, geometry) for sample in (seen.time_start, seen.time_stop)])
    reach = slack_channels(rows, geometry) + seen.shape[1]
    outside = (ends.max(axis=0) < seen.channel_start - reach) | (ends.min(axis=0) > seen.channel_stop + reach)
    if outside.any():
        low, high = sorted(geometry.frequency_mhz(edge) for edge in (seen.channel_start, seen.channel_stop))
        raise WrongResult(
            f"its frequency_mhz {given_mhz[outside][0]:g} is outside the frame, {low:.6f} to {high:.6f} MHz"
        )


def _is_owned(rows: Columns, tile: Tile, geometry: Geometry) -> np.ndarray:
    """Tell the tracks centred in the tile or just outside it, where a neighbour may place them inside."""
    owned = tile.owned
    middle = track_channels(rows, (owned.time_start + owned.time_stop - 1) / 2, geometry)
    low = owned.channel_start or -math.inf
    high = owned.channel_stop if owned.channel_stop < geometry.n_channels else math.inf
    slack = slack_channels(rows, geometry)
    return (middle > low - slack) & (middle < high + slack)
