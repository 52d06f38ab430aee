"""The pixels of a hit or of an event, with its fitted track and the spectrum summed along it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.candidates.plots import BLUE, ORANGE, Plot
from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import normalize
from radioray.errors import InputError
from radioray.formats.reader import open_observation
from radioray.geometry import Geometry
from radioray.runs.pixels import one_row
from radioray.runs.run import Run
from radioray.tiling import Window

# A picture has at most this many rows and columns. Pixels are summed to fit, which keeps faint lines visible.
MOST_CELLS = (64, 320)
# In units of the line's width: how far the picture reaches beyond the track, and where its guides are drawn.
MARGIN_WIDTHS, GUIDE_WIDTHS = 12, 3
LEAST_MARGIN_CHANNELS = 40
# About a gigabyte while it is drawn.
MOST_PIXELS = 1 << 26


@dataclass(frozen=True)
class Track:
    """A track in one scan, as `hits` gives it: the chord of the samples that are `lit`, and a curvature."""

    frequency_mhz: float
    drift_hz_s: float
    curvature_hz_s2: float
    lit: tuple[float, float] = (0, np.inf)

    def hz(self, geometry: Geometry) -> np.ndarray:
        """Return its frequency in each sample, and NaN where it is not lit."""
        samples, first, last = (
            np.arange(geometry.n_samples),
            self.lit[0],
            min(self.lit[1], geometry.n_samples) - 1,
        )
        bow_hz = self.curvature_hz_s2 / 2 * (samples - first) * (samples - last) * geometry.tsamp_s**2
        hz = self.frequency_mhz * 1e6 + self.drift_hz_s * geometry.tsamp_s * samples + bow_hz
        return np.where((first <= samples) & (samples <= last), hz, np.nan)


@dataclass(frozen=True, eq=False)
class View:
    """A scan's pixels in units of its noise, NaN where there are none, in order of rising frequency."""

    values: np.ndarray
    low_hz: float
    geometry: Geometry
    track_hz: np.ndarray

    @property
    def channel_hz(self) -> float:
        return abs(self.geometry.foff_hz)

    def profile(self, reach_hz: float) -> tuple[np.ndarray, np.ndarray]:
        """Return offsets from the track, and the S/N of one channel followed along it at each."""
        offsets = np.arange(-(reach := round(reach_hz / self.channel_hz)), reach + 1)
        lit = np.isfinite(self.track_hz)
        channels = (
            np.rint((self.track_hz[lit] - self.low_hz) / self.channel_hz).astype(int)[:, None] + offsets
        )
        along = np.take_along_axis(self.values[lit], channels.clip(0, self.values.shape[1] - 1), axis=1)
        counts = np.isfinite(along).sum(axis=0)
        return offsets * self.channel_hz, np.nansum(along, axis=0) / np.sqrt(np.where(counts, counts, np.nan))


def plot_hit(hit: Mapping[str, Any] | pa.Table) -> Plot:
    """Draw a row of `hits`: a dict, a pandas row, or a table of one row."""
    row = one_row(hit)
    lit = _number(row.get("time_start"), 0), _number(row.get("time_stop"), np.inf)
    track = Track(row["frequency_mhz"], row["drift_hz_s"], _number(row.get("curvature_hz_s2"), 0), lit)
    figure = Plot(5.4, 2.6)
    _draw(figure, [row["observation"]], [track], row["width_hz"])
    figure.axes[0].set_ylabel("Time (s)")
    return figure


def plot_event(run: Run, event: Mapping[str, Any] | pa.Table) -> Plot:
    """Draw a row of `events`: every scan of its cadence, the first at the top, on one scale of brightness."""
    row, cadences = one_row(event), run.table("cadences")
    cadence = one_row(cadences.filter(pc.equal(cadences["cadence"], row["cadence"])))
    urls = cadence["scan_observation"]
    curvatures, expected = (
        np.array([None] * len(urls) if row.get(name) is None else row[name], float)
        for name in ("scan_curvature_hz_s2", "scan_expected_snr")
    )
    tracks = list(map(Track, row["scan_frequency_mhz"], row["scan_drift_hz_s"], np.nan_to_num(curvatures)))
    figure = Plot(5.4, 0.6 + 0.95 * len(urls))
    _draw(figure, urls, tracks, row["width_hz"])
    scans = zip(cadence["scan_source_name"], row["scan_is_on"], row["scan_snr"], expected, strict=True)
    for image, profile, (name, is_on, *snrs) in zip(figure.axes[::2], figure.axes[1::2], scans, strict=True):
        image.set_yticks([])
        image.set_ylabel(f"{'ON' if is_on else 'OFF'}\n{name[:12]}", fontsize=8, parse_math=False)
        profile.text(0.03, 0.93, _label(is_on, *snrs), transform=profile.transAxes, fontsize=7, va="top")
        profile.lines[0].set_color(BLUE if is_on else ORANGE)
    return figure


def _number(value: float | None, default: float) -> float:
    """Return a cell's value, or `default` for a null, which pandas gives as NaN."""
    return default if value is None or np.isnan(value) else value


