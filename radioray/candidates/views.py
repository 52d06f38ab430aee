"""The pixels around a track in units of their noise, ready to be drawn."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import normalize
from radioray.errors import InputError
from radioray.formats.reader import Observation
from radioray.geometry import Geometry
from radioray.runs.tracks import Track, TrackedSignal, channels_of
from radioray.tiling import Window

# A track's guides are drawn this many of the line's widths from it, and at least this share of the picture.
GUIDE_WIDTHS, LEAST_GUIDE_SHARE = 3, 1 / 40
# About a gigabyte while it is drawn.
MOST_PIXELS = 1 << 26
TOO_LARGE = "the track spans too many pixels to draw"
# Neighbouring views are read together up to this size, since each read of a compressed file has a fixed cost.
READ_AHEAD_PIXELS = 1 << 22


@dataclass(frozen=True, eq=False)
class View:
    """A scan's pixels in units of its noise, NaN where there are none, in order of rising frequency.

    `low_hz` is the centre of the first channel.
    """

    values: np.ndarray
    low_hz: float
    geometry: Geometry
    track_hz: np.ndarray

    @property
    def channel_hz(self) -> float:
        return abs(self.geometry.foff_hz)

    @property
    def edges_hz(self) -> tuple[float, float]:
        left_hz = self.low_hz - self.channel_hz / 2
        return left_hz, left_hz + self.values.shape[1] * self.channel_hz

    def around(self, middle_hz: float, reach_hz: float) -> "View":
        """Return the part within reach of a frequency."""
        middle, reach = round((middle_hz - self.low_hz) / self.channel_hz), round(reach_hz / self.channel_hz)
        start = max(middle - reach, 0)
        values = self.values[:, start : middle + reach + 1]
        return replace(self, values=values, low_hz=self.low_hz + start * self.channel_hz)

    def profile(self, reach_hz: float) -> tuple[np.ndarray, np.ndarray]:
        """Return offsets from the track, and the S/N of one channel followed along it at each."""
        offsets = np.arange(-(reach := round(reach_hz / self.channel_hz)), reach + 1)
        lit = np.flatnonzero(np.isfinite(self.track_hz))
        channels = (
            np.rint((self.track_hz[lit] - self.low_hz) / self.channel_hz).astype(int)[:, None] + offsets
        )
        along = self.values[lit[:, None], channels.clip(0, self.values.shape[1] - 1)]
        return offsets * self.channel_hz, pooled(along, 1, axis=0)[0]


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for all samples of a scan between two frequencies, around a track."""

    geometry: Geometry
    track: Track
    span_hz: tuple[float, float]

    @cached_property
    def channels(self) -> range:
        return channels_of(self.geometry, *self.span_hz)

    @cached_property
    def to_read(self) -> range:
        """Return the channels that are in the band, with enough beside them to find the bandpass."""
        reach = bandpass_reach(self.geometry)
        return range(
            max(self.channels.start - reach, 0), min(self.channels.stop + reach, self.geometry.n_channels)
        )

    @property
    def is_too_large(self) -> bool:
        return self.geometry.n_samples * max(len(self.channels), len(self.to_read)) > MOST_PIXELS


def read_views(observation: Observation, requests: Sequence[Request]) -> Iterator[tuple[Request, View]]:
    """Read and normalize views of one scan. They come in the order of its channels, each with its request."""
    n_samples = observation.geometry().n_samples
    waiting = deque(sorted(requests, key=lambda request: request.to_read.start))
    while waiting:
        group = [waiting.popleft()]
        if group[0].is_too_large:
            raise InputError(f"{observation.url}: {TOO_LARGE}")
        start = group[0].to_read.start
        while waiting and (waiting[0].to_read.stop - start) * n_samples <= READ_AHEAD_PIXELS:
            group.append(waiting.popleft())
        stop = max(request.to_read.stop for request in group)
        pixels = observation.read(Window(0, n_samples, start, stop)) if start < stop else np.empty((0, 0))
        for request in group:
            yield (
                request,
                _view(request, pixels[:, request.to_read.start - start :][:, : len(request.to_read)]),
            )


def _view(request: Request, pixels: np.ndarray) -> View:
    """Normalize the pixels of a request's `to_read`, and keep its `channels`."""
    geometry, channels, start = request.geometry, request.channels, request.to_read.start
    values = np.full((geometry.n_samples, len(channels)), np.nan, np.float32)
    low, high = max(channels.start, 0), min(channels.stop, geometry.n_channels)
    if low < high:
        field = normalize(pixels, bandpass_reach(geometry))
        inside, place = np.s_[:, low - start : high - start], low - channels.start
        np.copyto(values[:, place : place + high - low], field.values[inside], where=field.usable[inside])
    rising = geometry.foff_hz > 0
    first_hz = geometry.frequency_mhz(channels[0 if rising else -1]) * 1e6
    return View(values if rising else values[:, ::-1], first_hz, geometry, request.track.hz(geometry))


def guide_hz(signal: TrackedSignal, span_hz: float) -> float:
    """Return how far from the track its guides are drawn, so that they hide nothing of it."""
    return max(GUIDE_WIDTHS * signal.line_hz + signal.smear_hz, LEAST_GUIDE_SHARE * span_hz)


def pooled(values: np.ndarray, most: int, axis: int) -> np.ndarray:
    """Sum neighbours until an axis has at most so many cells. The noise stays 1, so faint lines show."""
    if values.shape[axis] <= most:
        return values
    starts, is_known = cell_starts(values.shape[axis], most), np.isfinite(values)
    counts = np.add.reduceat(is_known, starts, axis, dtype=np.float32)
    sums = np.add.reduceat(np.where(is_known, values, 0), starts, axis)
    return sums / np.sqrt(np.where(counts, counts, np.nan))


def cell_starts(length: int, most: int) -> np.ndarray:
    """Return where each of at most so many even cells begins."""
    return np.arange(n_cells := min(length, most)) * length // n_cells


def scan_caption(is_on: bool, snr: float, expected_snr: float) -> str:
    """Say what a scan shows, and for an OFF scan how deep it looked."""
    if not np.isfinite(snr):
        return "not measured"
    depth = f"\n{expected_snr:.1f} if as in ON" if np.isfinite(expected_snr) and not is_on else ""
    return f"S/N {snr:.1f}{depth}"
