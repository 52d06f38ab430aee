"""FBH5 filterbanks: the dataset `data` of (time, IF, channel), with the header in its attributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from radioray.formats import limits
from radioray.formats.filterbank import Filterbank
from radioray.formats.hdf5.array import Hdf5Array
from radioray.formats.hdf5.file import SIGNATURE, Hdf5File
from radioray.formats.interface import Format, InputFile
from radioray.tiling import Window


class Fbh5File:
    """An open FBH5 file, as the `StoredSamples` of a `Filterbank`."""

    def __init__(self, file: Hdf5File) -> None:
        self._data = Hdf5Array(file, "data")
        shape, self.dtype = self._data.shape, self._data.dtype
        if len(shape) != 3 or self.dtype.kind not in "fiu":
            raise ValueError(f"data must be real and (time, IF, channel), but is {self.dtype} and {shape}")
        n_samples, self.n_ifs, n_channels = shape
        attributes = file.dataset("data").attrs
        self.header = {
            limits.plain(key): limits.plain(attributes[key])
            for key in attributes
            if key not in ("DIMENSION_LABELS", "DIMENSION_LIST")
        }
        self.notes: list[str] = []
        limits.require_ifs(self.n_ifs)
        limits.require_ifs(limits.number(self.header, "nifs", 1))
        self._check_nchans(n_channels)
        self.geometry = limits.filterbank_geometry(self.header, n_samples, n_channels)
        chunks = self._data.chunks or (1, 1, 1)
        self.chunk_shape = min(chunks[0], n_samples), min(chunks[2], n_channels)

    def samples(self, window: Window, n_ifs: int) -> np.ndarray:
        """Read [time, IF, channel] of the first `n_ifs` IFs."""
        times, channels = window.within(Window.whole(self.geometry))
        return self._data.read((times, slice(0, n_ifs), channels))

    def _check_nchans(self, n_channels: int) -> None:
        """Accept the nchans that old versions of blimpy left as they averaged channels, and no other."""
        claimed = limits.number(self.header, "nchans", n_channels)
        if claimed == n_channels:
            return
        factor, left_over = divmod(
            claimed, max(n_channels, 1)
        )  # blimpy drops the channels that are left over.
        if not (factor >= 2 and (not left_over or left_over < factor <= n_channels)):
            raise ValueError(f"nchans is {self.header['nchans']}, but data has {n_channels} channels")
        self.notes.append(f"nchans is still {claimed:.0f}, but data was averaged to {n_channels} channels")


def _open(file: InputFile) -> Filterbank | None:
    return Filterbank(Fbh5File(file.hdf5)) if file.hdf5 and "data" in file.hdf5.root else None


def _position_deg(header: Mapping[str, Any]) -> tuple[float, float] | None:
    """Convert from plain hours and degrees."""
    angles = limits.angles(header)
    return angles and (15 * angles[0], angles[1])


FBH5 = Format("fbh5", _open, (".h5", ".hdf5"), (SIGNATURE,), position_deg=_position_deg)
