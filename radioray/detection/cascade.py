"""Find narrow-band signals: the default detector. Without its CNN, it is the `dedoppler` detector."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from radioray.compiled.kernel import kernel
from radioray.detection import findings, layout
from radioray.detection.classify.host_network import HostNetwork
from radioray.detection.classify.safeguard import (
    LIKELY_CHAINS,
    count_chance_chains,
    find_skirts,
    is_burst,
    is_suspect,
    overrule,
)
from radioray.detection.classify.stamps import cut_stamps
from radioray.detection.dc_spikes import is_dc_spike
from radioray.detection.findings import BANDPASS, FINDING, PEAK, Findings
from radioray.detection.joining.peaks import PeakRecorder, peak_floor
from radioray.detection.joining.stares import join_fragments, join_parts
from radioray.detection.joining.twins import twin_slack, without_twins
from radioray.detection.noise.normalize import Normalized, log_level, normalize
from radioray.detection.search.blips import LONGEST_BLIP
from radioray.detection.search.records import join
from radioray.detection.search.rounds import Kernels, find_tracks
from radioray.detection.search.threshold import FALSE_HITS_PER_PIXEL, required_sigmas
from radioray.detection.search.tracks import HUMP_FWHM, TRACK, Limits
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling

# The bandpass is reported at about this many places in a file, to find its coarse channels by.
BANDPASS_POINTS = 4096
# Of the widest fit: a line wider than this is the bandpass, such as the crest of a ripple.
WIDEST_STEADY, WIDEST_MOVING = 0.6, 0.95
# The CNN may call a track intermittent only if its power varies by this many standard deviations, and by
# more in long-tailed noise.
INTERMITTENT_SIGMAS = 3.0
# A track that the CNN doubts keeps this share of its score if there is evidence against it too.
SUSPECT_SCORE = 0.5
ONE_SAMPLE_NOTE = "not searched: in a single sample a signal can't be told from a hot pixel"


class Candidates(NamedTuple):
    """A tile's `TRACK` rows, with each one's course, stamp and features."""

    tracks: np.ndarray
    courses: np.ndarray
    stamps: np.ndarray
    features: np.ndarray


class Cascade:
    """Normalizes each tile, proposes and fits tracks in it, and scores them with the CNN if it has one."""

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
        if len(pixels) < 2:
            return Findings(np.empty(0, FINDING), np.empty(0, PEAK), np.empty(0, BANDPASS)).to_table(), 0
        field = normalize(pixels, layout.bandpass_reach(geometry))
        searched = int(np.count_nonzero(field.usable[tile.owned.within(tile.read)]))
        if len(pixels) == geometry.n_samples:
            found, peaks = self.candidates(field, geometry), np.empty(0, PEAK)
        else:
            recorder = PeakRecorder(self.kernels, self._peak_floor(geometry))
            found = self.candidates(field, geometry, recorder.recording())
            peaks = recorder.peaks(field.values, field.usable, self._limits(field, geometry))
            peaks["centre"] += tile.read.channel_start
            peaks["tile_sample"] = tile.read.time_start
            peaks = peaks.compress(_is_between(peaks["centre"], *_owned_channels(tile, geometry)))
        offsets = tile.read.time_start, tile.read.channel_start, tile.owned.channel_start
        rows, owned = _in_file(found.tracks, found.courses, *offsets, *_owned_channels(tile, geometry))
        # The last bit of a sum differs between the process that compiled a kernel and one that loads it.
        for name in ("snr", "slope_error", "flicker", "score", "fwhm", "wander"):
            rows[name] = rows[name].astype(np.float32)
        if self.model and len(rows):
            self._classify(rows, found, field)
        return Findings(rows.compress(owned), peaks, _bandpass(field, tile, geometry)).to_table(), searched

    def finish(self, table: pa.Table, geometry: Geometry) -> pa.Table:
        tracks, peaks, bandpass = Findings.from_table(table)
        tracks = self._join_parts(
            join_fragments(without_twins(tracks), self._part_samples(geometry)), peaks, geometry
        )
        remarks = {"note": ONE_SAMPLE_NOTE} if geometry.n_samples < 2 else {}
        if (spikes := is_dc_spike(tracks, bandpass, geometry)).any():
            remarks["n_dc_spikes"] = str(np.count_nonzero(spikes))
        overrule(tracks)
        is_hit = (tracks["score"] >= self.min_score) & (tracks["snr"] >= (self.settings.min_snr or 0))
        return findings.to_signals(tracks.compress(is_hit & ~spikes), geometry, remarks)

    def candidates(self, field: Normalized, geometry: Geometry, kernels: Kernels | None = None) -> Candidates:
        """Return the tracks that pass the threshold, and take them out of `field`."""
        limits, brightest = self._limits(field, geometry), np.zeros(field.values.shape[1], np.float32)

        def stamped(tracks: np.ndarray, courses: np.ndarray) -> tuple[np.ndarray, ...]:
            return tracks, courses, *cut_stamps(field.values, field.usable, tracks, courses, brightest)

        rounds = [
            stamped(*each)
            for each in find_tracks(field.values, field.usable, limits, kernels or self.kernels)
        ]
        rounds = rounds or [stamped(np.empty(0, TRACK), np.empty((0, 2, len(field.values))))]
        found = Candidates(*map(join, zip(*rounds, strict=True)))
        find_skirts(found.tracks, found.courses)
        count_chance_chains(found.tracks, *field.values.shape)
        sought = _sought(found.tracks, len(field.values), limits)
        return Candidates(*(rows.take(sought, 0) for rows in found))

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

    def _limits(self, field: Normalized, geometry: Geometry) -> Limits:
        return Limits(
            max_shift=layout.max_shift(geometry, self.settings.max_drift, len(field.values)),
            max_fwhm=layout.max_fwhm(geometry),
            min_snr=float(self.settings.min_snr or math.inf),
            rate=self.rate,
            skew=field.skew,
            correlation=field.correlation,
        )

    def _classify(self, rows: np.ndarray, found: Candidates, field: Normalized) -> None:
        _, continuous, intermittent = self._network(found.stamps, found.features).T
        score, varies = (
            continuous + intermittent,
            found.tracks["variation"] > INTERMITTENT_SIGMAS + 2 * field.skew,
        )
        rows["score"], rows["intermittent"] = score, intermittent / np.maximum(score, 1e-9) * varies
        if len(doubted := np.flatnonzero(score < 0.5)):
            rows["suspect"][doubted] = is_suspect(found.tracks.take(doubted), found.stamps[doubted], field)
            rows["score"][doubted] *= np.where(rows["suspect"][doubted], SUSPECT_SCORE, 1.0)
        # A stamp holds only the lit samples, so it can't show these.
        is_artefact = is_burst(found.tracks, len(field.values)) | (
            found.tracks["chance_chains"] > LIKELY_CHAINS
        )
        rows["score"][is_artefact], rows["suspect"][is_artefact] = 0, 1

    def _part_samples(self, geometry: Geometry) -> int:
        tiling = self.tiling(geometry)
        return tiling.samples if tiling else geometry.n_samples

    def _peak_floor(self, geometry: Geometry) -> float:
        shifts = 2 * layout.max_shift(geometry, self.settings.max_drift, geometry.n_samples)
        # The pyramid's coarser levels have fewer paths than their shifts and channels make.
        return peak_floor(geometry.n_channels * min(shifts + 1, 10.0 * geometry.n_samples))

    def _join_parts(self, tracks: np.ndarray, peaks: np.ndarray, geometry: Geometry) -> np.ndarray:
        n_samples, part_samples = geometry.n_samples, self._part_samples(geometry)
        if part_samples >= n_samples:
            return tracks
        shift = layout.max_shift(geometry, self.settings.max_drift, part_samples)
        needed = required_sigmas(part_samples, shift, shift, 1.0, 1.0, self.rate)
        needed = min(needed, self.settings.min_snr or math.inf)
        return join_parts(tracks, peaks, n_samples, part_samples, self._peak_floor(geometry), needed)


def _owned_channels(tile: Tile, geometry: Geometry) -> tuple[float, float]:
    """Return the channels between which a tile owns the tracks. The first and last own those out of band."""
    low = tile.owned.channel_start or -math.inf
    high = tile.owned.channel_stop if tile.owned.channel_stop < geometry.n_channels else math.inf
    return float(low), float(high)


def _is_between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values >= low) & (values < high)


@kernel
def _sought(tracks: np.ndarray, n_samples: int, limits: Limits) -> np.ndarray:
    """Return the indices of the tracks that are within the limits, and are not hot pixels or blips.

    The fit is free to leave the limits, so that what lies beyond them is taken out whole.
    """
    sought = np.empty(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        n_lit = track.stop - track.first
        widest = WIDEST_STEADY if abs(track.shift) < track.fwhm else WIDEST_MOVING
        max_shift = limits.max_shift * (n_lit - 1) / (n_samples - 1)
        # A line that fades gains by moving off as it does, so its drift is less sure.
        slack = 3 * track.shift_error + 0.1 + 2 * track.fwhm * (track.variation > INTERMITTENT_SIGMAS)
        in_range = abs(track.shift) <= 1.01 * max_shift + slack
        is_blip = n_lit < n_samples and n_lit <= (LONGEST_BLIP if track.fwhm > HUMP_FWHM else 1)
        sought[i] = in_range and track.fwhm < widest * limits.max_fwhm and track.excess >= 0 and not is_blip
    return np.flatnonzero(sought)


@kernel
def _in_file(
    tracks: np.ndarray,
    courses: np.ndarray,
    first_sample: int,
    first_channel: int,
    tile: int,
    low: float,
    high: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile's tracks as `FINDING` rows, and mark those that it reports.

    Those are centred between `low` and `high` or just outside: a neighbour may have placed them just inside.
    """
    rows, owned = np.zeros(len(tracks), FINDING), np.empty(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        row, steps = rows[i], max(track.stop - track.first - 1, 1)
        row.first, row.stop = first_sample + track.first, first_sample + track.stop
        row.centre, row.curve = first_channel + track.centre + 2 * track.bend / 3, 8 * track.bend / steps**2
        row.slope, row.slope_error = track.shift / steps, track.shift_error / steps
        row.head, row.tail = (
            first_channel + courses[i, 0, track.first],
            first_channel + courses[i, 0, track.stop - 1],
        )
        row.fwhm, row.smear, row.wander = track.fwhm, track.smear, track.wander
        row.snr, row.flicker, row.score = track.snr, track.flicker, 1 - 0.5 * math.exp(-track.excess)
        row.tile_channel, row.tile_sample = tile, first_sample
        owned[i] = low - twin_slack(row) < row.centre < high + twin_slack(row)
    return rows, owned


def _bandpass(field: Normalized, tile: Tile, geometry: Geometry) -> np.ndarray:
    """Return the tile's `BANDPASS` rows. Only the first tiles in time have any."""
    step = min(max(geometry.n_channels // BANDPASS_POINTS, 8), 4096)
    first = tile.owned.channel_start + -tile.owned.channel_start % step
    channels = np.arange(first, tile.owned.channel_stop if tile.owned.time_start == 0 else first, step)
    places = channels - tile.read.channel_start
    levels = log_level(field.level[places], field.sigma[places])
    known = np.isfinite(levels)
    rows = np.empty(np.count_nonzero(known), BANDPASS)
    rows["channel"], rows["level"] = channels[known], levels[known]
    return rows
