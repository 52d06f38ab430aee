"""Spectrograms from many imagined telescopes, to teach a flagger what is interference and what is not.

Bandpasses, fringes, gain jitter, long-tailed noise, coarse samples and missing data are all left unflagged.
"""

from typing import Literal

import numpy as np

from radioray.synthesis.interference import Emitters, Shape, draw_interference, log_uniform
from radioray.synthesis.noise import noise_std

# `pooled` stands for the cells of Hz-wide channels, in which tones leave only a trace.
Style = Literal["power", "amplitude", "visibility", "pooled"]

_CLEAN_SHARE = 0.15
_PIXELS_PER_EMITTER = 200**2  # in a scene of this size there are about six
_POOLED_LEAST_SIGMA = 5.0
_TONE_TRACE_SIGMA = 0.7


def draw_scene(style: Style, shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, float32 or for `visibility` complex64, and their true mask."""
    count = 6 * (shape[0] * shape[1] / _PIXELS_PER_EMITTER) ** 0.35 * log_uniform(0.3, 2, rng)
    count *= rng.random() > _CLEAN_SHARE
    if style == "pooled":
        pixels, added = _cells(shape, count, rng)
    elif style == "power":
        pixels, added = _powers(shape, count, rng)
    else:
        pixels, added = _visibilities(shape, count, rng)
        pixels = np.abs(pixels) if style == "amplitude" else pixels
    pixels = pixels.astype(np.complex64 if style == "visibility" else np.float32)
    if rng.random() < 0.3:
        _blank(pixels, rng)
    return pixels, added != 0


def _powers(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    noise, sigma = _radiometer(shape, log_uniform(2, 40 if rng.random() < 0.25 else 1e7, rng), rng)
    added = draw_interference(shape, Emitters(count, dip_share=0.3 * (sigma < 0.1)), False, rng)
    pixels = noise + np.maximum(sigma * added, -0.99)
    if rng.random() < 0.3:
        wander = _smooth(shape, rng) * log_uniform(0.01, 0.3, rng)
        jitter = rng.normal(size=(shape[0], 1)) * log_uniform(0.01, 0.3, rng)
        return _digitised((pixels - 1) / sigma + wander + jitter, rng), added
    sky = np.exp(_smooth(shape, rng) * min(sigma * log_uniform(0.03, 30, rng), 0.3))
    return pixels * sky * _gain_jitter(shape, sigma, rng) * _bandpass(shape[1], sigma, rng), added


def _visibilities(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    noise = rng.standard_normal((shape[0], 2 * shape[1]), np.float32).view(np.complex64) * np.float32(
        0.5**0.5
    )
    brightness = log_uniform(0.1, 300, rng)
    sky = brightness * (
        1 + (_smooth(shape, rng) + 1j * _smooth(shape, rng)) * min(log_uniform(2, 40, rng) / brightness, 1)
    )
    fringe_turns = log_uniform(1e-4, 0.05, rng) / max(brightness / 10, 1) * rng.choice([-1, 1])
    sky = sky * np.exp(2j * np.pi * fringe_turns * np.arange(shape[0]))[:, None]
    sigma = 1 / max(brightness, 3)
    added = draw_interference(shape, Emitters(count), True, rng)
    if brightness > 5 and rng.random() < 0.4:
        # A correlator that is driven hard loses the sky in the pixels that are hit.
        added = np.maximum(
            draw_interference(shape, Emitters(count, dip_share=0.6), False, rng), -np.abs(sky)
        ) * (sky / np.abs(sky))
    delay = np.exp(2j * np.pi * (rng.random() + log_uniform(1e-4, 0.1, rng) * np.arange(shape[1])))
    return (sky * _gain_jitter(shape, sigma, rng) + noise + added) * (
        _bandpass(shape[1], sigma, rng) * delay
    ), added


def _cells(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    noise, sigma = _radiometer(shape, log_uniform(2e3, 1e6, rng), rng)
    crowding = log_uniform(0.01, 3, rng)
    noise += sigma * _TONE_TRACE_SIGMA * rng.poisson(crowding, shape[1]) * rng.uniform(0.5, 1, shape)
    emitters = Emitters(
        count, _POOLED_LEAST_SIGMA, dip_share=0, widest_steady=6 if rng.random() < 0.4 else 300
    )
    added = draw_interference(shape, emitters, False, rng)
    band = np.exp(_smooth((1, shape[1]), rng, shortest=300) * log_uniform(1e-3, 0.1, rng))
    if rng.random() < 0.8:
        band = band * _scallops(shape[1], int(2 ** rng.integers(3, 12)), rng)
    if rng.random() < 0.1:
        band[:, rng.integers(shape[1]) :] *= log_uniform(0.5, 2, rng)
    gain = 1 + rng.normal(size=(shape[0], 1)) * log_uniform(1e-4, 0.1, rng) * (rng.random() < 0.3)
    return (noise + sigma * added) * band * gain, added


def _radiometer(shape: Shape, dof: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Chi-squared noise of mean 1, and its standard deviation."""
    from setigen.distributions import chi2

    return chi2(1.0, dof, shape, seed=rng).astype(np.float32), noise_std(dof)


def _smooth(shape: Shape, rng: np.random.Generator, shortest: float = 25) -> np.ndarray:
    """A random field of about unit variance that varies over `shortest` pixels or many more."""
    times, channels = (_waves(size, log_uniform(shortest, 40 * shortest, rng), rng) for size in shape)
    return times @ rng.standard_normal((times.shape[1],) * 2, np.float32) @ channels.T


def _waves(size: int, scale: float, rng: np.random.Generator, count: int = 6) -> np.ndarray:
    angles = np.arange(size)[:, None] * rng.uniform(0, 2 / scale, count) + rng.uniform(0, 2 * np.pi, count)
    return (np.cos(angles) * (2 / count) ** 0.5).astype(np.float32)


def _gain_jitter(shape: Shape, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Changes of gain from sample to sample, shared by the whole band or by wide parts of it."""
    if rng.random() < 0.6:
        return np.ones(1, np.float32)
    jitter = rng.standard_normal((shape[0], 1), np.float32)
    if rng.random() < 0.4:
        jitter = (
            rng.standard_normal((shape[0], 6), np.float32)
            @ _waves(shape[1], log_uniform(20, 200, rng), rng).T
        )
    return np.exp(jitter * min(sigma * log_uniform(0.03, 10, rng), 0.2))


def _bandpass(n_channels: int, sigma: float, rng: np.random.Generator) -> np.ndarray:
    channels = np.arange(n_channels)
    band = np.exp(_smooth((1, n_channels), rng, shortest=15)[0] * log_uniform(0.01, 1, rng))
    if rng.random() < 0.3:  # standing waves
        band *= 1 + log_uniform(1e-3, 0.2, rng) * np.sin(
            channels * 2 * np.pi / log_uniform(6, 200, rng) + rng.uniform(0, 7)
        )
    if rng.random() < 0.3:  # each channel's own gain
        band *= np.exp(rng.normal(size=n_channels) * min(sigma * log_uniform(0.02, 10, rng), 0.2))
    if rng.random() < 0.25:
        band *= _scallops(n_channels, int(2 ** rng.integers(3, 11)), rng)
    if rng.random() < 0.3:  # the band's edges
        edge = max(n_channels * log_uniform(0.01, 0.15, rng), 2)
        band *= 1e-2 + 1 - np.exp(-((np.minimum(channels, channels[::-1]) / edge) ** rng.uniform(1.5, 6)))
    if rng.random() < 0.1:  # bands spliced together
        band[rng.integers(n_channels) :] *= log_uniform(0.5, 2, rng)
    return band.astype(np.float32)


def _scallops(n_channels: int, period: int, rng: np.random.Generator) -> np.ndarray:
    """Coarse channels' roll-off, rounded or with a cusp, and their DC spikes where those form a comb."""
    channels = np.arange(n_channels) + rng.integers(period) * (rng.random() < 0.5)
    from_edge = 0.5 - np.abs((channels + rng.choice([0, 0.5])) % period / period - 0.5)
    gain = 1 - rng.uniform(0.2, 0.9) * np.exp(
        -((from_edge / log_uniform(0.015, 0.2, rng)) ** rng.uniform(1, 3))
    )
    return gain * (1 + log_uniform(0.01, 20, rng) * (channels % period == period // 2) * (period <= 8))


def _digitised(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a pulsar backend stores it: each channel about a fixed level, in 1 to 8 bits, and clipped."""
    bits = rng.choice([1, 2, 4, 8, 8, 8])
    steps_per_sigma = {1: 1.0, 2: 1.0, 4: 2.5, 8: log_uniform(1, 30, rng)}[bits]
    z = z + rng.normal(size=z.shape[1]) * log_uniform(0.01, 0.3, rng)
    return np.clip(np.floor(z * steps_per_sigma + 2 ** (bits - 1)), 0, 2**bits - 1)


def _blank(pixels: np.ndarray, rng: np.random.Generator) -> None:
    """Earlier flags: whole channels, whole samples, a band, and single pixels."""
    n_samples, n_channels = pixels.shape
    pixels[:, rng.random(n_channels) < log_uniform(1e-3, 0.2, rng)] = np.nan
    pixels[rng.random(n_samples) < log_uniform(1e-3, 0.2, rng)] = np.nan
    pixels[rng.random(pixels.shape, np.float32) < log_uniform(1e-4, 0.2, rng)] = np.nan
    first = rng.integers(n_channels)
    pixels[
        rng.integers(n_samples) * (rng.random() < 0.5) :, first : first + rng.integers(n_channels // 4 + 1)
    ] = np.nan
