"""Spectrograms from many imagined telescopes, to teach a flagger what is interference and what is not.

Bandpasses, fringes, gain jitter, long-tailed noise, coarse samples and missing data are all left unflagged.
"""

from typing import Literal

import numpy as np

from radioray.synthesis.draws import log_uniform
from radioray.synthesis.interference import Emitters, Shape, beacon, blob, draw_interference, fading_pass
from radioray.synthesis.noise import noise_std

# `pooled` stands for the cells of Hz-wide channels, in which tones leave only a trace.
Style = Literal["power", "amplitude", "visibility", "pooled"]

# Data sets are named by this too. Raise it whenever the same seed would draw other scenes.
SCENES_VERSION = 2

_MOVING_SHARE = 0.25  # of visibilities have fast fringes or a transit
_CLEAN_SHARE = 0.15
_FLATTENED_SHARE = 0.1  # stored with the bandpass taken out, and so with a mean of 0
_TAIL_ALLOWANCE = 2.5  # interference must stand further out of noise with a long tail
_PIXELS_PER_EMITTER = 200**2  # in a scene of this size there are about eight
_PASSING_SHAPE, _PASSING_SIGMA = (128, 256), (1.5, 3.0)
_POOLED_LEAST_SIGMA = 4.5
_TONE_TRACE_SIGMA = 0.7


