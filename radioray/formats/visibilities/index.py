"""Sorts a table's rows into products, and the products into batches, from its small columns alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from radioray.formats import limits
from radioray.formats.visibilities.axes import FrequencyAxis, scan_starts
from radioray.geometry import Geometry

SECONDS_IN_DAY = 86400
# A batch grows from the first size towards the second, 256 MiB, until it uses most of the chunks it decodes.
BATCH_PIXELS = (1 << 22, 1 << 25)
MOST_DECODED_OVER_USED = 1.25
# The flagger shares evidence within a batch, so a batch has this many baselines wherever they fit.
FEWEST_BASELINES = 16


@dataclass(frozen=True, eq=False)
class Plane:
    """One polarization's part of a row. `label` follows the antennas in its products' names."""

    label: str
    polarization: int
    channels: np.ndarray
    axis: FrequencyAxis


@dataclass(frozen=True, eq=False)
class Setup:
    """The shape and the meaning of some of the rows. `chunk_rows` of them are stored together."""

    n_channels: int
    n_polarizations: int
    planes: Sequence[Plane]
    chunk_rows: int = 1

    @property
    def row_pixels(self) -> int:
        """Count the pixels of one row."""
        return self.n_channels * self.n_polarizations


@dataclass(frozen=True)
class Columns:
    """A value for each row. `antennas` is [end, row], and `times_mjd` are the middles of the integrations."""

    antennas: np.ndarray
    times_mjd: np.ndarray
    integrations_s: np.ndarray
    setups: np.ndarray
    sources: np.ndarray
    scans: np.ndarray


class Baseline(NamedTuple):
    """The rows of one pair of antennas in one setup, in the order of its samples."""

    rows: np.ndarray
    setup: Setup


class RowIndex:
    """Where each product lies. `places` gives a product's baseline, by its number, and its plane."""

    def __init__(
        self, columns: Columns, setups: Mapping[int, Setup], source_names: Mapping[int, str]
    ) -> None:
        self._columns, self._source_names = columns, source_names
        self.baselines = [
            Baseline(rows, setups[columns.setups[rows[0]]]) for rows in _rows_of_baselines(columns)
        ]
        self.products: dict[str, Geometry] = {}
        self.places: dict[str, tuple[int, Plane]] = {}
        self.batches: list[list[str]] = []
        self.batch_of: list[range] = []
        self._geometries: dict[tuple[Setup, bytes], list[Geometry]] = {}
        for batch in _batches(self.baselines):
            self.batches.append([name for number in batch for name in self._add_products(number)])
            self.batch_of += [batch] * len(batch)
        del self._geometries, self._columns  # The columns take five times the memory of the index.

    def _add_products(self, number: int) -> Iterator[str]:
        """Enter a baseline's products and yield their names. Those with the same times share geometries."""
        (rows, setup), columns = self.baselines[number], self._columns
        timing = columns.times_mjd, columns.integrations_s, columns.sources, columns.scans
        key = setup, b"".join(column[rows].tobytes() for column in timing)
        if key not in self._geometries:
            self._geometries[key] = self._describe(setup, *(column[rows] for column in timing))
        first, second = columns.antennas[:, rows[0]].tolist()
        for plane, geometry in zip(setup.planes, self._geometries[key], strict=True):
            name = f"{first}-{second}:{plane.label}"
            if name in self.products:
                raise ValueError(f"lists the polarization {plane.label} twice")
            self.products[name], self.places[name] = geometry, (number, plane)
            yield name

    def _describe(
        self, setup: Setup, times_mjd: np.ndarray, integrations_s: np.ndarray, *labels: np.ndarray
    ) -> list[Geometry]:
        """Return each plane's geometry, named after the source that has the most samples."""
        tsamp_s = float(integrations_s[0])
        limits.require("the integration time in s", integrations_s.min(), limits.TSAMP_S)
        sources, counts = np.unique(labels[0], return_counts=True)
        times: dict[str, Any] = {
            "n_samples": len(times_mjd),
            "tsamp_s": tsamp_s,
            "start_mjd": float(times_mjd[0]) - tsamp_s / 2 / SECONDS_IN_DAY,
            "source_name": self._source_names.get(int(sources[counts.argmax()]), ""),
            "scan_starts": scan_starts(times_mjd * SECONDS_IN_DAY, integrations_s, np.stack(labels)),
        }
        return [limits.checked(Geometry(**times | vars(plane.axis))) for plane in setup.planes]


def _rows_of_baselines(columns: Columns) -> list[np.ndarray]:
    """List each baseline's rows, as the file first has them, but with those of one shape together."""
    keys = np.vstack([columns.antennas, columns.setups])
    order = np.lexsort((columns.times_mjd, *keys))
    baselines = np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)
    shapes = defaultdict(list)
    for rows in sorted(baselines, key=lambda rows: (columns.setups[rows[0]], rows[0])):
        shapes[columns.setups[rows[0]], len(rows)].append(_source_by_source(rows, columns))
    return [rows for alike in shapes.values() for rows in alike]


def _source_by_source(rows: np.ndarray, columns: Columns) -> np.ndarray:
    """Put sources that were observed at the same time one after another, as pictures of their own."""
    times_mjd = columns.times_mjd[rows]
    if (times_mjd[1:] == times_mjd[:-1]).any():
        return rows[np.argsort(columns.sources[rows], kind="stable")]
    return rows


def _batches(baselines: list[Baseline]) -> Iterator[range]:
    """Split the baselines of each setup evenly into batches."""
    first = 0
    for setup, count in Counter(baseline.setup for baseline in baselines).items():
        stop = first + count
        n_batches = math.ceil(count / _batch_size([each.rows for each in baselines[first:stop]], setup))
        edges = [first + count * index // n_batches for index in range(n_batches + 1)]
        yield from map(range, edges[:-1], edges[1:])
        first = stop


def _batch_size(rows: list[np.ndarray], setup: Setup) -> int:
    """Choose how many baselines are decoded together."""
    baseline_pixels = max(map(len, rows)) * setup.row_pixels
    size, most = (max(pixels // baseline_pixels, 1) for pixels in BATCH_PIXELS)
    size = min(max(size, FEWEST_BASELINES), most)
    while size < min(most, len(rows)):
        used = np.concatenate(rows[:size])
        if len(np.unique(used // setup.chunk_rows)) * setup.chunk_rows <= MOST_DECODED_OVER_USED * len(used):
            break
        size = min(2 * size, most)
    return size
