"""From pixels to features, by way of the plain tests, whose flags stand whatever the readout says."""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from radioray.flagging.compact.features import describe
from radioray.flagging.compact.network import Mode
from radioray.flagging.compact.records import TileFeatures
from radioray.flagging.plain.moving_sky import follow_sky
from radioray.flagging.plain.outliers import Backgrounds, outliers
from radioray.flagging.plain.plateaus import plateaus
from radioray.flagging.robust import middle, quantile
from radioray.power import LARGEST_COUNT

# Tones in a cell move it by up to its noise, so the noise of cells is taken this many times as high.
POOLED_NOISE_FACTOR = 3.0

_ROUNDING_NOISE = 0.5  # whole-number samples can't show less, and a step of one is no outlier
_REAL_BELOW = 1e-4  # an imaginary part so much smaller than the real part is an auto's rounding error
_SAMPLED_PIXELS = 1024  # from which a product's kind and scale are told
# Times the upper quartile of a product's amplitudes, and times their median. float32 would lose the noise
# in any sum with a pixel beyond these.
_ABSURD = (1e4, 1e9)
_LINEAR_BELOW = 1e-4, 6.0  # of the median amplitude, for positive data and for data about zero
# In so many samples, the share that equals the one before: above that of floats, below that of a flat model.
_LEVEL_ROWS, _TIES = 24, (0.05, 0.7)
_FEWEST_SAMPLES, _STEADIER = 4, 0.2  # in plain noise, amplitudes change 0.4 to 0.6 times as much as values
_GAIN_CHANNELS = 32  # cells from which each sample's gain is measured
_GAIN_JITTERS = 8.0  # a sample further than this many median deviations from the usual gain is a burst
_POOLED_CONTRAST = 1.5  # cells that differ by less from the usual one hold no plateau that the readout misses


class Prepared(NamedTuple):
    """Products that one readout serves. Masks are [product, time, channel]."""

    mode: Mode
    products: np.ndarray  # their indices among those given
    scene: TileFeatures
    is_certain: np.ndarray  # flagged by a plain test, or not finite
    is_blank: np.ndarray  # left out of the features
    is_lost: np.ndarray  # holds no measurement
    planes: np.ndarray  # [plane, time, product, channel], without the moving sky
    backgrounds: Backgrounds


class _Cleaned(NamedTuple):
    """Products of one type, scaled, without their moving sky, and NaN where `is_blank`."""

    products: np.ndarray
    pixels: np.ndarray
    step: np.ndarray  # between a digitiser's levels, or 0
    is_lost: np.ndarray
    is_blank: np.ndarray
    is_certain: np.ndarray


def prepare(pixels: np.ndarray, is_pooled: bool, ops: ModuleType, device: str = "cpu") -> list[Prepared]:
    """Prepare `pixels[product, time, channel]`: real, complex, or the cells that `pooling` makes."""
    with np.errstate(all="ignore"):
        is_real = _are_real(_sample(pixels))
        kinds = [
            _cleaned(pixels, is_kind, is_pooled, dtype)
            for is_kind, dtype in ((is_real, np.float32), (~is_real, np.complex64))
            if is_kind.any()
        ]
        return [_described(part, is_pooled, ops, device) for kind in kinds for part in _by_steadiness(kind)]


def _cleaned(source: np.ndarray, is_chosen: np.ndarray, is_pooled: bool, dtype: type) -> _Cleaned:
    """Copy some products, and take out what would spoil a local background."""
    are_visibilities = np.iscomplexobj(source)
    pixels: np.ndarray = np.ascontiguousarray(
        (source.real if dtype is np.float32 else source)[is_chosen], dtype
    )
    are_counts = _are_counts(_sample(pixels))
    factors, sizes = _normalize(pixels), np.abs(pixels)
    step = np.where(are_counts, factors, _scaled_step(pixels))
    is_dead, is_missing = _dead_pixels(sizes, are_counts & (not are_visibilities)), np.isnan(sizes)
    is_lost = is_dead | is_missing
    is_blank = _plain_damage(pixels, sizes, is_lost, step, is_pooled)
    _blank(pixels, is_blank)
    if is_pooled:
        pixels = _at_steady_gain(pixels[0])[None]
    else:
        follow_sky(pixels)
    # A zero is a lost visibility; but a filterbank's blanked pixels hold no interference, nor do the cells
    # in a tone's sidelobes.
    return _Cleaned(
        np.flatnonzero(is_chosen),
        pixels,
        step,
        is_lost,
        is_blank,
        is_blank if are_visibilities else is_blank & ~(is_lost if is_pooled else is_dead),
    )


