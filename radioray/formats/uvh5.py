"""UVH5 visibilities: each baseline and polarization is one product, [its own samples, channel]."""

import json
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from radioray.formats import limits
from radioray.formats.hdf5.array import Hdf5Array
from radioray.formats.hdf5.file import SIGNATURE, Hdf5File
from radioray.formats.interface import Format, InputFile
from radioray.formats.visibilities import index, reader
from radioray.formats.visibilities.axes import frequency_axis
from radioray.formats.visibilities.index import Columns, Plane, RowIndex, Setup

POLARIZATIONS = dict(
    zip([1, 2, 3, 4, *range(-1, -9, -1)], "pI pQ pU pV rr ll rl lr xx yy xy yx".split(), strict=True)  # noqa: SIM905
)
JD_OF_MJD_ZERO = 2400000.5


def polarization_name(code: int) -> str:
    """Name a polarization as pyuvdata does."""
    return POLARIZATIONS.get(code, str(code))


class Uvh5File(reader.Visibilities):
    """An open UVH5 file. Old ones have an axis of windows, and HERA's correlator puts the channels last."""

    def __init__(self, file: Hdf5File) -> None:
        self._file = file
        self._data = Hdf5Array(file, "Data/visdata")
        self._flags = Hdf5Array(file, "Data/flags") if "Data/flags" in file.root else None
        self._check_data()
        self._n_rows, *windows, n_channels, n_polarizations = self._data.shape
        self._n_windows = math.prod(windows)
        sizes = [file.dataset(f"Header/{name}_array").size for name in ("freq", "polarization")]
        self._is_transposed = n_channels != n_polarizations and sizes == [n_polarizations, n_channels]
        if self._is_transposed:
            n_channels, n_polarizations = n_polarizations, n_channels
        self.header, names = _scalars(file.root["Header"]), _source_names(file.root["Header"])
        self.header["sources"] = list(names.values())
        setup = self._setup(self._n_windows * n_channels, n_polarizations)
        super().__init__(RowIndex(self._columns(), {0: setup}, names))

    def read_rows(self, rows: np.ndarray, setup: Setup, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        pixels = _joined(self._read_dataset(self._data, rows, channels))
        flags = (
            self._read_dataset(self._flags, rows, channels) if self._flags else np.zeros(pixels.shape, bool)
        )
        return pixels, flags

    def spans(self, rows: np.ndarray, setup: Setup) -> Iterator[slice]:
        """Split ascending rows into runs of bounded size, across which no chunk is skipped or shared."""
        most_rows = max(reader.SPAN_PIXELS // setup.row_pixels, 1)
        if setup.chunk_rows * setup.row_pixels <= index.BATCH_PIXELS[1]:
            most_rows += -most_rows % setup.chunk_rows
        breaks = (np.diff(rows // setup.chunk_rows) > 1) | (np.diff(rows // most_rows) > 0)
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]
        return map(slice, edges[:-1], edges[1:])

    def _read_dataset(self, stored: Hdf5Array, rows: np.ndarray, channels: slice) -> np.ndarray:
        """Read [row, channel, polarization], however the file orders its axes."""
        first, stop = int(rows[0]), int(rows[-1]) + 1
        box = [slice(first, stop), *(slice(0, size) for size in stored.shape[1:])]
        if self._n_windows == 1:
            box[-1 if self._is_transposed else -2], channels = channels, slice(None)
        values = stored.read(tuple(box))
        values = values[rows - first] if len(rows) < len(values) else values
        values = values.swapaxes(-1, -2) if self._is_transposed else values
        return values.reshape(len(rows), -1, values.shape[-1])[:, channels]

    def _check_data(self) -> None:
        shape, dtype = self._data.shape, self._data.dtype
        if len(shape) not in (3, 4):
            raise ValueError(f"visdata must be (baseline-time, channel, polarization), but is {shape}")
        if dtype.kind != "c" and dtype.names != ("r", "i"):
            raise ValueError(f"visdata must be complex, but is {dtype}")
        if self._flags and self._flags.shape != shape:
            raise ValueError(f"flags is {self._flags.shape}, but visdata is {shape}")
        limits.require("Nblts", shape[0], limits.VISIBILITY_ROWS)
        limits.require("the number of pixels", math.prod(shape), limits.PIXELS)

    def _numbers(self, name: str, size: int, default: float | None = None) -> np.ndarray:
        """Read an array of the header. One that may be missing has a `default`, and may be one number."""
        if default is not None and name not in self._file.root["Header"]:
            return np.full(size, default)
        dataset = self._file.dataset(f"Header/{name}")
        is_scalar = dataset.size == 1 and (default is not None or name == "integration_time")
        # Files cut down from HERA's correlator keep the times of all its baselines, which repeat.
        is_uncut = self._is_transposed and "time" in name and size < dataset.size <= limits.VISIBILITY_ROWS[1]
        if dataset.dtype.kind not in "fiu" or not (dataset.size == size or is_scalar or is_uncut):
            raise ValueError(f"{name} must hold {size} numbers, but is {dataset.dtype} and {dataset.shape}")
        values = np.ravel(dataset[()])[:size].astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds a value that is not finite")
        return np.broadcast_to(values, size)

    def _columns(self) -> Columns:
        n_rows = self._n_rows
        return Columns(
            antennas=np.stack([self._numbers(f"ant_{end}_array", n_rows) for end in (1, 2)]).astype(np.int64),
            times_mjd=self._numbers("time_array", n_rows) - JD_OF_MJD_ZERO,
            integrations_s=self._numbers("integration_time", n_rows),
            setups=np.zeros(n_rows, np.int64),
            sources=self._numbers("phase_center_id_array", n_rows, default=0),
            scans=self._numbers("scan_number_array", n_rows, default=0),
        )

    def _setup(self, n_channels: int, n_polarizations: int) -> Setup:
        limits.require("Nfreqs", n_channels, limits.VISIBILITY_CHANNELS)
        limits.require("Npols", n_polarizations, limits.POLARIZATIONS)
        centres_hz = self._numbers("freq_array", n_channels)
        if self._n_windows > 1:
            windows, widths_hz = np.arange(n_channels) * self._n_windows // n_channels, np.diff(centres_hz)
        else:
            windows = self._numbers("flex_spw_id_array", n_channels, default=0)
            widths_hz = self._numbers("channel_width", n_channels, default=0)
        planes = []
        for code, position, channels in self._polarizations(windows, n_polarizations):
            axis = frequency_axis(centres_hz[channels], windows[channels], float(widths_hz[channels[0]]))
            planes.append(Plane(polarization_name(code), position, channels, axis))
        return Setup(n_channels, n_polarizations, planes, self._data.chunks[0] if self._data.chunks else 1)

    def _polarizations(self, windows: np.ndarray, n_stored: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield each polarization's code, index and channels. In a flex-pol file each window has its own."""
        if "flex_spw_polarization_array" not in self._file.root["Header"]:
            for position, code in enumerate(self._numbers("polarization_array", n_stored)):
                yield int(code), position, np.arange(len(windows))
            return
        n_windows = len(np.unique(windows))
        numbers, codes = (
            self._numbers(f"{name}_array", n_windows) for name in ("spw", "flex_spw_polarization")
        )
        if n_stored != 1 or not np.isin(windows, numbers).all():
            raise ValueError("flex_spw_polarization_array needs Npols 1, and every window in spw_array")
        for code in dict.fromkeys(codes):
            yield int(code), 0, np.flatnonzero(np.isin(windows, numbers[codes == code]))


def _joined(stored: np.ndarray) -> np.ndarray:
    """Turn a correlator's pairs of integers into complex numbers, and leave anything else as it is."""
    if not stored.dtype.names:
        return stored
    return stored.astype([("r", np.float32), ("i", np.float32)]).view(np.complex64)


def _scalars(header: h5py.Group) -> dict[str, Any]:
    """Read the header's single values, but for the history, which can run to megabytes."""
    return {
        name: limits.plain(item[()])
        for name, item in header.items()
        if isinstance(item, h5py.Dataset) and item.shape == () and name != "history" and item.nbytes < 4096
    }


def _source_names(header: h5py.Group) -> dict[int, str]:
    """Map the numbers of phase centres to names. Older catalogs are JSON, and the oldest files lack one."""
    names = {}
    catalog = header.get("phase_center_catalog")
    for key, entry in catalog.items() if isinstance(catalog, h5py.Group) else ():
        if isinstance(entry, h5py.Group):
            names[int(key)] = str(_scalars(entry).get("cat_name", ""))
        else:
            fields = json.loads(limits.plain(entry[()]))
            names[int(fields.get("cat_id", key))] = fields.get("cat_name", key)
    return names or ({0: str(limits.plain(header["object_name"][()]))} if "object_name" in header else {})


def _open(file: InputFile) -> Uvh5File | None:
    is_uvh5 = file.hdf5 and "Data/visdata" in file.hdf5.root and "Header" in file.hdf5.root
    return Uvh5File(file.hdf5) if file.hdf5 and is_uvh5 else None


UVH5 = Format("uvh5", _open, (".uvh5",), (SIGNATURE,), holds_visibilities=True, pyuvdata_type="uvh5")
