"""The default detector. Without its CNN, it is the `dedoppler` detector."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from radioray.compiled.kernel import kernel
from radioray.detection import findings, layout
from radioray.detection.classify.host_network import HostNetwork
from radioray.detection.classify.safeguard import unmistakable
from radioray.detection.classify.stamps import cut_stamps
from radioray.detection.dc_spikes import is_dc_spike
from radioray.detection.findings import FINDING
from radioray.detection.noise.normalize import Normalized, log_level, normalize
from radioray.detection.search.records import join
from radioray.detection.search.rounds import Kernels, find_tracks
from radioray.detection.search.threshold import FALSE_HITS_PER_PIXEL
from radioray.detection.search.tracks import TRACK, Limits
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling

# The bandpass is reported at about this many places in a file, to find its coarse channels by.
BANDPASS_POINTS = 4096
# Of the widest fit: a line wider than this is the bandpass, such as the crest of a ripple.
WIDEST_STEADY, WIDEST_MOVING = 0.6, 0.95


class Cascade:
    def __init__(self, settings: SearchSettings, model: StoredModel | None, device: str = "cpu") -> None:
        self.settings, self.model, self.device = settings, model, device
        # Once it has freed a block this large, glibc keeps a tile's memory for the next one. Otherwise it may
        # hand it back each time, and page faults then take a third of the search.
        np.empty(2**25 - 2**16, np.uint8)
        self.rate = FALSE_HITS_PER_PIXEL
        self.min_score = model.config["min_score"] if model else 0.0

    def tiling(self, geometry: Geometry) -> Tiling | None:
        return layout.detector_tiling(geometry, self.settings.max_drift)

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        field = normalize(pixels, layout.bandpass_reach(geometry))
        searched = int(np.count_nonzero(field.usable[tile.owned.within(tile.read)]))
        tracks, stamps, features = self.candidates(field, geometry)
        owned = _owned(tracks, tile, geometry)
        tracks, stamps, features = tracks[owned], stamps[owned], features[owned]
        rows = _in_file(
            tracks, tile.read.time_start, len(pixels), tile.read.channel_start, tile.owned.channel_start
        )
        if self.model and len(rows):
            self._classify(rows, stamps, features)
            if (rows["score"] < 0.5).any():
                sure = unmistakable(tracks, stamps, len(pixels))
                rows["score"] = np.maximum(rows["score"], 0.5 * sure)
        rows = rows[rows["score"] >= self.min_score]
        return findings.to_table(join([rows, _levels(field, tile, geometry)])), searched

    def finish(self, table: pa.Table, geometry: Geometry) -> pa.Table:
        rows = findings.from_table(table)
        is_track = rows["n_samples"] > 0
        tracks, levels = findings.join_tracks(rows.compress(is_track)), rows.compress(~is_track)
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
        sought = _sought(tracks, limits)
        return tracks[sought], stamps[sought], features[sought]

    @cached_property
    def kernels(self) -> Kernels:
        if self.device == "cpu":
            return Kernels()
        from radioray.detection.search.device import torch_kernels

        return torch_kernels(self.device)

    @cached_property
    def _network(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        assert self.model
        if self.device == "cpu":
            return HostNetwork(self.model.tensors)
        from radioray.detection.classify.network import classify, load_network

        network = load_network(self.model.config["width"], self.model.tensors, self.device)
        return partial(classify, network, device=self.device)

    def _classify(self, rows: np.ndarray, stamps: np.ndarray, features: np.ndarray) -> None:
        _, continuous, intermittent = self._network(stamps, features).T
        rows["score"] = continuous + intermittent
        rows["intermittent"] = intermittent / np.maximum(rows["score"], 1e-9)


def _owned(tracks: np.ndarray, tile: Tile, geometry: Geometry) -> np.ndarray:
    """The tracks centred in the tile or just outside it: a neighbour may have placed them just inside."""
    low = tile.owned.channel_start or -math.inf
    high = tile.owned.channel_stop if tile.owned.channel_stop < geometry.n_channels else math.inf
    return _near(tracks, float(low - tile.read.channel_start), float(high - tile.read.channel_start))


@kernel
def _near(tracks: np.ndarray, low: float, high: float) -> np.ndarray:
    slack = 2 + np.hypot(tracks["fwhm"], tracks["smear"])
    return np.flatnonzero((tracks["centre"] > low - slack) & (tracks["centre"] < high + slack))


@kernel
def _sought(tracks: np.ndarray, limits: Limits) -> np.ndarray:
    """The fit is free to leave the limits, so that what lies beyond them is taken out whole."""
    sought = np.empty(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        widest = WIDEST_STEADY if abs(track.shift) < track.fwhm else WIDEST_MOVING
        in_range = abs(track.shift) <= 1.01 * limits.max_shift + 3 * track.shift_error + 0.1
        sought[i] = in_range and track.fwhm < widest * limits.max_fwhm
    return np.flatnonzero(sought)


@kernel
def _in_file(
    tracks: np.ndarray, first_sample: int, n_samples: int, first_channel: int, tile: int
) -> np.ndarray:
    rows, steps = np.zeros(len(tracks), FINDING), max(n_samples - 1, 1)
    for i, track in enumerate(tracks):
        row = rows[i]
        row.centre, row.middle = track.centre + first_channel, first_sample + (n_samples - 1) / 2
        row.slope, row.slope_error = track.shift / steps, track.shift_error / steps
        row.fwhm, row.smear, row.snr = track.fwhm, track.smear, track.snr
        row.n_samples, row.tile_channel, row.score = n_samples, tile, 1 - 0.5 * math.exp(-track.excess)
    return rows


def _levels(field: Normalized, tile: Tile, geometry: Geometry) -> np.ndarray:
    step = min(max(geometry.n_channels // BANDPASS_POINTS, 8), 4096)
    first = tile.owned.channel_start + -tile.owned.channel_start % step
    channels = np.arange(first, tile.owned.channel_stop if tile.owned.time_start == 0 else first, step)
    places = channels - tile.read.channel_start
    levels = log_level(field.level[places], field.sigma[places])
    known = np.isfinite(levels)
    rows = np.zeros(np.count_nonzero(known), FINDING)
    rows["centre"], rows["snr"] = channels[known], levels[known]
    return rows
