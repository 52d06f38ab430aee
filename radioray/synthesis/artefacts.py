"""Add what real bands hold that is no signal: hot pixels, blips, bursts and features of the bandpass."""

import numpy as np

from radioray.synthesis.draws import log_uniform
from radioray.synthesis.emitters import Rng


def add_hot_pixels(pixels: np.ndarray, sigma: float, rng: Rng) -> None:
    """Add lone pixels of 6 standard deviations and up, at up to one in a thousand."""
    count = rng.poisson(pixels.size * log_uniform(rng, 1e-5, 1e-3))
    heights = np.exp(rng.uniform(np.log(6), np.log(log_uniform(rng, 20, 1e5)), count))
    pixels[rng.integers(len(pixels), size=count), rng.integers(pixels.shape[1], size=count)] += (
        sigma * heights
    )


def add_blips(pixels: np.ndarray, sigma: float, rng: Rng) -> None:
    """Add flashes of one sample, 2 to 60 channels wide, at up to one in 3,000 pixels."""
    n_samples, n_channels = pixels.shape
    for _ in range(rng.poisson(pixels.size * log_uniform(rng, 2e-5, 3e-4))):
        width, centre = log_uniform(rng, 2, 60), rng.uniform(0, n_channels)
        channels = np.arange(max(int(centre - 2 * width), 0), min(int(centre + 2 * width) + 1, n_channels))
        height = sigma * log_uniform(rng, 3, 300)
        pixels[rng.integers(n_samples), channels] += height * 0.5 ** ((2 * (channels - centre) / width) ** 2)


def add_bursts(pixels: np.ndarray, sigma: float, rng: Rng) -> None:
    """Add bursts that last at most a fifth of the observation, from 60 channels to the whole band wide."""
    n_samples, n_channels = pixels.shape
    for _ in range(rng.integers(1, 8)):
        length = rng.integers(1, max(n_samples // 5, 1) + 1)
        first = rng.integers(n_samples - length + 1)
        offsets = (
            2 * (np.arange(n_channels) - rng.uniform(0, n_channels)) / log_uniform(rng, 60, 2 * n_channels)
        )
        spectrum = 0.5 ** (offsets**2) if rng.random() < 0.5 else np.abs(offsets) < 1
        texture = rng.gamma(shape := log_uniform(rng, 2, 1000), 1 / shape, (length, n_channels))
        pixels[first : first + length] += sigma * log_uniform(rng, 0.5, 100) * spectrum * texture


def carrier_gain(n_channels: int, centre: float, width: float, level: float, edge: float = 0.2) -> np.ndarray:
    """Return each channel's gain under a flat-topped, noise-like carrier of `level` times the system's noise.

    Each of its sides falls over the share `edge` of its width.
    """
    inside = (0.5 - np.abs(np.arange(n_channels) - centre) / width) / edge
    return (1 + level * (1 + np.sin(np.pi * np.clip(inside, -0.5, 0.5))) / 2).astype(np.float32)


def bandpass_features(n_channels: int, rng: Rng) -> np.ndarray:
    """Return each channel's gain: a slope, with ripple, steps, notches and wide bumps."""
    channels = np.arange(n_channels)
    gain = np.exp(rng.normal(0, 0.2) * channels / n_channels)
    if rng.random() < 0.5:
        gain *= 1 + log_uniform(rng, 0.003, 0.15) * np.sin(channels * 2 * np.pi / log_uniform(rng, 300, 5000))
    for _ in range(rng.integers(1, 7)):
        offsets, kind = channels - rng.uniform(0, n_channels), rng.integers(3)
        if kind == 0:
            gain *= np.exp(rng.normal(0, 0.15) * np.tanh(offsets / log_uniform(rng, 0.1, 200)))
        elif kind == 1:
            gain *= 1 - rng.uniform(0.05, 0.8) * 0.5 ** ((2 * offsets / log_uniform(rng, 5, 600)) ** 2)
        else:
            gain *= 1 + log_uniform(rng, 0.02, 0.5) * 0.5 ** (
                (2 * offsets / log_uniform(rng, 350, 2000)) ** 2
            )
    return gain.astype(np.float32)
