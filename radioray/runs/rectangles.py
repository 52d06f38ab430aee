"""Masks as tables of rectangles, which stay small however large the file is."""

import numpy as np
import pyarrow as pa

from radioray.compiled.kernel import kernel
from radioray.geometry import Geometry
from radioray.tables import RECTANGLES
from radioray.tiling import Window

_EDGES = ("time_start", "time_stop", "channel_start", "channel_stop")
# A hit's own flags end this many channels beyond its width, or where its sinc² sidelobes fall to the level.
_OWN_CHANNELS, _OWN_SIDELOBE_SIGMA = 2.0, 0.15


def mask_to_rectangles(
    mask: np.ndarray, window: Window | None = None, scores: np.ndarray | None = None, pool: int = 1
) -> pa.Table:
    """List the `RECTANGLES` that cover exactly the true cells of `mask[time, cell]`.

    `window` is the part of the file that the mask describes, by default one that starts at its first pixel.
    A cell is `pool` channels wide, the last perhaps fewer. A rectangle's score is the mean of its cells'.
    """
    window = window or Window(0, mask.shape[0], 0, mask.shape[1] * pool)
    cell_scores = np.ascontiguousarray(mask if scores is None else scores, np.float32)
    edges, means = _stack_runs(np.ascontiguousarray(mask, np.bool_), cell_scores)
    times = edges[:2] + window.time_start
    channels = np.minimum(edges[2:] * pool + window.channel_start, window.channel_stop)
    return pa.Table.from_arrays([*times, *channels, means], schema=RECTANGLES)


def rectangles_to_mask(rectangles: pa.Table, window: Window) -> np.ndarray:
    """Return bool[time, channel] for the pixels of `window`; rectangles may reach outside it."""
    mask = np.zeros(window.shape, np.bool_)
    _paint(mask, _edges_within(rectangles, window), np.ones(len(rectangles), np.bool_))
    return mask


def rectangles_to_scores(rectangles: pa.Table, window: Window) -> np.ndarray:
    """Return float32[time, channel] for `window`: each rectangle's score, and 0 where there is none."""
    scores = np.zeros(window.shape, np.float32)
    lowest = np.finfo(np.float32).tiny  # so that a rectangle with no score stays a flag
    _paint(scores, _edges_within(rectangles, window), np.fmax(rectangles["score"].to_numpy(), lowest))
    return scores


def stacked_rectangles(scores: np.ndarray, window: Window) -> tuple[pa.Table, np.ndarray]:
    """List the rectangles where `scores[product, time, channel]` is above 0, and the product of each."""
    apart = np.pad(scores, ((0, 0), (0, 1), (0, 0)))  # an empty row ends each product's rectangles
    rows = apart.reshape(-1, scores.shape[2]).astype(np.float32, copy=False)
    edges, means = _stack_runs(rows > 0, rows)
    products = edges[0] // apart.shape[1]
    times, channels = (
        edges[:2] - products * apart.shape[1] + window.time_start,
        edges[2:] + window.channel_start,
    )
    return pa.Table.from_arrays([*times, *channels, means], schema=RECTANGLES), products


def within_channels(rectangles: pa.Table, stretches: list[range]) -> pa.Table:
    """Return the parts of rectangles that lie in some stretches of channels. Other columns are kept."""
    pieces = [rectangles.slice(0, 0)]
    for stretch in stretches:
        edges = {name: rectangles[name].to_numpy().clip(stretch.start, stretch.stop) for name in _EDGES[2:]}
        columns = [edges.get(name, rectangles[name]) for name in rectangles.column_names]
        is_left = edges["channel_start"] < edges["channel_stop"]
        pieces.append(pa.table(columns, schema=rectangles.schema).filter(is_left))
    return pa.concat_tables(pieces)


def flagged_pixels(rectangles: pa.Table) -> int:
    """Count the pixels in rectangles that don't overlap."""
    time_start, time_stop, channel_start, channel_stop = _edges(rectangles)
    return int(np.sum((time_stop - time_start) * (channel_stop - channel_start)))


