"""Make realistic scenes for the detector: signals of many families among artefacts, with the truth."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from radioray.spectrogram import Spectrogram
from radioray.synthesis import artefacts
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.emitters import FAMILIES, Emitter, Rng, plain_tone
from radioray.synthesis.noise import GBT_FOFF_HZ, GBT_TSAMP_S, noise_std, radiometer_noise, roll_off
from radioray.synthesis.voltages import record_voltages

CHANNELS = 2**14
# Up to this many degrees of freedom, a signal's beating with the noise changes how it looks.
MOST_VOLTAGE_DOF = 4.0


@dataclass(frozen=True, eq=False)
class Scene:
    frame: Spectrogram
    max_drift: float
    emitters: list[Emitter]
    families: list[str]

    def identify(
        self, centres: np.ndarray, first: np.ndarray, stop: np.ndarray, fwhm: np.ndarray, snr: np.ndarray
    ) -> np.ndarray:
        """Return the index of each track's emitter, or -1 if it is false.

        The tracks are at `centres[track, sample]`, and are lit from `first` up to `stop`.
        An emitter is given to one track, the strongest that lies along it: a second hit on it is false.
        """
        owners = np.full(len(centres), -1)
        samples = np.arange(centres.shape[1])
        lit = (samples >= first[:, None]) & (samples < stop[:, None])
        distances = np.array([track_distances(emitter, centres, lit, fwhm) for emitter in self.emitters])
        for track in np.argsort(-snr) if self.emitters else ():
            nearest = distances[:, track].argmin()
            if distances[nearest, track] < 1:
                owners[track], distances[nearest] = nearest, np.inf
        return owners


def track_distances(emitter: Emitter, centres: np.ndarray, lit: np.ndarray, fwhm: np.ndarray) -> np.ndarray:
    """Return how far tracks lie from the emitter while both are lit, over what a straight line could do."""
    samples = np.flatnonzero(emitter.lit)
    truth = emitter.centres[samples]
    bend = np.ptp(truth - np.polyval(np.polyfit(samples, truth, 1), samples)) if len(samples) > 2 else 0
    tolerance = 1.5 + 0.5 * (emitter.fwhm + np.abs(np.diff(emitter.edges)).mean()) + 1.5 * bend
    shared = lit[:, samples].sum(1)
    apart = (np.abs(centres[:, samples] - truth) * lit[:, samples]).sum(1) / np.maximum(shared, 1)
    return np.where(shared >= min(2, len(samples)), apart / (tolerance + 0.1 * fwhm), np.inf)


def make_scene(rng: Rng, families: Mapping[str, float], with_artefacts: bool = True) -> Scene:
    """Draw a scene. `families` gives the relative frequency of each family of `emitters.FAMILIES`."""
    n_samples, dof, max_slope = _instrument(rng)
    shares = np.array(list(families.values())) / sum(families.values())
    emitters, names, steepest = [], [], max_slope
    for family in rng.choice(list(families), int(log_uniform(rng, 6, 30)), p=shares):
        for emitter in FAMILIES[family](rng, plain_tone(rng, rng.uniform(0, CHANNELS), n_samples, max_slope)):
            if 0 < emitter.centres[emitter.lit].mean() < CHANNELS:
                emitters.append(emitter)
                names.append(str(family))
                steepest = max(steepest, abs(np.polyfit(np.arange(n_samples + 1), emitter.edges, 1)[0]))
    pixels = _record(emitters, n_samples, dof, rng)
    if with_artefacts:
        _add_artefacts(pixels, noise_std(dof), rng)
    frame = Spectrogram(pixels, 1500.1, GBT_FOFF_HZ, GBT_TSAMP_S)
    return Scene(frame, 1.05 * steepest * abs(frame.geometry.unit_drift_hz_s), emitters, names)


def _record(emitters: list[Emitter], n_samples: int, dof: float, rng: Rng) -> np.ndarray:
    """Return noise with the emitters in it. Spectra with little averaging are made from voltages."""
    if dof <= MOST_VOLTAGE_DOF:
        return record_voltages(emitters, (n_samples, CHANNELS), round(dof / 2), rng)
    pixels = radiometer_noise((n_samples, CHANNELS), dof, rng)
    for emitter in emitters:
        emitter.trace(CHANNELS).scaled(noise_std(dof)).add_to(pixels)
    return pixels


def _instrument(rng: Rng) -> tuple[int, float, float]:
    """Draw samples, degrees of freedom and steepest slope: the GBT's, the paper's, unaveraged, or any."""
    n_samples = int(log_uniform(rng, 3, 100))
    other = n_samples, log_uniform(rng, 4, 2000), log_uniform(rng, 1, min(40, 1000 / n_samples))
    unaveraged = int(log_uniform(rng, 16, 100)), rng.choice([2.0, 4.0]), log_uniform(rng, 0.2, 2)
    return [(16, 204.0, 26.2), (32, 8.0, 32.0), unaveraged, other][rng.choice(4, p=[0.5, 0.12, 0.1, 0.28])]


def _add_artefacts(pixels: np.ndarray, sigma: float, rng: Rng) -> None:
    if rng.random() < 0.5:
        artefacts.add_hot_pixels(pixels, sigma, rng)
    if rng.random() < 0.15:
        artefacts.add_blips(pixels, sigma, rng)
    if rng.random() < 0.5:
        artefacts.add_bursts(pixels, sigma, rng)
    if rng.random() < 0.5:
        pixels *= artefacts.bandpass_features(CHANNELS, rng)
    if rng.random() < 0.2:
        pixels *= roll_off(CHANNELS, 2 ** int(rng.integers(10, 15)))
    if rng.random() < 0.1:
        pixels[rng.integers(len(pixels), size=len(pixels) // 6)] = np.nan
