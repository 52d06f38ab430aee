"""Where an observation's pixels lie in time and frequency."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Geometry:
    """The axes of a [time, channel] array, with channels in the order that the file stores them.

    `fch1_mhz` is the centre of channel 0 and `start_mjd` the start of sample 0. `nfpc` is the number of
    channels in a coarse channel, where the header gives it. `scan_starts` are the samples, after the
    first, at which a new scan or source begins, and `window_starts` the channels at which a new spectral
    window does.
    """

    n_samples: int
    n_channels: int
    fch1_mhz: float
    foff_hz: float
    tsamp_s: float
    start_mjd: float = 0.0
    source_name: str = ""
    nfpc: int | None = None
    scan_starts: tuple[int, ...] = ()
    window_starts: tuple[int, ...] = ()

    @property
    def duration_s(self) -> float:
        return self.n_samples * self.tsamp_s

    @property
    def unit_drift_hz_s(self) -> float:
        """The signed drift that moves a tone up by one channel index each sample."""
        return self.foff_hz / self.tsamp_s

    def frequency_mhz(self, channel: Any) -> Any:
        """The frequency at a fractional channel index, or at an array of them."""
        return self.fch1_mhz + channel * (self.foff_hz * 1e-6)

    def channel_at(self, frequency_mhz: Any) -> Any:
        """The fractional channel index at a frequency, or at an array of them."""
        return (frequency_mhz - self.fch1_mhz) / (self.foff_hz * 1e-6)
