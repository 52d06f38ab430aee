"""Interference of the shapes that telescopes see, in units of the noise, each with its exact mask."""

from dataclasses import dataclass

import numpy as np

from radioray.synthesis.draws import log_uniform

Shape = tuple[int, int]
Region = tuple[slice, slice]
Pattern = tuple[Region, np.ndarray]  # where, and an amplitude of about 1 for each pixel there that is hit

# An emitter's pixels reach this S/N together, or the next alone; a fainter one can't be asked for.
_LEAST_TOTAL_SNR = 8.0
_LONE_PIXEL_SIGMA = 3.5
_BRIGHT_SHARE = 0.2
_FADED_SHARE = 0.5  # of its level, at which a fading transmitter ends
_FAINT_RANGE, _BRIGHT_RANGE = 8.0, 1e4


@dataclass(frozen=True)
class Emitters:
    """A scene's transmitters. `least_sigma` is the faintest level; `dip_share` of them lower the power."""

    mean_count: float = 8.0
    least_sigma: float = 1.0
    dip_share: float = 0.3
    # Of stations, bursts, blobs, scatter, sweeps, plateaus, passes, beacons and crowds.
    shares: tuple[float, ...] = (0.24, 0.18, 0.29, 0.05, 0.02, 0.03, 0.09, 0.07, 0.03)


def draw_interference(
    shape: Shape, emitters: Emitters, is_complex: bool, rng: np.random.Generator
) -> np.ndarray:
    """Draw float32 or complex64 [time, channel], which is zero exactly where there is no interference."""
    added = np.zeros(shape, np.complex64 if is_complex else np.float32)
    for draw in rng.choice(np.array(_DRAWS), rng.poisson(emitters.mean_count), p=emitters.shares):
        region, pattern = draw(shape, rng)
        level = _level(1 if draw is scatter else int(np.count_nonzero(pattern)), emitters.least_sigma, rng)
        if is_complex:
            added[region] += level * pattern * _phases(pattern.shape, rng)
        else:
            added[region] += level * pattern * (-1 if rng.random() < emitters.dip_share else 1)
    return added


