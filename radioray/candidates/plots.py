"""The report's plots. Each function returns a matplotlib figure, which a notebook shows as it is."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from radioray.runs.pixels import geometry_of
from radioray.runs.run import Run

BLUE, ORANGE = "#2166ac", "#e08214"
# More hits than this are drawn as a density.
MOST_POINTS = 5000
FREQUENCY_BINS = 800
# The frequency axis is no narrower than this, even around a lone hit.
LEAST_SPAN_MHZ = 1e-4


class Plot(Figure):
    """A figure that needs no pyplot, to be shown or saved."""

    def __init__(self, width_in: float, height_in: float) -> None:
        super().__init__((width_in, height_in), dpi=100, layout="constrained")

    def png(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", metadata={"Software": None})
        return image.getvalue()

    _repr_png_ = png


def plot_hits(hits: pa.Table) -> Plot:
    """Plot drift and S/N against frequency, each with its histogram."""
    frequency, drift, snr = (hits[name].to_numpy() for name in ("frequency_mhz", "drift_hz_s", "snr"))
    figure = Plot(11, 5.2)
    grid = figure.subplots(2, 2, sharex="col", sharey="row", width_ratios=(6, 1))
    across = _edges(frequency, LEAST_SPAN_MHZ, 400)
    rows = (drift, _edges(drift, 0.2, 81)), (snr, np.exp(_edges(np.log(np.maximum(snr, 1)), 1, 60)))
    for (main, side), (values, edges) in zip(grid, rows, strict=True):
        if len(hits) <= MOST_POINTS:
            main.scatter(
                frequency, values, s=22 if len(hits) < 300 else 5, color=BLUE, alpha=0.6, linewidths=0
            )
        else:
            counts = np.histogram2d(values, frequency, (edges, across))[0]
            main.pcolormesh(across, edges, counts, norm=LogNorm(), cmap="viridis")
        side.stairs(np.histogram(values, edges)[0], edges, orientation="horizontal", fill=True, color=BLUE)
        if len(hits) > 300:
            side.set_xscale("log")
            side.xaxis.set_major_locator(LogLocator(numticks=4))
    grid[0, 0].set(ylabel="Drift (Hz/s)")
    grid[1, 0].set(ylabel="S/N", yscale="log")
    _plain_log_ticks(grid[1, 0].yaxis, "2357" if np.ptp(np.log10(rows[1][1])) < 2 else "")
    grid[1, 1].set(xlabel="Hits")
    _frequency_axis(grid[1, 0])
    return figure


def plot_occupancy(run: Run) -> Plot:
    """Plot the flagged share of the pixels at each frequency, over all of a run's observations."""
    observations = run.observations.drop_columns("header").to_pylist()
    return plot_flagged_share(*flag_occupancy(observations, run.parts("flags")))


def plot_flagged_share(edges_mhz: np.ndarray, share: np.ndarray) -> Plot:
    """Plot what `flag_occupancy` returns."""
    figure = Plot(11, 2.4)
    axes = figure.subplots()
    axes.stairs(np.where(np.isnan(share), 100, 0), edges_mhz, fill=True, color="0.92", label="not observed")
    axes.stairs(100 * np.nan_to_num(share), edges_mhz, fill=True, color=ORANGE)
    axes.set(ylabel="Flagged (%)", xlim=edges_mhz[[0, -1]], ylim=(0, max(105 * np.nanmax(share), 1)))
    if np.isnan(share).any():
        axes.legend(loc="upper right")
    _frequency_axis(axes)
    return figure


def flag_occupancy(
    observations: Iterable[Mapping[str, Any]], flags: Iterable[pa.Table]
) -> tuple[np.ndarray, np.ndarray]:
    """Return bin edges in MHz, and each bin's flagged share; NaN where nothing was observed."""
    rows = {row["observation"]: row for row in observations if row["status"] == "done"}
    ends_mhz = np.array([_bounds_mhz(row, np.array([0, row["n_channels"]])) for row in rows.values()])
    edges_mhz = np.linspace(ends_mhz.min(), ends_mhz.max(), FREQUENCY_BINS + 1)
    observed = _spread(
        ends_mhz[:, 0], ends_mhz[:, 1], np.array([row["n_pixels"] for row in rows.values()]), edges_mhz
    )
    flagged = np.zeros(FREQUENCY_BINS)
    for part in flags:
        if len(part) and (row := rows.get(part["observation"][0].as_py())):
            names = "time_start", "time_stop", "channel_start", "channel_stop"
            first, last, low, high = (part[name].to_numpy() for name in names)
            flagged += _spread(
                _bounds_mhz(row, low), _bounds_mhz(row, high), (last - first) * (high - low), edges_mhz
            )
    is_observed = observed > 1e-9 * observed.max()
    return edges_mhz, np.divide(flagged, observed, np.full(FREQUENCY_BINS, np.nan), where=is_observed).clip(
        0, 1
    )


def _frequency_axis(axes: Any) -> None:
    axes.set_xlabel("Frequency (MHz)")
    axes.ticklabel_format(axis="x", useOffset=False, style="plain")


def _plain_log_ticks(axis: Any, minor_digits: str) -> None:
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:.0e}"[0] in minor_digits else "")


def _edges(values: np.ndarray, least_span: float, n_bins: int) -> np.ndarray:
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    half = 0.52 * max(high - low, least_span)
    return (low + high) / 2 + np.linspace(-half, half, n_bins + 1)


def _bounds_mhz(row: Mapping[str, Any], channels: np.ndarray) -> np.ndarray:
    return geometry_of(row).frequency_mhz(channels - 0.5)


def _spread(one_end: np.ndarray, other_end: np.ndarray, amounts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return what each even bin gets, when every amount lies evenly between its two ends."""
    n_bins = len(edges) - 1
    places = np.sort((np.array([one_end, other_end]) - edges[0]) / (edges[1] - edges[0]), axis=0).clip(
        0, n_bins
    )
    density = amounts / np.maximum(places[1] - places[0], 1e-9)
    steps, (parts, bins) = np.concatenate([density, -density]), np.modf(places.ravel())
    changes = np.bincount(bins.astype(int), steps * (1 - parts), n_bins + 2)
    return np.cumsum(changes + np.bincount(bins.astype(int) + 1, steps * parts, n_bins + 2))[:n_bins]