def rfi_fraction(signals: pa.Table, rectangles: pa.Table, geometry: Geometry) -> np.ndarray:
    """Return the share of each signal's samples in which it lies in interference other than itself.

    In wide channels a tone is flagged like any station. So flags count only if they also reach, on one
    side at least, two tracks that run beside the signal and beyond its own width and sidelobes.
    """
    if signals.num_rows == 0 or rectangles.num_rows == 0:
        return np.zeros(signals.num_rows)
    sample_snr = np.fmax(signals["snr"].to_numpy(), 0) / geometry.n_samples**0.5
    sidelobes = np.sqrt(sample_snr / _OWN_SIDELOBE_SIGMA) / np.pi
    reach = _OWN_CHANNELS + np.fmax(np.abs(signals["width_hz"].to_numpy() / geometry.foff_hz) / 2, sidelobes)
    beyond = reach + _OWN_CHANNELS
    starts = geometry.channel_at(signals["frequency_mhz"].to_numpy())
    starts = (starts + np.array([0 * reach, -reach, -beyond, reach, beyond])).ravel()
    slopes = np.tile(signals["drift_hz_s"].to_numpy() / geometry.unit_drift_hz_s, 5)
    order, flagged = np.argsort(starts), np.empty(len(starts))
    flagged[order] = _samples_inside(starts[order], slopes[order], _edges(rectangles))
    centre, *sides = flagged.reshape(5, -1) / geometry.n_samples
    return np.minimum(centre, np.maximum(np.minimum(*sides[:2]), np.minimum(*sides[2:])))


def _edges_within(rectangles: pa.Table, window: Window) -> np.ndarray:
    origin = np.repeat([window.time_start, window.channel_start], 2)[:, None]
    return np.clip(_edges(rectangles) - origin, 0, np.repeat(window.shape, 2)[:, None])


def _edges(rectangles: pa.Table) -> np.ndarray:
    return np.array([rectangles[name].to_numpy() for name in _EDGES], np.int64)


@kernel
def _stack_runs(mask: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List each row's runs of true cells, joined to the rectangle above where that has the same ends."""
    n_rows, n_cells = mask.shape
    edges = np.empty((4, _count_runs(mask)), np.int64)
    totals = np.zeros(edges.shape[1])
    latest = np.full(n_cells, -1)  # the last rectangle to begin at each cell
    count = 0
    for row in range(n_rows):
        stop = 0
        while stop < n_cells:
            start, total = stop, 0.0
            while stop < n_cells and mask[row, stop]:
                total += scores[row, stop]
                stop += 1
            if stop > start:
                index = latest[start]
                if index < 0 or edges[1, index] != row or edges[3, index] != stop:
                    index = latest[start] = count
                    edges[0, index], edges[2, index], edges[3, index] = row, start, stop
                    count += 1
                edges[1, index] = row + 1
                totals[index] += total
            stop += 1
    means = np.empty(count, np.float32)
    for index in range(count):
        area = (edges[1, index] - edges[0, index]) * (edges[3, index] - edges[2, index])
        means[index] = totals[index] / area
    return edges[:, :count], means


@kernel
def _count_runs(mask: np.ndarray) -> int:
    count = 0
    for row in mask:
        count += len(row) > 0 and row[0]
        for cell in range(len(row) - 1):
            count += row[cell + 1] > row[cell]
    return count


@kernel
def _paint(image: np.ndarray, edges: np.ndarray, values: np.ndarray) -> None:
    for index in range(edges.shape[1]):
        image[edges[0, index] : edges[1, index], edges[2, index] : edges[3, index]] = values[index]


@kernel
def _samples_inside(starts: np.ndarray, slopes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count the samples of each track `start + slope × sample` in rectangles. `starts` is sorted."""
    counts = np.zeros(len(starts))
    steepest = np.abs(slopes).max()
    for index in range(edges.shape[1]):
        first, stop = float(edges[0, index]), float(edges[1, index])
        low, high = edges[2, index] - 0.5, edges[3, index] - 0.5
        reach = steepest * (stop - 1)
        for track in range(np.searchsorted(starts, low - reach), np.searchsorted(starts, high + reach)):
            start, slope = starts[track], slopes[track]
            if slope > 0:
                enters, leaves = np.ceil((low - start) / slope), np.ceil((high - start) / slope)
            elif slope < 0:
                enters, leaves = np.floor((high - start) / slope) + 1, np.floor((low - start) / slope) + 1
            else:
                enters, leaves = first, stop if low <= start < high else first
            counts[track] += max(min(leaves, stop) - max(enters, first), 0.0)
    return counts