def station(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a transmitter in a few channels: always on, on for stretches, or pulsed; perhaps modulated."""
    if shape[1] < 8:
        return _nothing()
    channels = _span(shape[1], min(6, shape[1] / 8), rng)
    style, samples = rng.random(), np.arange(shape[0])
    if style < 0.3:
        is_on = np.ones(shape[0], bool)
    elif style < 0.75:
        is_on = np.cos(2 * np.pi * (samples / log_uniform(rng, 8, 2000) + rng.random())) > rng.uniform(
            -0.8, 1
        )
    else:
        is_on = rng.random(shape[0]) < log_uniform(rng, 0.02, 0.4)
    pattern = is_on[:, None] * rng.uniform(0.6, 1.2, channels.stop - channels.start)
    if rng.random() < 0.25:
        pattern = pattern * rng.gamma(2, 0.5, pattern.shape)
    if rng.random() < 0.2:
        pattern = pattern * (1 + rng.uniform(0.3, 0.9) * np.sin(samples * log_uniform(rng, 0.05, 2)))[:, None]
    return (slice(None), channels), pattern


def burst(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a few samples, over the whole band or a wide part of it."""
    if shape[0] < 2:
        return _nothing()
    # In so few samples, a burst over most of the band is a change of gain.
    widest = shape[1] if shape[0] >= 4 else shape[1] / 3
    channels = (
        slice(0, shape[1])
        if shape[0] >= 4 and rng.random() < 0.3
        else _span(shape[1], widest, rng, min(20, int(widest)))
    )
    return _filled(
        _span(shape[0], min(rng.choice([4, 30], p=[0.9, 0.1]), max(shape[0] / 8, min(shape[0] / 4, 2))), rng),
        channels,
        rng,
    )


def blob(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw anything from a short line in one channel to a large patch."""
    if shape[0] < 4:
        return _nothing()
    samples = _span(shape[0], min(100, shape[0] / 3), rng, shortest=2)
    return _filled(samples, _span(shape[1], min(rng.choice([3, 16, 100]), shape[1]), rng), rng)


def scatter(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw single pixels."""
    pattern = np.zeros(shape, np.float32)
    count = 1 + rng.poisson(pattern.size * log_uniform(rng, 1e-4, 2e-3))
    pattern.flat[rng.integers(pattern.size, size=count)] = 1
    return (slice(None), slice(None)), pattern


def sweep(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a transmitter that moves through the channels, as radars and ionosondes do."""
    samples, channels = _span(shape[0], shape[0], rng, shortest=8), _span(shape[1], shape[1], rng, shortest=4)
    path = np.linspace(0, channels.stop - channels.start, samples.stop - samples.start)[
        :: rng.choice([-1, 1])
    ]
    distances = np.abs(np.arange(channels.stop - channels.start) - path[:, None])
    return (samples, channels), (distances < rng.uniform(0.5, 2)).astype(np.float32)


def plateau(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a transmitter that is always on, in up to an eighth of the band, well above any ripple."""
    if shape[1] < 8:
        return _nothing()
    region, pattern = _filled(slice(0, shape[0]), _span(shape[1], shape[1] / 8, rng), rng)
    return region, 2 * pattern


def fading_pass(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a transmitter that comes and fades, as one reflected by a meteor's trail or an aircraft does."""
    if min(shape) < 8:
        return _nothing()
    samples = _span(shape[0], min(80, shape[0] / 2), rng, shortest=5)
    widest = min(rng.choice([3, 30, 200]), shape[1] / 3)
    channels = _span(shape[1], widest, rng, shortest=int(widest / 4) + 1)
    progress = np.linspace(0, 1, samples.stop - samples.start)
    envelope = np.exp(-4 * progress) if rng.random() < 0.5 else np.sin(np.pi * progress) ** 2
    strength = _FADED_SHARE * (1 + log_uniform(rng, 0.3, 10) * envelope)
    return (samples, channels), strength[:, None] * np.ones(channels.stop - channels.start)


def beacon(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a transmitter that returns to the same channels, for a few samples at a time."""
    if shape[0] < 16 or shape[1] < 8:
        return _nothing()
    samples = _span(shape[0], shape[0], rng, shortest=16)
    channels = _span(shape[1], min(rng.choice([3, 60]), shape[1] / 4), rng)
    period = log_uniform(rng, 3, 30)
    is_on = np.arange(samples.stop - samples.start) % period < max(rng.uniform(0.1, 0.5) * period, 1)
    return (samples, channels), is_on[:, None] * np.ones(channels.stop - channels.start)


def crowd(shape: Shape, rng: np.random.Generator) -> Pattern:
    """Draw a broadcast band: many stations side by side, some far stronger than others."""
    if shape[1] < 64:
        return _nothing()
    channels = _span(shape[1], min(200, shape[1] / 2), rng, shortest=20)
    width = channels.stop - channels.start
    stations = (rng.random(width) < rng.uniform(0.03, 0.15)) * 2 * 300 ** (rng.random(width) ** 2)
    spilt = np.convolve(stations, [rng.choice([0, 0.1]), 1, rng.uniform(0, 1)], "same")
    return (slice(None), channels), np.where(spilt > 1, spilt, 0) * rng.uniform(0.8, 1.2, (shape[0], width))


_DRAWS = (station, burst, blob, scatter, sweep, plateau, fading_pass, beacon, crowd)


def _span(size: int, longest: float, rng: np.random.Generator, shortest: int = 1) -> slice:
    shortest = max(shortest, 1)
    length = min(int(log_uniform(rng, shortest, max(longest, shortest) + 1)), size)
    start = int(rng.integers(size - length + 1))
    return slice(start, start + length)


def _filled(samples: slice, channels: slice, rng: np.random.Generator) -> Pattern:
    shape = samples.stop - samples.start, channels.stop - channels.start
    return (samples, channels), rng.gamma(4, 0.25, shape) if rng.random() < 0.25 else np.ones(shape)


def _nothing() -> Pattern:
    return (slice(0, 0), slice(0, 0)), np.zeros((0, 0))


def _level(n_pixels: float, least_sigma: float, rng: np.random.Generator) -> float:
    least = max(min(_LEAST_TOTAL_SNR / max(n_pixels, 1) ** 0.5, _LONE_PIXEL_SIGMA), least_sigma)
    return least * log_uniform(rng, 1, _BRIGHT_RANGE if rng.random() < _BRIGHT_SHARE else _FAINT_RANGE)


def _phases(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw one phase; or one that changes with each sample, winds with a delay, or is wholly random."""
    turns = rng.random(shape if rng.random() < 0.25 else (shape[0] if rng.random() < 0.4 else 1, 1))
    delay = rng.uniform(-0.06, 0.06) * (rng.random() < 0.5)
    return np.exp(2j * np.pi * (turns + delay * np.arange(shape[1])))
