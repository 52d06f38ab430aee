"""Figures of a hit or of an event: its pixels, its fitted track and the spectrum summed along it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.candidates.plots import BLUE, ORANGE, Plot
from radioray.candidates.views import Request, View, guide_hz, pooled, read_views, scan_caption
from radioray.formats.reader import open_observation
from radioray.geometry import Geometry
from radioray.runs.pixels import one_row
from radioray.runs.run import Run
from radioray.runs.tracks import Track, TrackedSignal, scan_values

# Pixels are summed to fit a picture of this size.
MOST_ROWS, MOST_COLUMNS = 64, 320


def plot_hit(hit: Mapping[str, Any] | pa.Table) -> Plot:
    """Draw a row of `hits`: a dict, a pandas row, or a table of one row."""
    row = one_row(hit)
    lit = _number(row.get("time_start"), 0), _number(row.get("time_stop"), np.inf)
    track = Track(row["frequency_mhz"], row["drift_hz_s"], _number(row.get("curvature_hz_s2"), 0), lit)
    figure, urls = Plot(5.4, 2.6), [row["observation"]]
    _draw(figure, TrackedSignal(urls, _geometries(urls), [track], row["width_hz"]))
    figure.axes[0].set_ylabel("Time (s)")
    return figure


def plot_event(run: Run, event: Mapping[str, Any] | pa.Table) -> Plot:
    """Draw a row of `events`: every scan of its cadence, the first at the top, on one scale of brightness."""
    row, cadences = one_row(event), run.table("cadences")
    cadence = one_row(cadences.filter(pc.equal(cadences["cadence"], row["cadence"])))
    urls, expected = cadence["scan_observation"], scan_values(row, "scan_expected_snr")
    figure = Plot(5.4, 0.6 + 0.95 * len(urls))
    _draw(figure, TrackedSignal.of_event(row, urls, _geometries(urls)))
    scans = zip(cadence["scan_source_name"], row["scan_is_on"], row["scan_snr"], expected, strict=True)
    for image, profile, (name, is_on, *snrs) in zip(figure.axes[::2], figure.axes[1::2], scans, strict=True):
        image.set_yticks([])
        image.set_ylabel(f"{'ON' if is_on else 'OFF'}\n{name[:12]}", fontsize=8, parse_math=False)
        profile.text(
            0.03, 0.93, scan_caption(is_on, *snrs), transform=profile.transAxes, fontsize=7, va="top"
        )
        profile.lines[0].set_color(BLUE if is_on else ORANGE)
    return figure


def _number(value: float | None, default: float) -> float:
    """Return a cell's value, or `default` for a null, which pandas gives as NaN."""
    return default if value is None or np.isnan(value) else value


def _geometries(urls: Sequence[str]) -> list[Geometry]:
    geometries = []
    for url in urls:
        with open_observation(url) as observation:
            geometries.append(observation.geometry())
    return geometries


def _draw(figure: Plot, signal: TrackedSignal) -> None:
    """Draw a row for each scan: its waterfall, and its spectrum along the track."""
    (low_hz, high_hz), origin_mhz = signal.span_hz(signal.margin_hz), signal.tracks[0].frequency_mhz
    views = []
    for url, geometry, track in zip(signal.urls, signal.geometries, signal.tracks, strict=True):
        with open_observation(url) as observation:
            views += [
                view for _, view in read_views(observation, [Request(geometry, track, (low_hz, high_hz))])
            ]
    images = [pooled(pooled(view.values, MOST_ROWS, axis=0), MOST_COLUMNS, axis=1) for view in views]
    grid = figure.subplots(len(views), 2, sharex="col", squeeze=False, width_ratios=(3, 1))
    profiles = [view.profile(signal.margin_hz) for view in views]
    peak = max(np.nanmax(np.append(sigmas[np.abs(hz) <= signal.line_hz], 5)) for hz, sigmas in profiles)
    brightest = max(peak * np.sqrt(views[0].values.size / images[0].size / len(views[0].values)), 4)
    for (left, right), view, image, profile in zip(grid, views, images, profiles, strict=True):
        _draw_waterfall(left, view, image, origin_mhz * 1e6, guide_hz(signal, high_hz - low_hz), brightest)
        right.plot(*profile, color=BLUE, linewidth=0.8)
        right.set(ylim=(-max(3, peak / 10), 1.35 * peak), yticks=[])
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
    grid[-1, 0].set_xlabel(f"Hz from {origin_mhz:.6f} MHz", fontsize=9)
    grid[-1, 1].set_xlabel("Hz from track", fontsize=9)


def _draw_waterfall(
    axes: Any, view: View, image: np.ndarray, origin_hz: float, beside_hz: float, brightest: float
) -> None:
    """Draw the pixels, and the track as a line on either side of it, so that it hides nothing."""
    geometry, edges_hz = view.geometry, np.subtract(view.edges_hz, origin_hz)
    extent = *edges_hz, geometry.duration_s, 0
    axes.imshow(image, extent=extent, aspect="auto", interpolation="nearest", vmin=-1.5, vmax=brightest)
    times_s = (np.arange(geometry.n_samples) + 0.5) * geometry.tsamp_s
    for side_hz in (-beside_hz, beside_hz):
        axes.plot(view.track_hz - origin_hz + side_hz, times_s, "--", color="white", linewidth=0.7, alpha=0.8)
    axes.set(xlim=edges_hz, facecolor="0.8")
