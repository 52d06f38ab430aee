"""UVH5 visibilities: each baseline and polarization is one product, [its own samples, channel].

Baselines share chunks, so they are decoded in batches, and the last batch is kept.
"""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from radioray.formats import limits
from radioray.formats.hdf5.array import Hdf5Array
from radioray.formats.hdf5.file import SIGNATURE, Hdf5File
from radioray.formats.interface import Format, InputFile, Reader
from radioray.geometry import Geometry
from radioray.tiling import Window

POLARIZATIONS = dict(
    zip([1, 2, 3, 4, *range(-1, -9, -1)], "pI pQ pU pV rr ll rl lr xx yy xy yx".split(), strict=True)  # noqa: SIM905
)
JD_OF_MJD_ZERO = 2400000.5
# A batch grows from the first size towards the second, 256 MiB, until it uses most of the chunks it decodes.
BATCH_PIXELS = (1 << 22, 1 << 25)
MOST_DECODED_OVER_USED = 1.25
SPAN_PIXELS = 1 << 22


def product_name(antennas: np.ndarray, polarization: int) -> str:
    return f"{antennas[0]}-{antennas[1]}:{POLARIZATIONS.get(polarization, polarization)}"


class Visibilities(Reader):
    def __init__(self, file: Hdf5File) -> None:
        self._file = file
        self._data = Hdf5Array(file, "Data/visdata")
        self._flags = Hdf5Array(file, "Data/flags") if "Data/flags" in file.root else None
        self._check_data()
        n_rows, *_, self._n_channels, self._n_polarizations = self._data.shape
        self.header = _scalars(file.root["Header"])
        self.notes: list[str] = []
        self.chunk_shape = (1, self._n_channels)
        times_jd = self._column("time_array", n_rows)
        antennas = np.stack([self._column(f"ant_{end}_array", n_rows) for end in (1, 2)]).astype(np.int64)
        self._rows = rows_of_baselines(antennas, times_jd)
        codes = self._column("polarization_array", self._n_polarizations).astype(int).tolist()
        names = [[product_name(antennas[:, rows[0]], code) for code in codes] for rows in self._rows]
        self._index = {name: (b, p) for b, row in enumerate(names) for p, name in enumerate(row)}
        geometries = self._geometries(times_jd)
        self.products = {name: geometries[baseline] for name, (baseline, _) in self._index.items()}
        self._batch_baselines = self._choose_batch_size()
        self.batches = [
            [name for row in names[first : first + self._batch_baselines] for name in row]
            for first in range(0, len(names), self._batch_baselines)
        ]
        self._kept: dict[int, tuple[np.ndarray, ...]] = {}

    def read(self, window: Window, product: str) -> np.ndarray:
        pixels, flags = self.read_with_flags(window, product)
        pixels[flags] = complex(np.nan, np.nan)
        return pixels

    def read_with_flags(self, window: Window, product: str) -> tuple[np.ndarray, np.ndarray]:
        baseline, polarization = self._index[product]
        times, channels = window.within(Window.whole(self.products[product]))
        if len(self._rows[baseline]) * self._row_pixels > BATCH_PIXELS[1]:
            pixels, flags = self._read_rows(self._rows[baseline][times], channels)
            return pixels[polarization], flags[polarization]
        if baseline not in self._kept:
            self._keep_batch(baseline - baseline % self._batch_baselines)
        pixels, flags = (kept[polarization, times, channels].copy() for kept in self._kept[baseline])
        return pixels, flags

    @property
    def _row_pixels(self) -> int:
        return self._n_channels * self._n_polarizations

    def _check_data(self) -> None:
        shape, dtype = self._data.shape, self._data.dtype
        if not (len(shape) == 3 or (len(shape) == 4 and shape[1] == 1)):
            raise ValueError(f"visdata must be (baseline-time, channel, polarization), but is {shape}")
        if dtype.kind != "c" and dtype.names != ("r", "i"):
            raise ValueError(f"visdata must be complex, but is {dtype}")
        if self._flags and self._flags.shape != shape:
            raise ValueError(f"flags is {self._flags.shape}, but visdata is {shape}")
        limits.require("Nblts", shape[0], limits.VISIBILITY_ROWS)
        limits.require("Nfreqs", shape[-2], limits.VISIBILITY_CHANNELS)
        limits.require("Npols", shape[-1], limits.POLARIZATIONS)
        limits.require("the number of pixels", math.prod(shape), limits.PIXELS)

    def _column(self, name: str, size: int, or_scalar: bool = False) -> np.ndarray:
        dataset = self._file.dataset(f"Header/{name}")
        if dataset.dtype.kind not in "fiu" or not (dataset.size == size or (or_scalar and dataset.size == 1)):
            raise ValueError(f"{name} must hold {size} numbers, but is {dataset.dtype} and {dataset.shape}")
        values = np.ravel(dataset[()]).astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds a value that is not finite")
        return np.broadcast_to(values, size)

    def _geometries(self, times_jd: np.ndarray) -> list[Geometry]:
        fch1_mhz, foff_hz = self._frequency_axis()
        integrations_s = self._column("integration_time", len(times_jd), or_scalar=True)
        name = str(self.header.get("object_name") or self.header.get("telescope_name", ""))
        geometries = []
        for rows in self._rows:
            tsamp_s = float(integrations_s[rows[0]])
            start_mjd = float(times_jd[rows[0]]) - JD_OF_MJD_ZERO - tsamp_s / 2 / 86400
            axes = fch1_mhz, foff_hz, tsamp_s, start_mjd
            geometries.append(limits.checked(Geometry(len(rows), self._n_channels, *axes, name)))
        return geometries

    def _frequency_axis(self) -> tuple[float, float]:
        frequencies_hz = self._column("freq_array", self._n_channels)
        steps_hz = np.diff(frequencies_hz) if self._n_channels > 1 else self._column("channel_width", 1)
        step_hz = float(np.sort(steps_hz)[len(steps_hz) // 2])
        if np.abs(steps_hz - step_hz).max() > abs(step_hz) / 100:
            self.notes.append("the channels are not evenly spaced; neighbours in the file are compared")
        return float(frequencies_hz[0]) / 1e6, step_hz

    def _choose_batch_size(self) -> int:
        """How many baselines are decoded together."""
        baseline_pixels = max(map(len, self._rows)) * self._row_pixels
        size, most = (max(pixels // baseline_pixels, 1) for pixels in BATCH_PIXELS)
        chunk_rows = self._data.chunks[0] if self._data.chunks else 1
        while size < min(most, len(self._rows)):
            rows = np.concatenate(self._rows[:size])
            if len(np.unique(rows // chunk_rows)) * chunk_rows <= MOST_DECODED_OVER_USED * len(rows):
                break
            size = min(2 * size, most)
        return math.ceil(len(self._rows) / math.ceil(len(self._rows) / size))

    def _keep_batch(self, first: int) -> None:
        self._kept = {}
        rows = self._rows[first : first + self._batch_baselines]
        edges = np.cumsum([len(part) for part in rows])[:-1]
        arrays = self._read_rows(np.concatenate(rows), slice(0, self._n_channels))
        self._kept = dict(enumerate(zip(*(np.split(a, edges, axis=1) for a in arrays), strict=True), first))

    def _read_rows(self, rows: np.ndarray, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        """complex64 pixels and their flags, each [polarization, row, channel]."""
        shape = self._n_polarizations, len(rows), channels.stop - channels.start
        pixels, flags = np.empty(shape, np.complex64), np.zeros(shape, bool)
        order = np.argsort(rows)
        spare_axis = [slice(0, 1)] * (len(self._data.shape) - 3)
        for span in self._spans(rows[order]):
            wanted = rows[order[span]]
            first, stop = int(wanted[0]), int(wanted[-1]) + 1
            box = (slice(first, stop), *spare_axis, channels, slice(0, self._n_polarizations))
            for stored, out in ((self._data, pixels), (self._flags, flags)):
                if stored:
                    values = stored.read(box).reshape(stop - first, shape[2], shape[0])
                    values = values[wanted - first] if len(wanted) < len(values) else values
                    out[:, order[span]] = _joined(values).transpose(2, 0, 1)
        return pixels, flags

    def _spans(self, rows: np.ndarray) -> Iterator[slice]:
        """Splits ascending rows into runs of bounded size, across which no chunk is skipped or shared."""
        chunk_rows = self._data.chunks[0] if self._data.chunks else 1
        most_rows = max(SPAN_PIXELS // self._row_pixels, 1)
        if chunk_rows * self._row_pixels <= BATCH_PIXELS[1]:
            most_rows += -most_rows % chunk_rows
        breaks = (np.diff(rows // chunk_rows) > 1) | (np.diff(rows // most_rows) > 0)
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]
        return map(slice, edges[:-1], edges[1:])


def rows_of_baselines(antennas: np.ndarray, times_jd: np.ndarray) -> list[np.ndarray]:
    """Each baseline's rows in order of time, with the baselines in the order that the file first has them."""
    order = np.lexsort((times_jd, *antennas))
    changes = np.flatnonzero(np.diff(antennas[:, order]).any(axis=0)) + 1
    return sorted(np.split(order, changes), key=lambda rows: rows[0])


def _joined(stored: np.ndarray) -> np.ndarray:
    """A correlator's pairs of integers as complex numbers; anything else as it is."""
    if not stored.dtype.names:
        return stored
    return stored.astype([("r", np.float32), ("i", np.float32)]).view(np.complex64)


def _scalars(header: h5py.Group) -> dict[str, Any]:
    """All but the history, which can run to megabytes."""
    return {
        name: limits.plain(item[()])
        for name, item in header.items()
        if isinstance(item, h5py.Dataset) and item.shape == () and name != "history" and item.nbytes < 4096
    }


def _open(file: InputFile) -> Visibilities | None:
    is_uvh5 = file.hdf5 and "Data/visdata" in file.hdf5.root and "Header" in file.hdf5.root
    return Visibilities(file.hdf5) if file.hdf5 and is_uvh5 else None


UVH5 = Format("uvh5", _open, (".uvh5",), (SIGNATURE,), holds_visibilities=True, pyuvdata_type="uvh5")
