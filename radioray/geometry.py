"""Where an observation's pixels lie in time and frequency."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Geometry:
    """The axes of a [time, channel] array, with channels in the order that the file stores them.

    `fch1_mhz` is the centre of channel 0 and `start_mjd` the start of sample 0. `nfpc` is the number of
    channels in a coarse channel, where the header gives it. `scan_starts` are the samples, after the
    first, at which a new scan or source begins, and `window_starts` the channels at which a new spectral
    window does. Where the channels are not evenly spaced, `channels_mhz` lists the centre of each, and
    `foff_hz` is the first window's step.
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
    channels_mhz: tuple[float, ...] = field(default=(), repr=False, hash=False)

    @property
    def duration_s(self) -> float:
        """Return the time that the samples cover, without any gaps between scans."""
        return self.n_samples * self.tsamp_s

    @property
    def unit_drift_hz_s(self) -> float:
        """Return the signed drift that moves a tone up by one channel index each sample."""
        return self.foff_hz / self.tsamp_s

    def frequency_mhz(self, channel: Any) -> Any:
        """Return the frequency at a fractional channel index, or at an array of them, in any window."""
        if not self.channels_mhz:
            return self.fch1_mhz + channel * (self.foff_hz * 1e-6)
        centres_mhz, steps_mhz = self._listed_channels()
        nearest = np.clip(np.rint(channel), 0, self.n_channels - 1).astype(np.int64)
        return centres_mhz[nearest] + (channel - nearest) * steps_mhz[nearest]

    def channel_at(self, frequency_mhz: Any) -> Any:
        """Return the fractional channel index at a frequency, or at an array of them.

        Windows can overlap or leave gaps, so select a band by each channel's `frequency_mhz` instead.
        """
        if not self.channels_mhz:
            return (frequency_mhz - self.fch1_mhz) / (self.foff_hz * 1e-6)
        centres_mhz, steps_mhz = self._listed_channels()
        offsets = np.subtract.outer(frequency_mhz, centres_mhz) / steps_mhz
        nearest = np.abs(offsets).argmin(axis=-1)
        return nearest + (frequency_mhz - centres_mhz[nearest]) / steps_mhz[nearest]

    def _listed_channels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's centre, and its signed step to a neighbour in the same window."""
        centres_mhz = np.array(self.channels_mhz)
        steps_mhz = [
            np.gradient(window) if len(window) > 1 else [self.foff_hz * 1e-6]
            for window in np.split(centres_mhz, self.window_starts)
        ]
        return centres_mhz, np.concatenate(steps_mhz)
