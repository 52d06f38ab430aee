"""Pixels with their axes: the one data type that users pass in and get back."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from radioray.errors import UsageError
from radioray.geometry import Geometry
from radioray.power import PowerRule

SECONDS_IN_DAY = 86400
MJD_OF_UNIX_EPOCH = 40587


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """Pixels with their axes. `data[time, channel]` holds powers or visibilities; NaN marks a missing pixel.

    The other fields are those of `Geometry`.
    """

    data: np.ndarray
    fch1_mhz: float
    foff_hz: float
    tsamp_s: float
    start_mjd: float = 0.0
    source_name: str = ""
    nfpc: int | None = None
    scan_starts: tuple[int, ...] = ()
    window_starts: tuple[int, ...] = ()
    channels_mhz: tuple[float, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if np.ndim(self.data) != 2 or np.size(self.data) == 0:
            raise UsageError(f"data must be [time, channel], but its shape is {np.shape(self.data)}")
        if not (math.isfinite(self.fch1_mhz) and 0 < abs(self.foff_hz) < math.inf):
            raise UsageError(f"fch1_mhz {self.fch1_mhz} and foff_hz {self.foff_hz} make no frequency axis")
        if not 0 < self.tsamp_s < math.inf:
            raise UsageError(f"tsamp_s must be positive, but is {self.tsamp_s}")

    @property
    def geometry(self) -> Geometry:
        """Return the axes without the pixels."""
        n_samples, n_channels = np.shape(self.data)
        axes = float(self.fch1_mhz), float(self.foff_hz), float(self.tsamp_s)
        parts = tuple(self.scan_starts), tuple(self.window_starts), tuple(self.channels_mhz)
        return Geometry(n_samples, n_channels, *axes, self.start_mjd, self.source_name, self.nfpc, *parts)

    @classmethod
    def cut_from(cls, geometry: Geometry, sample: int, channel: int, data: np.ndarray) -> "Spectrogram":
        """Return the part of an observation whose first pixel is at `sample` and `channel`."""
        aligned = geometry.nfpc is not None and channel % geometry.nfpc == 0
        n_samples, n_channels = np.shape(data)
        half_channel_mhz = geometry.frequency_mhz(channel + 0.25) - geometry.frequency_mhz(channel - 0.25)
        return cls(
            data,
            geometry.frequency_mhz(channel),
            2e6 * half_channel_mhz if geometry.channels_mhz else geometry.foff_hz,
            geometry.tsamp_s,
            geometry.start_mjd + sample * geometry.tsamp_s / SECONDS_IN_DAY,
            geometry.source_name,
            geometry.nfpc if aligned else None,
            tuple(start - sample for start in geometry.scan_starts if 0 < start - sample < n_samples),
            tuple(start - channel for start in geometry.window_starts if 0 < start - channel < n_channels),
            geometry.channels_mhz[channel : channel + n_channels],
        )


def as_spectrogram(frame: Any) -> Spectrogram:
    """Return a `Spectrogram` as it is, or view a setigen `Frame` or a blimpy `Waterfall` as one.

    Channels keep the order of the object's own `data`, so that a mask or a hit's channel indexes it.
    """
    if isinstance(frame, Spectrogram):
        return frame
    if all(hasattr(frame, name) for name in ("data", "fs", "df", "dt")):
        return _from_setigen(frame)
    if all(hasattr(frame, name) for name in ("data", "header", "container")):
        return _from_blimpy(frame)
    raise UsageError(
        f"expected a Spectrogram, a setigen Frame or a blimpy Waterfall, not {type(frame).__name__}"
    )


def _from_setigen(frame: Any) -> Spectrogram:
    """View a frame, whose `data` always rises in frequency; `ascending` says only how it would be saved."""
    start_mjd = MJD_OF_UNIX_EPOCH + float(frame.t_start) / SECONDS_IN_DAY
    axes = float(frame.fs[0]) / 1e6, abs(float(frame.df)), float(frame.dt)
    return Spectrogram(frame.data, *axes, start_mjd, _text(frame.source_name))


def _from_blimpy(waterfall: Any) -> Spectrogram:
    """View a waterfall, whose header describes the whole file, and its container the part that is loaded."""
    header, container, samples = waterfall.header, waterfall.container, np.asarray(waterfall.data)
    if samples.ndim != 3:
        raise UsageError("the Waterfall has no data loaded: select less of it, or raise its max_load")
    foff_mhz, tsamp_s = float(header["foff"]), float(header["tsamp"])
    fch1_mhz, start_mjd = float(header["fch1"]), float(header.get("tstart", 0))
    # A header that already fits the data was updated to the selection, or set by hand.
    if samples.shape[2] != header["nchans"]:
        fch1_mhz = float(container.f_stop if foff_mhz < 0 else container.f_start)
        start_mjd += container.t_start * tsamp_s / SECONDS_IN_DAY
    elif container.n_ints_in_file != len(samples):
        start_mjd += container.t_start * tsamp_s / SECONDS_IN_DAY
    power = PowerRule.from_sample(
        samples[:: -(-len(samples) // 4)].swapaxes(0, 1).reshape(samples.shape[1], -1)
    )
    name = _text(header.get("source_name", ""))
    return Spectrogram(power.apply(samples), fch1_mhz, foff_mhz * 1e6, tsamp_s, start_mjd, name)


def _text(name: str | bytes) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)