def draw_scene(style: Style, shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw the pixels, float32 or for `visibility` complex64, and their true mask."""
    count = 8 * (shape[0] * shape[1] / _PIXELS_PER_EMITTER) ** 0.42 * log_uniform(rng, 0.3, 2)
    count *= rng.random() > _CLEAN_SHARE
    if style == "pooled":
        pixels, added = _cells(shape, count, rng)
    elif style == "power":
        pixels, added = (_noiseless if rng.random() < 0.05 else _powers)(shape, count, rng)
    else:
        pixels, added = _visibilities(shape, count, rng)
        pixels = np.abs(pixels) if style == "amplitude" else pixels
    pixels = pixels.astype(np.complex64 if style == "visibility" else np.float32)
    if rng.random() < 0.3:
        _blank(pixels, rng)
    return pixels, added != 0


def draw_passing(is_complex: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw plain noise with what persists, fades or returns, too faint to see in one pixel; and its mask."""
    added: np.ndarray = np.zeros(_PASSING_SHAPE, np.complex64 if is_complex else np.float32)
    for draw in (blob, fading_pass, beacon) * 2:
        region, pattern = draw(_PASSING_SHAPE, rng)
        phase = np.exp(2j * np.pi * rng.random()) if is_complex else 1
        added[region] += pattern / pattern.max() * rng.uniform(*_PASSING_SIGMA) * phase
    noise = rng.standard_normal((2, *_PASSING_SHAPE), np.float32)
    return added + ((noise[0] + 1j * noise[1]) * 0.5**0.5 if is_complex else 100 + noise[0]), added != 0


def _powers(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    dof = rng.choice([2, 2, 4, 8]) if rng.random() < 0.25 else log_uniform(rng, 8, 1e7)
    noise, sigma = _radiometer(shape, dof, rng)
    if rng.random() < 0.35:
        return _digitised((noise - 1) / sigma, count, rng)
    gain, noisiness = _gain_jitter(shape, sigma, rng)
    emitters = Emitters(count, dip_share=0.35 * (sigma < 0.2))
    added = draw_interference(shape, emitters, False, rng) * (noisiness + _TAIL_ALLOWANCE * sigma)
    sky = np.exp(_smooth(shape, rng) * min(sigma * log_uniform(rng, 0.03, 30), 0.3))
    if rng.random() < _MOVING_SHARE / 2:
        sky = sky * (1 + min(sigma * log_uniform(rng, 1, 100), 3) * _transit(shape[0], rng))
    power = np.maximum(sigma * added, -0.99) * noise ** rng.integers(2)
    pixels = (noise + power) * sky * gain
    return pixels - 1 if rng.random() < _FLATTENED_SHARE else pixels * _bandpass(shape[1], sigma, rng), added


def _noiseless(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw powers as in a model of the sky, or where the noise is far below one step of the samples."""
    added = draw_interference(shape, Emitters(count, least_sigma=10, dip_share=0), False, rng)
    if rng.random() < 0.5:
        return np.rint(log_uniform(rng, 1, 200) + added), added
    return np.exp(_smooth(shape, rng) * rng.choice([0, 0.01, 0.3])) * (1.1 + added / 30), added


def _digitised(noise: np.ndarray, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Store noise as a pulsar backend does: each channel about a fixed level, in 1 to 8 bits."""
    bits, (n_samples, n_channels) = rng.choice([1, 1, 2, 4, 8, 8, 8, 8]), noise.shape
    fine = log_uniform(rng, 0.12, 30) if rng.random() < 0.65 else 21
    steps_per_sigma = {1: 1.0, 2: 1.0, 4: 2.5, 8: fine}[bits]
    added = draw_interference(noise.shape, Emitters(count * min(bits / 2, 1), dip_share=0.2), False, rng)
    added /= min(steps_per_sigma, 1)  # less than a step would leave no trace
    z = noise + added + _smooth(noise.shape, rng) * log_uniform(rng, 0.01, 0.3)
    z += rng.normal(size=(n_samples, 1)) * log_uniform(rng, 0.01, 0.2)
    z += rng.normal(size=n_channels) * log_uniform(rng, 0.01, 0.3)
    if bits > 2 and rng.random() < 0.7:
        # The backend measures each channel's mean and deviation with its interference in them.
        varying = added.std(axis=0) > 0.8
        z[:, varying] = (z - z.mean(axis=0))[:, varying] / (
            1 + added.var(axis=0)[varying] * rng.random()
        ) ** 0.5
    middle = 2 ** (bits - 1) + rng.random() * (bits > 2)
    return np.clip(np.floor(z * steps_per_sigma + middle), 0, 2**bits - 1), added


def _visibilities(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    noise = rng.standard_normal((shape[0], 2 * shape[1]), np.float32).view(np.complex64) * 0.5**0.5
    brightness = log_uniform(rng, 0.1, 300)
    sky, sigma = _fringes(shape, brightness, rng), 1 / max(brightness, 3)
    if rng.random() < _MOVING_SHARE:
        sky = sky * rng.integers(2) + sum(_source(shape, rng) for _ in range(rng.integers(1, 4)))
    gain, noisiness = _gain_jitter(shape, sigma, rng)
    if brightness > 5 and rng.random() < 0.4:
        # A correlator that is driven hard changes the sky's own amplitude, most often downwards.
        change = draw_interference(shape, Emitters(count, dip_share=0.6), False, rng) * noisiness
        added = np.maximum(change / np.abs(sky), -1) * sky
    else:
        added = draw_interference(shape, Emitters(count), True, rng) * noisiness
    delay = np.exp(2j * np.pi * (rng.random() + log_uniform(rng, 1e-4, 0.1) * np.arange(shape[1])))
    return (sky * gain + noise + added) * (_bandpass(shape[1], sigma, rng) * delay), added


def _fringes(shape: Shape, brightness: float, rng: np.random.Generator) -> np.ndarray:
    structure = (_smooth(shape, rng) + 1j * _smooth(shape, rng)) * min(log_uniform(rng, 2, 40), brightness)
    turns = log_uniform(rng, 1e-4, 0.05) / max(brightness / 10, 1) * rng.choice([-1, 1])
    return (brightness + structure) * np.exp(2j * np.pi * turns * np.arange(shape[0]))[:, None]


def _source(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Draw a source far from the phase centre. Its fringe rate grows with frequency, and it may transit."""
    samples, channels = np.ogrid[: shape[0], : shape[1]]
    rate, delay = rng.choice([-1, 1], 2) * [log_uniform(rng, 0.003, 0.4), log_uniform(rng, 0.001, 0.3)]
    turns = rate * samples * (1 + log_uniform(rng, 1e-6, 5e-4) * channels) + delay * channels + rng.random()
    beam = _transit(shape[0], rng) if rng.random() < 0.3 else 1
    return log_uniform(rng, 0.5, 50) * beam * np.exp(2j * np.pi * turns)


def _transit(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the beam's gain towards a source that crosses it, as [time, 1]."""
    return np.exp(
        -0.5 * ((np.arange(n_samples)[:, None] - rng.uniform(0, n_samples)) / log_uniform(rng, 4, 60)) ** 2
    )


def _cells(shape: Shape, count: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    noise, sigma = _radiometer(shape, log_uniform(rng, 3e2, 1e6), rng)
    tones = rng.poisson(log_uniform(rng, 0.01, 3), shape[1])
    noise += sigma * _TONE_TRACE_SIGMA * tones * rng.uniform(0.5, 1, shape)
    gain, noisiness = _gain_jitter(shape, sigma, rng, whole_band=True)
    emitters = Emitters(
        count, _POOLED_LEAST_SIGMA, dip_share=0, shares=(0.15, 0.2, 0.2, 0.03, 0.02, 0.4, 0, 0, 0)
    )
    added = draw_interference(shape, emitters, False, rng) * noisiness
    band = np.exp(_smooth((1, shape[1]), rng, shortest=300) * log_uniform(rng, 1e-3, 0.1))
    if rng.random() < 0.8:
        band = band * _scallops(shape[1], int(2 ** rng.integers(3, 12)), rng, has_spikes=False)
    if rng.random() < 0.04:
        band[:, rng.integers(shape[1]) :] *= log_uniform(rng, 0.5, 2)
    # Where the band is steep, a tone also changes which of a cell's slices lie in the middle.
    band = band + np.abs(band - np.roll(band, 1)) * np.minimum(tones, 3) / 12
    # Interference that is itself noise raises the variance with the power.
    pixels = (noise + sigma * added * noise ** rng.integers(2)) * gain
    return pixels - 1 if rng.random() < _FLATTENED_SHARE else pixels * band, added


def _radiometer(shape: Shape, dof: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Draw chi-squared noise of mean 1, and its standard deviation."""
    from setigen.distributions import chi2

    return chi2(1.0, dof, shape, seed=rng).astype(np.float32), noise_std(dof)


def _smooth(shape: Shape, rng: np.random.Generator, shortest: float = 25) -> np.ndarray:
    """Draw a field of about unit variance that varies over `shortest` pixels or many more."""
    times, channels = (_waves(size, log_uniform(rng, shortest, 40 * shortest), rng) for size in shape)
    return times @ rng.standard_normal((times.shape[1],) * 2, np.float32) @ channels.T


def _waves(size: int, scale: float, rng: np.random.Generator, count: int = 6) -> np.ndarray:
    angles = np.arange(size)[:, None] * rng.uniform(0, 2 / scale, count) + rng.uniform(0, 2 * np.pi, count)
    return (np.cos(angles) * (2 / count) ** 0.5).astype(np.float32)


def _gain_jitter(
    shape: Shape, sigma: float, rng: np.random.Generator, whole_band: bool = False
) -> tuple[np.ndarray, float]:
    """Draw a gain that changes from sample to sample, and the factor by which it hides interference."""
    if rng.random() < 0.65:
        return np.ones(1, np.float32), 1.0
    jitter = rng.standard_normal((shape[0], 1), np.float32)
    if not whole_band and rng.random() < 0.4:
        waves = _waves(shape[1], log_uniform(rng, 20, 200), rng)
        jitter = rng.standard_normal((shape[0], waves.shape[1]), np.float32) @ waves.T
    strength = min(sigma * log_uniform(rng, 0.03, 5), 0.2)
    return np.exp(jitter * strength), 1 + 3 * strength / sigma


def _bandpass(n_channels: int, sigma: float, rng: np.random.Generator) -> np.ndarray:
    channels = np.arange(n_channels)
    band = np.exp(_smooth((1, n_channels), rng, shortest=15)[0] * log_uniform(rng, 0.01, 1))
    if rng.random() < 0.3:  # standing waves
        band *= 1 + log_uniform(rng, 1e-3, 0.2) * np.sin(
            channels * 2 * np.pi / log_uniform(rng, 6, 200) + rng.uniform(0, 7)
        )
    if rng.random() < 0.3:  # each channel's own gain
        band *= np.exp(rng.normal(size=n_channels) * min(sigma * log_uniform(rng, 0.02, 10), 0.2))
    if rng.random() < 0.25:
        band *= _scallops(n_channels, int(rng.choice([8, 8, 8, 16, 32, 64, 128, 256, 1024])), rng)
    if rng.random() < 0.3:  # the band's edges
        edge = max(n_channels * log_uniform(rng, 0.01, 0.15), 2)
        band *= 1e-2 + 1 - np.exp(-((np.minimum(channels, channels[::-1]) / edge) ** rng.uniform(1.5, 6)))
    if rng.random() < 0.1:  # bands spliced together
        band[rng.integers(n_channels) :] *= log_uniform(rng, 0.5, 2)
    return band.astype(np.float32)


def _scallops(n_channels: int, period: int, rng: np.random.Generator, has_spikes: bool = True) -> np.ndarray:
    """Draw coarse channels' roll-off, rounded or with a cusp, and DC spikes where those form a comb."""
    channels = np.arange(n_channels) + rng.integers(period) * (rng.random() < 0.5)
    from_edge = 0.5 - np.abs((channels + rng.choice([0, 0.5])) % period / period - 0.5)
    gain = 1 - rng.uniform(0.2, 0.9) * np.exp(
        -((from_edge / log_uniform(rng, 0.015, 0.2)) ** rng.uniform(1, 3))
    )
    return gain * (
        1 + log_uniform(rng, 0.01, 20) * (channels % period == period // 2) * (has_spikes and period <= 8)
    )


def _blank(pixels: np.ndarray, rng: np.random.Generator) -> None:
    """Blank earlier flags: whole channels, whole samples, a band, and single pixels."""
    n_samples, n_channels = pixels.shape
    pixels[:, rng.random(n_channels) < log_uniform(rng, 1e-3, 0.2)] = np.nan
    pixels[rng.random(n_samples) < log_uniform(rng, 1e-3, 0.2)] = np.nan
    pixels[rng.random(pixels.shape, np.float32) < log_uniform(rng, 1e-4, 0.2)] = np.nan
    first = rng.integers(n_channels)
    pixels[
        rng.integers(n_samples) * (rng.random() < 0.5) :, first : first + rng.integers(n_channels // 4 + 1)
    ] = np.nan
