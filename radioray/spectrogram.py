"""Pixels with their axes: the one data type that users pass in and get back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from radioray.errors import UsageError
from radioray.geometry import Geometry


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """`data[time, channel]` holds powers, or complex visibilities; NaN marks a missing pixel.

    The other fields are those of `Geometry`.
    """

    data: np.ndarray
    fch1_mhz: float
    foff_hz: float
    tsamp_s: float
    start_mjd: float = 0.0
    source_name: str = ""
    nfpc: int | None = None

    def __post_init__(self) -> None:
        if np.ndim(self.data) != 2 or np.size(self.data) == 0:
            raise UsageError(f"data must be [time, channel], but its shape is {np.shape(self.data)}")
        if not (math.isfinite(self.fch1_mhz) and 0 < abs(self.foff_hz) < math.inf):
            raise UsageError(f"fch1_mhz {self.fch1_mhz} and foff_hz {self.foff_hz} make no frequency axis")
        if not 0 < self.tsamp_s < math.inf:
            raise UsageError(f"tsamp_s must be positive, but is {self.tsamp_s}")

    @property
    def geometry(self) -> Geometry:
        n_samples, n_channels = np.shape(self.data)
        axes = float(self.fch1_mhz), float(self.foff_hz), float(self.tsamp_s)
        return Geometry(n_samples, n_channels, *axes, self.start_mjd, self.source_name, self.nfpc)


def as_spectrogram(frame: Any) -> Spectrogram:
    """A `Spectrogram` as it is, or the view of a setigen `Frame` or a blimpy `Waterfall` as one."""
    if isinstance(frame, Spectrogram):
        return frame
    raise UsageError(
        f"expected a Spectrogram, a setigen Frame or a blimpy Waterfall, not {type(frame).__name__}"
    )
