"""The default detector. Without its CNN, it is the `dedoppler` detector."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from radioray.detection import findings, layout
from radioray.detection.dc_spikes import is_dc_spike
from radioray.detection.normalize import Normalized, normalize
from radioray.detection.records import join
from radioray.detection.rounds import Kernels, find_tracks
from radioray.detection.safeguard import unmistakable
from radioray.detection.stamp_cnn_host import HostNetwork
from radioray.detection.stamps import cut_stamps
from radioray.detection.threshold import FALSE_HITS_PER_PIXEL
from radioray.detection.tracks import TRACK, Limits
from radioray.formats.model_folder import StoredModel
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.tiling import Tile, Tiling

# The bandpass is reported at about this many places in a file, to find its coarse channels by.
BANDPASS_POINTS = 4096
# Of the widest fit: a line wider than this is the bandpass, such as the crest of a ripple.
WIDEST_STEADY, WIDEST_MOVING = 0.6, 0.95


class Cascade:
    def __init__(self, settings: SearchSettings, model: StoredModel | None, device: str = "cpu") -> None:
        self.settings, self.model, self.device = settings, model, device
        self.rate = FALSE_HITS_PER_PIXEL
        self.min_score = model.config["min_score"] if model else 0.0

    def tiling(self, geometry: Geometry) -> Tiling | None:
        return layout.detector_tiling(geometry, self.settings.max_drift)

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        field = normalize(pixels, layout.bandpass_reach(geometry))
        searched = int(np.count_nonzero(field.usable[tile.owned.within(tile.read)]))
        tracks, stamps, features = self.candidates(field, geometry)
        owned = _owned(tracks, tile, geometry)
        rows = _in_file(tracks[owned], tile)
        rows["score"] = 1 - 0.5 * np.exp(-tracks["excess"][owned])
        if self.model and len(rows):
            self._classify(rows, stamps[owned], features[owned])
            if (rows["score"] < 0.5).any():
                sure = unmistakable(tracks[owned], stamps[owned], len(pixels))
                rows["score"] = np.maximum(rows["score"], 0.5 * sure)
        rows = rows[rows["score"] >= self.min_score]
        return findings.to_table(join([rows, _levels(field, tile, geometry)])), searched

    def finish(self, table: pa.Table, geometry: Geometry) -> pa.Table:
        rows = findings.from_table(table)
        tracks, levels = findings.join_tracks(rows[rows["n_samples"] > 0]), rows[rows["n_samples"] == 0]
        return findings.to_signals(tracks[~is_dc_spike(tracks, levels, geometry)], geometry)

    def candidates(self, field: Normalized, geometry: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tracks that pass the threshold, with their stamps and features. `field` loses them."""
        limits = Limits(
            max_shift=layout.max_shift(geometry, self.settings.max_drift, len(field.values)),
            max_fwhm=layout.max_fwhm(geometry),
            min_snr=float(self.settings.min_snr or math.nan),
            rate=self.rate,
            skew=field.skew,
            correlation=field.correlation,
        )
        brightest = np.zeros(field.values.shape[1], np.float32)
        rounds = [
            (tracks, *cut_stamps(field.values, field.usable, tracks, brightest))
            for tracks in find_tracks(field.values, field.usable, limits, self.kernels)
        ] or [(none := np.empty(0, TRACK), *cut_stamps(field.values, field.usable, none, brightest))]
        tracks, stamps, features = map(join, zip(*rounds, strict=True))
        # The fit is free to leave the limits, so that what lies beyond them is taken out whole.
        in_range = np.abs(tracks["shift"]) <= 1.01 * limits.max_shift + 3 * tracks["shift_error"] + 0.1
        widest = np.where(np.abs(tracks["shift"]) < tracks["fwhm"], WIDEST_STEADY, WIDEST_MOVING)
        sought = in_range & (tracks["fwhm"] < widest * limits.max_fwhm)
        return tracks[sought], stamps[sought], features[sought]

    @cached_property
    def kernels(self) -> Kernels:
        if self.device == "cpu":
            return Kernels()
        from radioray.detection.device import torch_kernels

        return torch_kernels(self.device)

    @cached_property
    def _network(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        assert self.model
        if self.device == "cpu":
            return HostNetwork(self.model.tensors)
        from radioray.detection.stamp_cnn import classify, load_network

        network = load_network(self.model.config["width"], self.model.tensors, self.device)
        return partial(classify, network, device=self.device)

    def _classify(self, rows: np.ndarray, stamps: np.ndarray, features: np.ndarray) -> None:
        _, continuous, intermittent = self._network(stamps, features).T
        rows["score"] = continuous + intermittent
        rows["intermittent"] = intermittent / np.maximum(rows["score"], 1e-9)


def _owned(tracks: np.ndarray, tile: Tile, geometry: Geometry) -> np.ndarray:
    """The tracks centred in the tile or just outside it: a neighbour may have placed them just inside."""
    centre = tracks["centre"] + tile.read.channel_start
    slack = 2 + np.hypot(tracks["fwhm"], tracks["smear"])
    low = tile.owned.channel_start or -math.inf
    high = tile.owned.channel_stop if tile.owned.channel_stop < geometry.n_channels else math.inf
    return (centre > low - slack) & (centre < high + slack)


def _in_file(tracks: np.ndarray, tile: Tile) -> np.ndarray:
    n_samples = tile.read.shape[0]
    rows = np.zeros(len(tracks), findings.FINDING)
    rows["centre"] = tracks["centre"] + tile.read.channel_start
    rows["middle"], rows["n_samples"] = tile.read.time_start + (n_samples - 1) / 2, n_samples
    rows["slope"] = tracks["shift"] / max(n_samples - 1, 1)
    rows["slope_error"] = tracks["shift_error"] / max(n_samples - 1, 1)
    rows["tile_channel"] = tile.owned.channel_start
    for name in ("fwhm", "smear", "snr"):
        rows[name] = tracks[name]
    return rows


def _levels(field: Normalized, tile: Tile, geometry: Geometry) -> np.ndarray:
    step = min(max(geometry.n_channels // BANDPASS_POINTS, 8), 4096)
    first = tile.owned.channel_start + -tile.owned.channel_start % step
    channels = np.arange(first, tile.owned.channel_stop if tile.owned.time_start == 0 else first, step)
    rows = np.zeros(len(channels), findings.FINDING)
    rows["centre"], rows["snr"] = channels, field.log_level(channels - tile.read.channel_start)
    return rows[np.isfinite(rows["snr"])]