def _label(is_on: bool, snr: float, expected_snr: float) -> str:
    """Say what a scan shows, and for an OFF scan how deep it looked."""
    if not np.isfinite(snr):
        return "not measured"
    depth = f"\n{expected_snr:.1f} if as in ON" if np.isfinite(expected_snr) and not is_on else ""
    return f"S/N {snr:.1f}{depth}"


def _draw(figure: Plot, urls: list[str], tracks: list[Track], width_hz: float) -> None:
    """Draw a row for each scan: its waterfall, and its spectrum along the track."""
    geometries = []
    for url in urls:
        with open_observation(url) as observation:
            geometries.append(observation.geometry())
    tracks_hz = [track.hz(geometry) for track, geometry in zip(tracks, geometries, strict=True)]
    channel_hz, smear_hz = abs(geometries[0].foff_hz), abs(tracks[0].drift_hz_s) * geometries[0].tsamp_s
    origin_mhz = tracks[0].frequency_mhz
    line_hz = max(width_hz, channel_hz)
    margin_hz = max(MARGIN_WIDTHS * line_hz + 2 * smear_hz, LEAST_MARGIN_CHANNELS * channel_hz)
    low_hz, high_hz = min(map(np.nanmin, tracks_hz)) - margin_hz, max(map(np.nanmax, tracks_hz)) + margin_hz
    views = [_view(url, track_hz, low_hz, high_hz) for url, track_hz in zip(urls, tracks_hz, strict=True)]
    images = [_pooled(view.values) for view in views]
    grid = figure.subplots(len(urls), 2, sharex="col", squeeze=False, width_ratios=(3, 1))
    profiles = [view.profile(margin_hz) for view in views]
    peak = max(np.nanmax(np.append(sigmas[np.abs(offsets) <= line_hz], 5)) for offsets, sigmas in profiles)
    brightest = max(peak * np.sqrt(views[0].values.size / images[0].size / len(views[0].values)), 4)
    guide_hz = max(GUIDE_WIDTHS * line_hz + smear_hz, (high_hz - low_hz) / 40)
    for (left, right), view, image, profile in zip(grid, views, images, profiles, strict=True):
        _draw_waterfall(left, view, image, origin_mhz * 1e6, guide_hz, brightest)
        right.plot(*profile, color=BLUE, linewidth=0.8)
        right.set(ylim=(-max(3, peak / 10), 1.35 * peak), yticks=[])
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
    grid[-1, 0].set_xlabel(f"Hz from {origin_mhz:.6f} MHz", fontsize=9)
    grid[-1, 1].set_xlabel("Hz from track", fontsize=9)


def _draw_waterfall(
    axes: Any, view: View, image: np.ndarray, origin_hz: float, guide_hz: float, brightest: float
) -> None:
    """Draw the pixels, and the track as a line on either side of it, so that it hides nothing."""
    geometry, left_hz = view.geometry, view.low_hz - view.channel_hz / 2 - origin_hz
    extent = left_hz, left_hz + view.values.shape[1] * view.channel_hz, geometry.duration_s, 0
    axes.imshow(image, extent=extent, aspect="auto", interpolation="nearest", vmin=-1.5, vmax=brightest)
    times_s = (np.arange(geometry.n_samples) + 0.5) * geometry.tsamp_s
    for side_hz in (-guide_hz, guide_hz):
        axes.plot(view.track_hz - origin_hz + side_hz, times_s, "--", color="white", linewidth=0.7, alpha=0.8)
    axes.set(xlim=extent[:2], facecolor="0.8")


def _view(url: str, track_hz: np.ndarray, low_hz: float, high_hz: float) -> View:
    with open_observation(url) as observation:
        geometry = observation.geometry()
        low, high = sorted(round(geometry.channel_at(hz / 1e6)) for hz in (low_hz, high_hz))
        reach = bandpass_reach(geometry)
        start, stop = max(low - 2 * reach, 0), min(high + 2 * reach, geometry.n_channels)
        if geometry.n_samples * max(stop - start, high - low) > MOST_PIXELS:
            raise InputError(f"{url}: the track spans too many pixels to draw")
        values = np.full((geometry.n_samples, high + 1 - low), np.nan, np.float32)
        if max(low, start) < min(high + 1, stop):
            field = normalize(observation.read(Window(0, geometry.n_samples, start, stop)), reach)
            inside = np.arange(max(low, start), min(high + 1, stop))
            values[:, inside - low] = np.where(field.usable, field.values, np.nan)[:, inside - start]
    rising = geometry.foff_hz > 0
    first_hz = geometry.frequency_mhz(low if rising else high) * 1e6
    return View(values if rising else values[:, ::-1], first_hz, geometry, track_hz)


def _pooled(values: np.ndarray) -> np.ndarray:
    for axis, most in enumerate(MOST_CELLS):
        starts = np.linspace(0, values.shape[axis], min(values.shape[axis], most), endpoint=False).astype(int)
        counts = np.add.reduceat(np.isfinite(values), starts, axis, dtype=np.float32)
        values = np.add.reduceat(np.nan_to_num(values), starts, axis) / np.sqrt(
            np.where(counts, counts, np.nan)
        )
    return values
