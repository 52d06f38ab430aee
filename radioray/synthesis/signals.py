"""Draw tones as a spectrometer records them: smeared by their drift and by the channel's response."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, sici

from radioray.geometry import Geometry

FWHM_PER_SIGMA = 2.354820
# Of the sinc² response, in channels.
RESPONSE_FWHM = 0.886
# Sidelobes are drawn to this distance, where they hold 10⁻⁷ of the power.
SIDELOBE_CHANNELS = 1024


@dataclass(frozen=True)
class Tone:
    """A tone, by its frequency and drift in the middle of sample 0. `width_hz` is a Gaussian's FWHM."""

    frequency_mhz: float
    drift_hz_s: float = 0.0
    width_hz: float = 0.0
    curvature_hz_s2: float = 0.0

    def channels(self, geometry: Geometry, samples: np.ndarray) -> np.ndarray:
        """Return the tone's fractional channel at times in samples, 0 being the middle of the first."""
        time_s = samples * geometry.tsamp_s
        shift_hz = self.drift_hz_s * time_s + self.curvature_hz_s2 * time_s**2 / 2
        return geometry.channel_at(self.frequency_mhz) + shift_hz / geometry.foff_hz


@dataclass(frozen=True, eq=False)
class Trace:
    """A signal's pixels: `power[sample, i]` lies in channel `channels[sample, i]`."""

    channels: np.ndarray
    power: np.ndarray

    @property
    def snr(self) -> float:
        """Return the matched-filter S/N in noise of unit standard deviation."""
        return float(np.sqrt(np.sum(self.power**2)))

    def scaled(self, factor: float | np.ndarray) -> "Trace":
        return Trace(self.channels, self.power * factor)

    def add_to(self, pixels: np.ndarray) -> None:
        samples = np.arange(len(pixels))[:, None]
        np.add.at(pixels, (samples, self.channels), self.power.astype(pixels.dtype))


def _sinc2_cdf(x: np.ndarray) -> np.ndarray:
    return 0.5 + sici(2 * np.pi * x)[0] / np.pi - x * np.sinc(x) ** 2


def trace_path(edges: np.ndarray, fwhm: float, n_channels: int, sidelobes: int = 32) -> Trace:
    """Draw unit power in each sample, as the signal moves from channel `edges[t]` to `edges[t + 1]`."""
    centre = (edges[1:] + edges[:-1])[:, None] / 2
    smear = np.maximum(np.abs(np.diff(edges)), 1e-3)[:, None]
    reach = math.ceil(smear.max() / 2 + (3 * fwhm + 2 if fwhm else sidelobes))
    channels = np.rint(centre).astype(np.int64) + np.arange(-reach, reach + 1)
    low, high = channels - centre - smear / 2, channels - centre + smear / 2
    if fwhm:
        sigma = math.hypot(fwhm, RESPONSE_FWHM) / FWHM_PER_SIGMA
        power = (ndtr(high / sigma) - ndtr(low / sigma)) / smear
    else:
        power = (_sinc2_cdf(high) - _sinc2_cdf(low)) / smear
    inside = (channels >= 0) & (channels < n_channels)
    return Trace(np.clip(channels, 0, n_channels - 1), power * inside)


def trace_tone(tone: Tone, geometry: Geometry, sidelobes: int = 32) -> Trace:
    """Draw a tone with unit power in each sample."""
    edges = tone.channels(geometry, np.arange(geometry.n_samples + 1) - 0.5)
    return trace_path(edges, tone.width_hz / abs(geometry.foff_hz), geometry.n_channels, sidelobes)


def add_tone(
    pixels: np.ndarray,
    geometry: Geometry,
    tone: Tone,
    noise_std: float | np.ndarray,
    *,
    snr: float | None = None,
    strength: float | None = None,
) -> float:
    """Add a tone in place, and return its matched-filter S/N. `noise_std` is one number, or one a channel.

    Give either that `snr`, or the `strength`: the S/N that the tone would have undrifted, in one channel.
    """
    level = snr or strength
    if level is None or (snr and strength):
        raise ValueError("give either snr or strength")
    trace = trace_tone(tone, geometry, sidelobes=min(32 + int(math.sqrt(level) * 4), SIDELOBE_CHANNELS))
    if trace.snr == 0:
        return 0.0
    trace = trace.scaled(level / (trace.snr if snr else math.sqrt(geometry.n_samples)))
    trace.scaled(np.broadcast_to(noise_std, geometry.n_channels)[trace.channels]).add_to(pixels)
    return trace.snr
