"""Search-mode PSRFITS. Each row of its SUBINT table is a block of (time, polarization, channel) samples.

A sample stands for ((stored − ZERO_OFF) × DAT_SCL + DAT_OFFS) × DAT_WTS, with the values of its own row.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from radioray.formats import limits, packing
from radioray.formats.interface import Format, InputFile, Reader
from radioray.formats.psrfits import fits
from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY
from radioray.tiling import Window

BITS = (1, 2, 4, 8, 16, 32)
# With these POL_TYPEs the first polarization is total power. With any other it is the first two's sum.
TOTAL_POWER_FIRST = ("AA+BB", "INTEN", "IQ", "STOKE")
# The keywords that lay out the file, and say nothing of the observation.
_STRUCTURE = re.compile(r"SIMPLE|BITPIX|NAXIS\d*|XTENSION|EXT\w+|[PG]COUNT|TFIELDS|T(TYPE|FORM|UNIT|DIM)\d+")


class PsrfitsFile(Reader):
    """An open file. A channel whose weight is zero is missing, and reads as NaN."""

    def __init__(self, file: InputFile, primary: fits.Header, table: fits.Header, start: int) -> None:
        self._source, self._start, self._columns = file.source, start, fits.columns(table)
        self.header = {
            key: value for key, value in (primary | table).items() if not _STRUCTURE.fullmatch(key)
        }
        self._row_bytes = fits.count(table, "NAXIS1")
        self._n_channels, self._n_stored = fits.count(table, "NCHAN"), fits.count(table, "NPOL")
        self._row_samples, self._bits = fits.count(table, "NSBLK"), fits.count(table, "NBITS")
        self._check_layout()
        is_total = str(table.get("POL_TYPE", "")).upper().startswith(TOTAL_POWER_FIRST)
        self._n_summed = 1 if is_total else min(self._n_stored, 2)
        self._dtype = self._sample_type()
        # Some writers give it a sign, which PRESTO ignores too.
        self._zero = abs(limits.number(table, "ZERO_OFF", 0))
        self.notes: list[str] = []
        n_samples, tsamp_s = self._count_samples(table), limits.number(table, "TBIN")
        axes = *self._frequency_axis(), tsamp_s, self._start_mjd(n_samples, tsamp_s)
        geometry = Geometry(n_samples, self._n_channels, *axes, str(primary.get("SRC_NAME", "")))
        self.products = {"": limits.checked(geometry)}

    def read(self, window: Window, product: str) -> np.ndarray:
        rows = np.arange(window.time_start // self._row_samples, -(-window.time_stop // self._row_samples))
        channels = slice(window.channel_start, window.channel_stop)
        stored, data = self._stored(window), self._columns["DATA"]
        scales, offsets = (
            self._per_channel(*each, rows, channels) for each in (("DAT_SCL", 1), ("DAT_OFFS", 0))
        )
        weights = self._per_channel("DAT_WTS", 1, rows, channels)[:, :1]
        pixels = np.empty(window.shape, np.float32)
        with np.errstate(all="ignore"):
            weights = np.where(weights == 0, np.nan, weights)
            gains = (data.scale * scales * weights).astype(np.float32)
            levels = (((data.zero - self._zero) * scales + offsets) * weights).sum(axis=1).astype(np.float32)
            edges = rows[1:] * self._row_samples - window.time_start
            for block, out, gain, level in zip(
                np.split(stored, edges), np.split(pixels, edges), gains, levels, strict=True
            ):
                np.multiply(block[:, 0], gain[0], out=out)
                if self._n_summed == 2:
                    out += block[:, 1] * gain[1]
                out += level
        return pixels

    def _stored(self, window: Window) -> np.ndarray:
        """Read [time, polarization, channel] of the polarizations that are summed, before any scaling."""
        rows, samples = np.divmod(np.arange(window.time_start, window.time_stop), self._row_samples)
        spectra = samples[:, None] * self._n_stored + np.arange(self._n_summed)
        starts = self._cells("DATA", rows)[:, None] + spectra * (self._n_channels * self._bits // 8)
        channels = slice(window.channel_start, window.channel_stop)
        return packing.read_spectra(
            self._source, starts, channels, self._bits, self._dtype, lowest_first=False
        )

    def _per_channel(self, name: str, default: float, rows: np.ndarray, channels: slice) -> np.ndarray:
        """Read [row, polarization, channel] of a column. Old files have one scale for all polarizations."""
        shape = len(rows), self._n_summed, channels.stop - channels.start
        if name not in self._columns:
            return np.full(shape, default, np.float64)
        column = self._columns[name]
        spectrum_bytes = self._n_channels * column.dtype.itemsize
        polarizations = np.arange(min(column.n_bytes // spectrum_bytes, self._n_summed))
        starts = self._cells(name, rows)[:, None] + polarizations * spectrum_bytes
        values = packing.read_spectra(self._source, starts, channels, 8 * column.dtype.itemsize, column.dtype)
        return np.broadcast_to(values.astype(np.float64), shape)

    def _cells(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the byte at which a column starts in each of the rows."""
        return self._start + rows * self._row_bytes + self._columns[name].offset

    def _check_layout(self) -> None:
        limits.require("NCHAN", self._n_channels, limits.CHANNELS)
        limits.require("NSBLK", self._row_samples, limits.SAMPLES)
        if self._n_stored not in limits.IFS:
            raise ValueError(f"NPOL is {self._n_stored}, but must be 1, 2 or 4")
        if self._bits not in BITS or self._n_channels * self._bits % 8:
            raise ValueError(f"NBITS is {self._bits}, but must be one of {BITS} and fill whole bytes")
        for name in {"DATA", "DAT_FREQ"} - self._columns.keys():
            raise ValueError(f"its SUBINT table has no column {name}")
        n_bytes = self._row_samples * self._n_stored * self._n_channels * self._bits // 8
        if (found := self._columns["DATA"].n_bytes) != n_bytes:
            raise ValueError(f"NSBLK, NPOL, NCHAN and NBITS make {n_bytes} bytes a row, but DATA has {found}")
        for name in sorted({"DAT_FREQ", "DAT_SCL", "DAT_OFFS", "DAT_WTS"} & self._columns.keys()):
            column = self._columns[name]
            n_values = column.n_bytes // column.dtype.itemsize
            if column.dtype.kind not in "fiu" or n_values not in (
                self._n_channels,
                self._n_channels * self._n_stored,
            ):
                raise ValueError(f"{name} holds {n_values} of {column.dtype}, not a number for each channel")

    def _sample_type(self) -> np.dtype:
        """Take the column's own type if it is wider than a byte. For bytes, NBITS and SIGNINT decide."""
        dtype = self._columns["DATA"].dtype
        if dtype.kind not in "fiu" or dtype.itemsize not in (1, self._bits // 8):
            raise ValueError(f"NBITS is {self._bits}, but DATA is {dtype}")
        kind = "f" if self._bits == 32 else "i" if limits.number(self.header, "SIGNINT", 0) == 1 else "u"
        return dtype if dtype.itemsize > 1 else np.dtype(f">{kind}{max(self._bits // 8, 1)}")

    def _count_samples(self, table: fits.Header) -> int:
        """Count the samples in the whole rows that are there. NSTOT can say that the last is not full."""
        claimed, present = (
            fits.count(table, "NAXIS2"),
            max(self._source.size - self._start, 0) // self._row_bytes,
        )
        if not (claimed and present):
            raise ValueError(
                f"is cut short: it holds no whole row of {self._row_bytes} bytes; NAXIS2 is {claimed}"
            )
        if present < claimed:
            self.notes.append(f"cut short: holds {present} of the header's {claimed} rows, which are read")
        n_samples, valid = min(claimed, present) * self._row_samples, fits.count(table, "NSTOT", 0)
        return valid if n_samples - self._row_samples < valid < n_samples and valid > 1 else n_samples

    def _frequency_axis(self) -> tuple[float, float]:
        """Return fch1 in MHz and foff in Hz. DAT_FREQ can be float32, too coarse to give a narrow step."""
        centres_mhz = self._per_channel("DAT_FREQ", 0, np.arange(1), slice(0, self._n_channels))[0, 0]
        if not np.isfinite(centres_mhz).all():
            raise ValueError("DAT_FREQ holds a value that is not finite")
        rounding_mhz = (
            2 * np.finfo(np.result_type(self._columns["DAT_FREQ"].dtype, "f4")).eps * centres_mhz.max()
        )
        width_mhz = limits.number(self.header, "CHAN_BW", 0)
        mean_step_mhz = (centres_mhz[-1] - centres_mhz[0]) / max(self._n_channels - 1, 1)
        for step_mhz in (np.copysign(width_mhz, mean_step_mhz or width_mhz), mean_step_mhz):
            errors_mhz = centres_mhz - centres_mhz[0] - step_mhz * np.arange(self._n_channels)
            if np.abs(errors_mhz).max() <= max(rounding_mhz, abs(step_mhz) / 10):
                first_mhz = centres_mhz[0] + (errors_mhz.mean() if rounding_mhz > abs(step_mhz) / 10 else 0)
                return float(first_mhz), float(step_mhz) * 1e6
        raise ValueError("its channels in DAT_FREQ are not evenly spaced")

    def _start_mjd(self, n_samples: int, tsamp_s: float) -> float:
        """Return the first sample's time. A later file of a scan says so by NSUBOFFS, or by OFFS_SUB."""
        day, second, fraction, earlier_rows = (
            limits.number(self.header, key, 0) for key in ("STT_IMJD", "STT_SMJD", "STT_OFFS", "NSUBOFFS")
        )
        row_s, last_row = self._row_samples * tsamp_s, (n_samples - 1) // self._row_samples
        first_s, last_s = (self._middle_s(row) for row in (0, last_row))
        if last_s > first_s and (lost_s := last_s - first_s - last_row * row_s) > row_s / 2:
            self.notes.append(
                f"rows are missing: {lost_s:.3g} s were lost, so later samples are later than they seem"
            )
        return day + (second + fraction + max(earlier_rows * row_s, first_s - row_s / 2)) / SECONDS_IN_DAY

    def _middle_s(self, row: int) -> float:
        """Read the time of a row's middle, from the start of the scan; 0 if the file does not say."""
        if not (column := self._columns.get("OFFS_SUB")) or column.dtype.kind != "f":
            return 0.0
        start = self._cells("OFFS_SUB", np.array([[row]]))
        return float(
            packing.read_spectra(
                self._source, start, slice(0, 1), 8 * column.dtype.itemsize, column.dtype
            ).item()
        )


def _open(file: InputFile) -> PsrfitsFile | None:
    if not file.head.startswith(fits.MAGIC):
        return None
    primary, start = fits.read_header(file, 0)
    mode = str(primary.get("OBS_MODE", "")).upper()
    if not mode and primary.get("FITSTYPE") != "PSRFITS":
        raise ValueError("is a FITS file, but not PSRFITS")
    if mode and not mode.startswith(("SEARCH", "SRCH")):
        raise ValueError(
            f"is fold-mode PSRFITS (OBS_MODE {mode}), with pulse profiles; only search mode is read"
        )
    return PsrfitsFile(file, primary, *fits.find_table(file, "SUBINT", start + fits.data_bytes(primary)))


def _position_deg(header: Mapping[str, Any]) -> tuple[float, float] | None:
    """Convert from hh:mm:ss.s and dd:mm:ss.s."""
    angles = []
    for key in ("RA", "DEC"):
        if not (parts := re.fullmatch(r"([+-]?)(\d+):(\d+):(\d+\.?\d*)", str(header.get(key)))):
            return None
        size = int(parts[2]) + int(parts[3]) / 60 + float(parts[4]) / 3600
        angles.append(-size if parts[1] == "-" else size)
    return 15 * angles[0], angles[1]


PSRFITS = Format("psrfits", _open, (".sf", ".psrfits"), marks=(b"= 'PSRFITS",), position_deg=_position_deg)
