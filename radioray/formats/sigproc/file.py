"""SIGPROC filterbanks: a header, then samples as (time, IF, channel)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from radioray.formats import limits
from radioray.formats.filterbank import Filterbank, probe
from radioray.formats.interface import Format, InputFile
from radioray.formats.packing import read_spectra
from radioray.formats.sigproc.header import MAGIC, parse_header
from radioray.formats.sigproc.signedness import are_signed
from radioray.storage.byte_ranges import Source, read_range
from radioray.tiling import Window

BITS = (1, 2, 4, 8, 16, 32, 64)
# A million pixels in all, which takes in a whole row of most files, and so its bright signals.
SIGN_PROBES, SIGN_PROBE_PIXELS = 4, 1 << 18


class SigprocFile:
    """An open SIGPROC file, as the `StoredSamples` of a `Filterbank`."""

    chunk_shape = (1, 1)

    def __init__(self, source: Source, head: bytes) -> None:
        self._source = source
        self.header, self._data_start = parse_header(head, partial(read_range, source))
        n_channels, self.n_ifs, self._bits = self._layout()
        self._spectrum_bytes = n_channels * self._bits // 8
        n_samples, self.notes = self._count_rows()
        self.geometry = limits.filterbank_geometry(self.header, n_samples, n_channels)
        self.dtype = np.dtype(f"<{'f' if self._bits >= 32 else 'u'}{max(self._bits // 8, 1)}")
        if self._bits < 32 and self.header.get("signed") and self._is_signed():
            self.dtype = np.dtype(f"<i{self.dtype.itemsize}")

    def samples(self, window: Window, n_ifs: int) -> np.ndarray:
        """Read [time, IF, channel] of the first `n_ifs` IFs."""
        spectra = np.arange(window.time_start, window.time_stop)[:, None] * self.n_ifs + np.arange(n_ifs)
        starts = self._data_start + spectra * self._spectrum_bytes
        channels = slice(window.channel_start, window.channel_stop)
        return read_spectra(self._source, starts, channels, self._bits, self.dtype)

    def _is_signed(self) -> bool:
        """Ask the samples. Failing that, follow SIGPROC for bytes, which alone it marks, else PRESTO."""
        windows = {probe(self.geometry, index, SIGN_PROBE_PIXELS) for index in range(SIGN_PROBES)}
        codes = np.concatenate([self.samples(window, 1).ravel() for window in windows])
        return are_signed(codes, self._bits, default=(self.header["signed"] < 0) == (self._bits == 8))

    def _layout(self) -> tuple[int, int, int]:
        n_channels, bits = (int(limits.number(self.header, key)) for key in ("nchans", "nbits"))
        n_ifs = self.header.get("nifs", 1)
        limits.require("nchans", n_channels, limits.CHANNELS)
        limits.require_ifs(n_ifs)
        if bits not in BITS:
            raise ValueError(f"nbits is {bits}, but must be one of {', '.join(map(str, BITS))}")
        if n_channels * bits % 8:
            raise ValueError(f"nchans {n_channels} at nbits {bits} is not a whole number of bytes")
        return n_channels, n_ifs, bits

    def _count_rows(self) -> tuple[int, list[str]]:
        row_bytes, data_bytes = self._spectrum_bytes * self.n_ifs, self._source.size - self._data_start
        n_rows, spare_bytes = divmod(data_bytes, row_bytes)
        if n_rows == 0:
            raise ValueError(
                f"is cut short, or nchans is wrong: a row takes {row_bytes} bytes, "
                f"but {data_bytes} follow the header"
            )
        if spare_bytes:
            return n_rows, [f"cut short: ends in the middle of a row; the {n_rows} whole rows are read"]
        if self.header.get("nsamples", 0) > n_rows:
            return n_rows, [f"cut short: holds {n_rows} of the header's {self.header['nsamples']} rows"]
        return n_rows, []


def _open(file: InputFile) -> Filterbank | None:
    return Filterbank(SigprocFile(file.source, file.head)) if file.head.startswith(MAGIC) else None


def _position_deg(header: Mapping[str, Any]) -> tuple[float, float] | None:
    """Convert from hhmmss.s and ddmmss.s."""
    angles = limits.angles(header)
    return angles and (15 * _unpacked_angle(angles[0]), _unpacked_angle(angles[1]))


def _unpacked_angle(packed: float) -> float:
    size = abs(packed)
    return math.copysign(size // 10_000 + size // 100 % 100 / 60 + size % 100 / 3600, packed)


SIGPROC = Format("sigproc", _open, (".fil",), (MAGIC,), position_deg=_position_deg)
