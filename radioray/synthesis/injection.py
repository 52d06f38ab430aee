"""Draw random tones and add them to real pixels, to measure what a search would miss."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from radioray.geometry import Geometry
from radioray.synthesis.signals import Tone, add_tone
from radioray.tiling import Window

# Tones that are injected together lie this far apart on average, so that they seldom meet.
LEAST_SPACING_CHANNELS = 1024
# In a narrow file, drifts stop where a track would cross this share of the band.
MOST_OF_BAND = 0.8


@dataclass(frozen=True)
class Injection:
    """A tone to inject. `snr` is its matched-filter S/N over the observation, against the local noise."""

    tone: Tone
    snr: float


@dataclass(frozen=True)
class Population:
    """The tones to draw from: S/N is log-uniform, and drift and frequency are uniform."""

    snr_range: tuple[float, float]
    max_drift_hz_s: float
    width_hz: float

    def capacity(self, geometry: Geometry, n_channels: int) -> int:
        """Return how many tones can be injected at once into so many channels."""
        shift = self._fastest_hz_s(geometry) * geometry.duration_s / abs(geometry.foff_hz)
        spacing = max(LEAST_SPACING_CHANNELS, 2 * shift, 20 * self.width_hz / abs(geometry.foff_hz))
        return max(int(n_channels / spacing), 1)

    def draw(
        self, geometry: Geometry, channels: range, count: int, rng: np.random.Generator
    ) -> list[Injection]:
        """Draw tones that stay in the band, and half-way through lie one in each share of `channels`."""
        drifts = self._fastest_hz_s(geometry) * rng.uniform(-1, 1, count)
        half_shifts = drifts / geometry.unit_drift_hz_s * (geometry.n_samples - 1) / 2
        reach = np.abs(drifts / geometry.unit_drift_hz_s) * geometry.n_samples / 2
        low = np.clip(channels.start, reach, geometry.n_channels - 1 - reach)
        high = np.clip(channels.stop - 1, reach, geometry.n_channels - 1 - reach)
        middles = low + (high - low) * (np.arange(count) + rng.random(count)) / count
        snrs = np.exp(rng.uniform(math.log(self.snr_range[0]), math.log(self.snr_range[1]), count))
        starts_mhz = geometry.frequency_mhz(middles - half_shifts)
        return [
            Injection(Tone(frequency, drift, self.width_hz), snr)
            for frequency, drift, snr in zip(starts_mhz.tolist(), drifts.tolist(), snrs.tolist(), strict=True)
        ]

    def _fastest_hz_s(self, geometry: Geometry) -> float:
        band_hz = (geometry.n_channels - 1) * abs(geometry.foff_hz)
        return min(self.max_drift_hz_s, MOST_OF_BAND * band_hz / geometry.duration_s)


def injected(
    pixels: np.ndarray,
    sigma: np.ndarray,
    usable: np.ndarray,
    window: Window,
    geometry: Geometry,
    tones: list[Injection],
) -> np.ndarray:
    """Return a copy of the window's pixels with the tones in it. `sigma` is each channel's noise.

    A pixel that is not `usable` stays as it is, so a tone in a blanked band is lost like a real one.
    """
    n_samples, n_channels = window.shape
    fch1_mhz = geometry.frequency_mhz(window.channel_start)
    part = dataclasses.replace(geometry, n_samples=n_samples, n_channels=n_channels, fch1_mhz=fch1_mhz)
    share, elapsed_s = math.sqrt(n_samples / geometry.n_samples), window.time_start * geometry.tsamp_s
    added = np.zeros_like(pixels)
    for injection in tones:
        tone = injection.tone
        tone = dataclasses.replace(tone, frequency_mhz=tone.frequency_mhz + tone.drift_hz_s * elapsed_s / 1e6)
        ends = tone.channels(part, np.array([0, n_samples - 1]))
        if ends.max() >= 0 and ends.min() < n_channels:
            add_tone(added, part, tone, sigma, snr=injection.snr * share)
    return np.where(usable, pixels + added, pixels)