def _by_steadiness(cleaned: _Cleaned) -> list[_Cleaned]:
    """Turn visibilities into amplitudes where those are far steadier, as under a phase that jumps about."""
    if not np.iscomplexobj(cleaned.pixels):
        return [cleaned]
    # Neighbours in time, or in a short scan in frequency.
    pixels = cleaned.pixels if cleaned.pixels.shape[1] >= _FEWEST_SAMPLES else cleaned.pixels.swapaxes(1, 2)
    if pixels.shape[1] < _FEWEST_SAMPLES:
        return [cleaned]
    first, second = _sample(pixels[:, :-1]), _sample(pixels[:, 1:])
    steps, changes = quantile(np.abs(np.abs(first) - np.abs(second))), quantile(np.abs(first - second))
    is_steadier = (steps < _STEADIER * changes)[:, 0]
    if not is_steadier.any():
        return [cleaned]
    amplitudes, others = (
        _Cleaned(*(part[chosen] for part in cleaned)) for chosen in (is_steadier, ~is_steadier)
    )
    return [amplitudes._replace(pixels=np.abs(amplitudes.pixels)), *[others] * bool(len(others.pixels))]


def _described(cleaned: _Cleaned, is_pooled: bool, ops: ModuleType, device: str) -> Prepared:
    pixels = cleaned.pixels
    parts = [pixels.real, pixels.imag] if np.iscomplexobj(pixels) else [pixels]
    planes = np.array([part.swapaxes(0, 1) for part in parts], order="C")
    least_noise = ops.on_device(_ROUNDING_NOISE * cleaned.step[:, 0], device)
    noise_factor = POOLED_NOISE_FACTOR if is_pooled else 1
    scene, levels = describe(ops.on_device(planes, device), ops, least_noise, noise_factor)
    backgrounds = Backgrounds(*map(ops.on_host, levels))
    is_certain = cleaned.is_certain | outliers(planes, backgrounds).swapaxes(0, 1)
    mode: Mode = "pooled" if is_pooled else "power" if len(planes) == 1 else "visibility"
    return Prepared(
        mode, cleaned.products, scene, is_certain, cleaned.is_blank, cleaned.is_lost, planes, backgrounds
    )


def _blank(pixels: np.ndarray, is_blank: np.ndarray) -> None:
    if is_blank.any():
        np.copyto(pixels, complex(np.nan, np.nan) if np.iscomplexobj(pixels) else np.nan, where=is_blank)


def _sample(pixels: np.ndarray) -> np.ndarray:
    """Return [product, pixel] from all over each product."""
    return pixels[:, *_sampled_places(*pixels.shape[1:])]


@functools.lru_cache(maxsize=64)
def _sampled_places(n_samples: int, n_channels: int) -> tuple[np.ndarray, np.ndarray]:
    size = n_samples * n_channels
    places = np.random.default_rng(0).choice(size, min(size, _SAMPLED_PIXELS), replace=False)
    return np.divmod(np.sort(places), n_channels)


def _are_real(sample: np.ndarray) -> np.ndarray:
    """Tell which products are real, as autocorrelations are, whatever their type."""
    real, imaginary = np.abs(sample.real), np.abs(sample.imag)
    return 2 * (imaginary > _REAL_BELOW * real).sum(axis=1) <= (real > 0).sum(axis=1)


def _are_counts(sample: np.ndarray) -> np.ndarray:
    """Tell which products are a digitiser's whole numbers, as bool[product, 1, 1]."""
    real = sample.real
    is_measured = ((real != np.rint(real)) | (np.abs(real) > LARGEST_COUNT)) & np.isfinite(real)
    # A few corrupt pixels don't change that.
    return (4 * is_measured.sum(axis=1) <= np.isfinite(real).sum(axis=1)).reshape(-1, 1, 1)


