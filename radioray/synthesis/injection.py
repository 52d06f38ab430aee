"""Random tones for measuring what a search would miss, and their addition to real pixels."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.signals import Tone, add_tone, trace_tone
from radioray.tiling import Window

# Tones that are injected together lie this far apart on average, so that they seldom meet.
LEAST_SPACING_CHANNELS = 1024
# In a narrow file, drifts stop where a track would cross this share of the band.
MOST_OF_BAND = 0.8


@dataclass(frozen=True)
class Injection:
    """A tone to inject, and its S/N over the observation against the local noise.

    `snr` is a matched filter's. `strength` is what it would be if the tone stayed in one channel, and so
    stands for the tone's power.
    """

    tone: Tone
    snr: float
    strength: float

    def seen_in(self, scan: Geometry, first: Geometry) -> "Injection":
        """Return the same tone, at the same power, in a later scan than the `first` that it was drawn for."""
        later_s = (scan.start_mjd - first.start_mjd) * SECONDS_IN_DAY + (scan.tsamp_s - first.tsamp_s) / 2
        gain = math.sqrt(scan.duration_s / first.duration_s * abs(first.foff_hz / scan.foff_hz))
        return Injection(_later(self.tone, later_s), self.snr * gain, self.strength * gain)


@dataclass(frozen=True)
class Population:
    """The tones to draw: their `level`, strength or snr, is log-uniform; drift and frequency are uniform."""

    level: str
    level_range: tuple[float, float]
    max_drift_hz_s: float
    width_hz: float

    def capacity(self, geometry: Geometry, n_channels: int) -> int:
        """Return how many tones can be injected at once into so many channels."""
        shift = self._fastest_hz_s(geometry) * geometry.duration_s / abs(geometry.foff_hz)
        spacing = max(LEAST_SPACING_CHANNELS, 2 * shift, 20 * self.width_hz / abs(geometry.foff_hz))
        return max(int(n_channels / spacing), 1)

    def draw(
        self, scan: Geometry, span: Geometry, channels: range, count: int, rng: np.random.Generator
    ) -> list[Injection]:
        """Draw tones for a scan that stay in the band through `span`, which begins with it.

        Half-way through `span`, one lies in each share of `channels`.
        """
        drifts = self._fastest_hz_s(span) * rng.uniform(-1, 1, count)
        half_shifts = drifts / span.unit_drift_hz_s * (span.n_samples - 1) / 2
        reach = np.abs(drifts / span.unit_drift_hz_s) * span.n_samples / 2
        low = np.clip(channels.start, reach, span.n_channels - 1 - reach)
        high = np.clip(channels.stop - 1, reach, span.n_channels - 1 - reach)
        middles = low + (high - low) * (np.arange(count) + rng.random(count)) / count
        starts_mhz = span.frequency_mhz(middles - half_shifts)
        tones = [
            Tone(*each, self.width_hz) for each in zip(starts_mhz.tolist(), drifts.tolist(), strict=True)
        ]
        return [self._at_level(tone, log_uniform(rng, *self.level_range), scan) for tone in tones]

    def _at_level(self, tone: Tone, level: float, scan: Geometry) -> Injection:
        kept = trace_tone(tone, scan).snr / math.sqrt(scan.n_samples)
        return (
            Injection(tone, level, level / kept)
            if self.level == "snr"
            else Injection(tone, level * kept, level)
        )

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
        tone = _later(injection.tone, elapsed_s)
        ends = tone.channels(part, np.array([0, n_samples - 1]))
        if ends.max() >= 0 and ends.min() < n_channels:
            add_tone(added, part, tone, sigma, strength=injection.strength * share)
    return np.where(usable, pixels + added, pixels)


def _later(tone: Tone, elapsed_s: float) -> Tone:
    return dataclasses.replace(tone, frequency_mhz=tone.frequency_mhz + tone.drift_hz_s * elapsed_s / 1e6)
