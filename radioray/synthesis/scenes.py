"""Realistic scenes for the detector: signals of many families among artefacts, with the truth."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from radioray.spectrogram import Spectrogram
from radioray.synthesis import artefacts
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.emitters import FAMILIES, Emitter, Rng, plain_tone
from radioray.synthesis.noise import GBT_FOFF_HZ, GBT_TSAMP_S, noise_std, radiometer_noise, roll_off

CHANNELS = 2**14


@dataclass(frozen=True, eq=False)
class Scene:
    frame: Spectrogram
    max_drift: float
    emitters: list[Emitter]
    families: list[str]

    def identify(self, centres: np.ndarray, fwhm: np.ndarray, snr: np.ndarray) -> np.ndarray:
        """For each track, given as `centres[track, sample]`, the index of its emitter, or -1 if it is false.

        An emitter is given to one track, the strongest that lies along it: a second hit on it is false.
        """
        owners = np.full(len(centres), -1)
        distances = np.array([_distances(emitter, centres, fwhm) for emitter in self.emitters])
        for track in np.argsort(-snr) if self.emitters else ():
            nearest = distances[:, track].argmin()
            if distances[nearest, track] < 1:
                owners[track], distances[nearest] = nearest, np.inf
        return owners


def _distances(emitter: Emitter, centres: np.ndarray, fwhm: np.ndarray) -> np.ndarray:
    """How far tracks lie from the emitter while it is on, over what can be asked of a straight line."""
    samples = np.flatnonzero(emitter.lit)
    truth = emitter.centres[samples]
    bend = np.ptp(truth - np.polyval(np.polyfit(samples, truth, 1), samples)) if len(samples) > 2 else 0
    tolerance = 1.5 + 0.5 * (emitter.fwhm + np.abs(np.diff(emitter.edges)).mean()) + 1.5 * bend
    return np.abs(centres[:, samples] - truth).mean(1) / (tolerance + 0.1 * fwhm)


def make_scene(rng: Rng, families: Mapping[str, float], with_artefacts: bool = True) -> Scene:
    """`families` gives the relative frequency of each family of `emitters.FAMILIES`."""
    n_samples, dof, max_slope = _instrument(rng)
    pixels, sigma = radiometer_noise((n_samples, CHANNELS), dof, rng), noise_std(dof)
    shares = np.array(list(families.values())) / sum(families.values())
    emitters, names, steepest = [], [], max_slope
    for family in rng.choice(list(families), int(log_uniform(rng, 6, 30)), p=shares):
        for emitter in FAMILIES[family](rng, plain_tone(rng, rng.uniform(0, CHANNELS), n_samples, max_slope)):
            if 0 < emitter.centres[emitter.lit].mean() < CHANNELS:
                emitter.trace(CHANNELS).scaled(sigma).add_to(pixels)
                emitters.append(emitter)
                names.append(str(family))
                steepest = max(steepest, abs(np.polyfit(np.arange(n_samples + 1), emitter.edges, 1)[0]))
    if with_artefacts:
        _add_artefacts(pixels, sigma, rng)
    frame = Spectrogram(pixels, 1500.1, GBT_FOFF_HZ, GBT_TSAMP_S)
    return Scene(frame, 1.05 * steepest * abs(frame.geometry.unit_drift_hz_s), emitters, names)


def _instrument(rng: Rng) -> tuple[int, float, float]:
    """Samples, degrees of freedom and steepest drift in channels a sample: GBT's, the paper's, or any."""
    n_samples = int(log_uniform(rng, 3, 100))
    other = n_samples, log_uniform(rng, 4, 2000), log_uniform(rng, 1, min(40, 1000 / n_samples))
    return [(16, 204.0, 26.2), (32, 8.0, 32.0), other][rng.choice(3, p=[0.55, 0.15, 0.3])]


def _add_artefacts(pixels: np.ndarray, sigma: float, rng: Rng) -> None:
    if rng.random() < 0.5:
        artefacts.add_hot_pixels(pixels, sigma, rng)
    if rng.random() < 0.5:
        artefacts.add_bursts(pixels, sigma, rng)
    if rng.random() < 0.5:
        pixels *= artefacts.bandpass_features(CHANNELS, rng)
    if rng.random() < 0.2:
        pixels *= roll_off(CHANNELS, 2 ** int(rng.integers(10, 15)))
    if rng.random() < 0.1:
        pixels[rng.integers(len(pixels), size=len(pixels) // 6)] = np.nan