def _scaled_step(pixels: np.ndarray) -> np.ndarray:
    """Return each channel's step between levels if the samples are few bits that were scaled, or else 0."""
    steps = np.abs(np.diff(pixels[:, :_LEVEL_ROWS].real, axis=1))
    ties = np.count_nonzero(steps == 0, axis=(1, 2), keepdims=True) / max(steps[0].size, 1)
    is_coarse = (ties > _TIES[0]) & (ties < _TIES[1])
    if not is_coarse.any():
        return np.zeros(is_coarse.shape, np.float32)
    smallest = np.fmin.reduce(np.where(steps > 0, steps, np.nan), axis=1, keepdims=True)
    return np.where(is_coarse, np.fmax(smallest, 0), np.float32(0))


def _dead_pixels(sizes: np.ndarray, zero_is_level: np.ndarray) -> np.ndarray:
    """Mark the zeros that stand for lost data; among a digitiser's levels, only those that fill a line."""
    is_dead = sizes == 0
    if zero_is_level.any() and is_dead.any():
        blank = is_dead | np.isnan(sizes)
        is_dead &= blank.all(axis=1, keepdims=True) | blank.all(axis=2, keepdims=True) | ~zero_is_level
    return is_dead


def _normalize(pixels: np.ndarray) -> np.ndarray:
    """Scale each product by a power of two, to a median amplitude near 1. Return the factors."""
    exponents = np.frexp(_amplitude_quantile(pixels, 0.5))[1]
    factors = np.ldexp(np.float32(1), np.clip(-exponents, -126, 126))
    pixels.view(np.float32)[...] *= factors
    return factors


def _amplitude_quantile(pixels: np.ndarray, share: float) -> np.ndarray:
    sizes = np.abs(_sample(pixels))
    return quantile(np.where((sizes > 0) & (sizes < np.inf), sizes, np.nan), share)[..., None]


def _plain_damage(
    pixels: np.ndarray, sizes: np.ndarray, is_lost: np.ndarray, step: np.ndarray, is_pooled: bool
) -> np.ndarray:
    """Mark what would spoil any local background: missing and absurd pixels, plateaus and dropouts."""
    limit = np.fmin(_ABSURD[0] * _amplitude_quantile(pixels, 0.75), _ABSURD[1])
    is_damaged = is_lost | (sizes > limit)
    if is_pooled and not np.fmax.reduce(sizes, axis=None) > _POOLED_CONTRAST * _amplitude_quantile(
        pixels, 0.5
    ):
        return is_damaged
    amplitudes = sizes if np.iscomplexobj(pixels) else pixels
    if step.any():  # A profile of whole numbers sticks to one, and then jumps.
        amplitudes = amplitudes + step * _dither(pixels.shape[1:])
    if is_damaged.any():
        amplitudes = np.where(is_damaged, np.float32(np.nan), amplitudes)
    is_signed = (_sample(amplitudes) < 0).any(axis=1).reshape(-1, 1, 1)
    floor = np.maximum(np.where(is_signed, _LINEAR_BELOW[1], _LINEAR_BELOW[0]), step, dtype=np.float32)
    return is_damaged | plateaus(amplitudes, floor)


@functools.lru_cache(maxsize=4)
def _dither(shape: tuple[int, ...]) -> np.ndarray:
    return 2 * np.random.default_rng(0).random(shape, np.float32)


def _at_steady_gain(cells: np.ndarray) -> np.ndarray:
    """Divide out the gain's ordinary jitter, which a cell's small noise would otherwise show as bursts."""
    if cells.shape[1] < _GAIN_CHANNELS:
        return cells
    sampled = cells[:, :: cells.shape[1] // _GAIN_CHANNELS]
    levels = middle(sampled)
    if (levels <= 0).any():
        return cells
    gains = middle(sampled / levels, axis=1)
    usual = middle(gains)
    allowed = np.minimum(_GAIN_JITTERS * middle(np.abs(gains - usual)), 0.9 * usual)
    return cells / np.fmin(np.fmax(gains, usual - allowed), usual + allowed)
