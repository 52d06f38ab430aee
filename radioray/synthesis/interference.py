"""Interference of the shapes that telescopes see, in units of the noise, each with its exact mask."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, int]
Region = tuple[slice, slice]
Pattern = tuple[Region, np.ndarray]  # where, and an amplitude of about 1 for each pixel there that is hit

# An emitter's pixels together reach this S/N, or no flagger could be asked to find it.
_LEAST_TOTAL_SNR = 8.0
_BRIGHT_SHARE = 0.25
_FAINT_RANGE, _BRIGHT_RANGE = 12.0, 1e4


@dataclass(frozen=True)
class Emitters:
    """`least_sigma` is the faintest pixel level, and `dip_share` the share that lowers the power."""

    mean_count: float = 8.0
    least_sigma: float = 0.8
    dip_share: float = 0.3
    widest_steady: int = 6


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_interference(
    shape: Shape, emitters: Emitters, is_complex: bool, rng: np.random.Generator
) -> np.ndarray:
    """float32 or complex64 [time, channel], which is zero exactly where there is no interference."""
    added = np.zeros(shape, np.complex64 if is_complex else np.float32)
    draws: list[Callable[[], Pattern]] = [
        lambda: station(shape, emitters.widest_steady, rng),
        lambda: burst(shape, rng),
        lambda: blob(shape, rng),
        lambda: scatter(shape, rng),
        lambda: sweep(shape, rng),
    ]
    for kind in rng.choice(len(draws), rng.poisson(emitters.mean_count), p=[0.42, 0.26, 0.2, 0.08, 0.04]):
        region, pattern = draws[kind]()
        level = _level(pattern.size if draws[kind] is not draws[3] else 1, pattern, emitters, rng)
        if is_complex:
            added[region] += level * pattern * _phases(pattern.shape, rng)
        else:
            added[region] += level * pattern * (-1 if rng.random() < emitters.dip_share else 1)
    return added


def station(shape: Shape, widest: int, rng: np.random.Generator) -> Pattern:
    """A transmitter in a few channels: always on, on for stretches, or pulsed; steady, or noisy itself."""
    channels = _span(shape[1], min(widest, shape[1] / 8), rng)
    style, samples = rng.random(), np.arange(shape[0])
    if style < 0.35:
        is_on = np.ones(shape[0], bool)
    elif style < 0.85:
        is_on = np.cos(2 * np.pi * (samples / log_uniform(8, 2000, rng) + rng.random())) > rng.uniform(
            -0.8, 1
        )
    else:
        is_on = rng.random(shape[0]) < log_uniform(0.02, 0.4, rng)
    pattern = is_on[:, None] * rng.uniform(0.6, 1.2, channels.stop - channels.start)
    if rng.random() < 0.25:
        pattern = pattern * rng.gamma(2, 0.5, pattern.shape)
    return (slice(None), channels), pattern


def burst(shape: Shape, rng: np.random.Generator) -> Pattern:
    """A few samples, over the whole band or a wide part of it."""
    channels = slice(0, shape[1]) if rng.random() < 0.5 else _span(shape[1], shape[1], rng, shortest=10)
    return _filled(_span(shape[0], min(4, shape[0] / 8), rng), channels, rng) if shape[0] >= 4 else _nothing()


def blob(shape: Shape, rng: np.random.Generator) -> Pattern:
    if shape[0] < 4:
        return _nothing()
    return _filled(
        _span(shape[0], min(100, shape[0] / 4), rng), _span(shape[1], min(100, shape[1]), rng), rng
    )


def scatter(shape: Shape, rng: np.random.Generator) -> Pattern:
    pattern = np.zeros(shape, np.float32)
    count = 1 + rng.poisson(pattern.size * log_uniform(1e-4, 2e-3, rng))
    pattern.flat[rng.integers(pattern.size, size=count)] = 1
    return (slice(None), slice(None)), pattern


def sweep(shape: Shape, rng: np.random.Generator) -> Pattern:
    """A transmitter that moves through the channels, as radars and ionosondes do."""
    samples, channels = _span(shape[0], shape[0], rng, shortest=8), _span(shape[1], shape[1], rng, shortest=4)
    path = np.linspace(0, channels.stop - channels.start, samples.stop - samples.start)[
        :: rng.choice([-1, 1])
    ]
    distances = np.abs(np.arange(channels.stop - channels.start) - path[:, None])
    return (samples, channels), (distances < rng.uniform(0.5, 2)).astype(np.float32)


def _span(size: int, longest: float, rng: np.random.Generator, shortest: int = 1) -> slice:
    length = min(int(log_uniform(shortest, max(longest, shortest) + 1, rng)), size)
    start = int(rng.integers(size - length + 1))
    return slice(start, start + length)


def _filled(samples: slice, channels: slice, rng: np.random.Generator) -> Pattern:
    shape = samples.stop - samples.start, channels.stop - channels.start
    return (samples, channels), rng.gamma(4, 0.25, shape) if rng.random() < 0.25 else np.ones(shape)


def _nothing() -> Pattern:
    return (slice(0, 0), slice(0, 0)), np.zeros((0, 0))


def _level(most_pixels: int, pattern: np.ndarray, emitters: Emitters, rng: np.random.Generator) -> float:
    n_pixels = np.clip(np.count_nonzero(pattern), 1, max(most_pixels, 1))
    least = np.clip(_LEAST_TOTAL_SNR / n_pixels**0.5, emitters.least_sigma, max(emitters.least_sigma, 3.5))
    return least * log_uniform(1, _BRIGHT_RANGE if rng.random() < _BRIGHT_SHARE else _FAINT_RANGE, rng)


def _phases(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """One phase; or one that changes from sample to sample, winds with a delay, or is random in each pixel."""
    turns = rng.random(shape if rng.random() < 0.25 else (shape[0] if rng.random() < 0.4 else 1, 1))
    delay = rng.uniform(-0.06, 0.06) * (rng.random() < 0.5)
    return np.exp(2j * np.pi * (turns + delay * np.arange(shape[1])))
