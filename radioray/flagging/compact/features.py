"""What the flagger knows of each pixel: residuals against a robust background, in units of the noise.

This module works on blocks of about 16 samples, where there are few numbers, and on either kind of array:
`ops` is `kernels` for NumPy, or `twin` for torch. Those modules add what differs from pixel to pixel.
Several products are described at once, each by its own pixels alone: the last axes are [product, channel].
"""

from types import ModuleType

import numpy as np

from radioray.flagging.blocks import Grid, block_grid
from radioray.flagging.compact.records import Array, TileFeatures
from radioray.flagging.plain.outliers import Backgrounds
from radioray.flagging.robust import MEDIAN, MIDDLE

# The factors and quantiles below are not tuned: the readout learns what to make of each feature.

REACH_CHANNELS = 48  # of the widest background

_QUIET = (0.2, 0.5)
_BROAD = (0.1, 0.9)
_LOWER = (0.0, 0.75)
_UPPER = (0.75, 0.9)
_LOWER_MEAN_SIGMA = 0.515  # the mean of the smaller three quarters of |z| for Gaussian noise
_LEVEL_NOISE = 0.2  # about the typical error of a block's level, in units of a pixel's noise
_PATCH_NOISE = 0.03  # and of its mean over 45 channels
_BAND_SAMPLES = 24  # channels that stand for the whole band
_MIN_SAMPLES = 4  # to measure the noise along time
_ROUNDING = 2e-6  # relative; float32 can't show noise below it
_LINE_OVER_QUIET = 16  # about 7 σ; a channel further out is no measure of the noise
_STILL_SIGMA = 0.5  # a block's level moves less than this by noise alone


def describe(
    planes: Array, ops: ModuleType, least_noise: Array, noise_factor: float = 1.0
) -> tuple[TileFeatures, Backgrounds]:
    """Return the features of float32 `planes[plane, time, product, channel]`, and their backgrounds.

    NaN is missing. The noise is multiplied by `noise_factor`, and is at least `least_noise`.
    """
    xp, n_samples, grid = ops.xp, planes.shape[1], block_grid(planes.shape[1])
    level = xp.stack([ops.block_middle(plane, grid.edges, MIDDLE) for plane in planes])
    if n_samples < _MIN_SAMPLES:
        level = _without_bursts(planes, level, ops)
    steady = _narrow_part(level, ops)
    spread = _spread(ops.less_background(planes, level, grid), steady, grid, ops)
    brightness = _over_blocks(xp.abs(level).sum(0), MIDDLE, ops)
    own_noise, least = _over_blocks(spread, (0.15, 0.65), ops), _ROUNDING * brightness + least_noise
    noise = xp.fmax(noise_factor * ops.running_middle(own_noise, 10, 1, MIDDLE), least)
    transient_scale = 1 / xp.fmax(_believed_noise(noise, noise_factor * own_noise, n_samples, ops), least)

    slow = (level - xp.stack([_over_blocks(plane, MEDIAN, ops) for plane in level])[:, None]) / noise
    brief = _brief_part(slow, ops)
    passing = (brief + _passing_part(slow - brief, ops)) * noise
    transient = ops.less_background(planes, level - passing, grid)
    standing = steady / noise

    narrow_context, roughness = _narrow_context(standing, ops)
    row_means, channel_power = ops.clipped_means(transient, transient_scale)
    rows, band_context = _row_features(row_means, planes.shape[-1], ops)
    context = [*narrow_context, *_wide_context(level, noise, ops), *_slow_context(slow, ops)]
    context += [*_noise_context(spread / noise, own_noise / noise, ops), 4 * channel_power, *band_context]
    # Noise that is a large part of the level has a long tail, and rounded samples have none.
    context += [8 * noise / (noise + brightness), 4 * least / noise, 4 / n_samples**0.5]
    context += _patch_context(slow, ops)
    scales = transient_scale, 1 / (noise * xp.sqrt(1 + roughness**2))
    scene = TileFeatures(
        grid, transient, steady - passing, ops.or_zero(standing), *scales, ops.squashed(context), rows
    )
    lasting = (slow * noise - passing) * _stillness(slow, ops)
    return scene, Backgrounds(level, level - steady, level - passing - lasting, 1 / scales[0], 1 / scales[1])


def _stillness(slow: Array, ops: ModuleType) -> Array:
    """Return [product, 1]: near 1 where the levels move only by their noise, and 0 where the sky does."""
    sampled = _size(_across_band(slow, ops), ops)
    return 1 - _above(_over_blocks(_over_blocks(sampled, MIDDLE, ops), MIDDLE, ops)[:, None] / _STILL_SIGMA)


def _without_bursts(planes: Array, level: Array, ops: ModuleType) -> Array:
    """Return the level of samples too few to outvote a burst: the faintest one's, where they differ."""
    xp, change = ops.xp, planes - level
    shared = ops.running_middle(change, 4, 1, MIDDLE)
    usual = ops.running_middle(_size(change - shared, ops), 8, 3, MIDDLE)
    differs = _above(xp.amax(_size(shared, ops), 0) / (1.5 * xp.amax(usual, 0)))
    amplitudes = ops.running_middle(planes[0] if len(planes) == 1 else _size(planes, ops), 4, 1, _BROAD)
    is_faintest = amplitudes == xp.amin(amplitudes, 0)
    return level + ops.or_zero(differs * (change * is_faintest).sum(1) / is_faintest.sum(0))[:, None]


def _believed_noise(around: Array, own: Array, n_samples: int, ops: ModuleType) -> Array:
    """Return a channel's noise: its neighbours', but for what the error of its estimate can't explain."""
    error = 2 / n_samples**0.5
    return ops.xp.fmin(ops.xp.fmax(around, own / (1 + error)), own * (1 + 2 * error))


def _narrow_part(level: Array, ops: ModuleType) -> Array:
    """Return what stands out from the 21 channels around. A second pass takes out the band's curvature."""
    slopes = (_shifted(level, 1, ops) - _shifted(level, -1, ops)) / 2
    slopes = ops.or_zero(ops.running_middle(slopes, 7, 1, MIDDLE))
    narrow = level - ops.running_middle(level, 10, 1, (0.38, 0.62), slopes)
    return narrow - ops.running_middle(narrow, 7, 1, (0.42, 0.58))


def _brief_part(slow: Array, ops: ModuleType) -> Array:
    """Return what a block's level owes to interference of any width in at most two blocks of seven."""
    windows = _windows_of_blocks(slow, 3).swapaxes(0, 1).reshape(7, -1)
    low, middle, high = (
        _over_blocks(windows, (rank / 7, (rank + 1) / 7), ops).reshape(slow.shape) for rank in (2, 3, 4)
    )
    # At the peak of a smooth transit, the levels around differ among themselves more than the peak does.
    stands_out = _above(_size(slow - middle, ops) / (0.8 + 4 * _size(high - low, ops)))
    return ops.or_zero((slow - middle) * stands_out)


def _passing_part(slow: Array, ops: ModuleType) -> Array:
    """Return what a block's level owes to interference shorter than the tile and narrower than the sky.

    `slow` is the level less its median over the tile. Its narrow part is noise or interference where it is
    usually small, or far larger than usual; elsewhere it is the sky's own change.
    """
    narrow = slow - ops.running_middle(slow, 8, 3, (0.35, 0.65))
    size = _size(narrow, ops)
    usual = ops.running_middle(size, 8, 3, (0.3, 0.6))
    is_sky = _above(usual / 0.45) * (1 - _above(size / (4 * usual)))
    return ops.or_zero(narrow * (1 - is_sky))


def _above(ratio: Array) -> Array:
    """Rise smoothly from 0 to 1 as the ratio passes 1."""
    square = ratio * ratio
    return 1 - 1 / (1 + square * square)


def _spread(transient: Array, steady: Array, grid: Grid, ops: ModuleType) -> Array:
    """Return each block's noise, of all planes together; measured across channels if samples are few."""
    if transient.shape[1] < _MIN_SAMPLES:
        sizes = ops.xp.abs(transient - ops.running_middle(transient, 10, 1, MIDDLE) + steady)
        quiet = ops.running_middle(sizes, 8, 3, _QUIET)
        sizes = ops.xp.where((sizes > _LINE_OVER_QUIET * quiet) & (quiet > 0), quiet, sizes)
        across = ops.running_middle(sizes, 10, 1, _LOWER)
        return across.mean(1).sum(0)[None] / (_LOWER_MEAN_SIGMA * len(transient) ** 0.5)
    spreads = [
        ops.block_middle(plane, grid.edges, _LOWER, _MIN_SAMPLES, absolute=True) for plane in transient
    ]
    return sum(spreads) / (_LOWER_MEAN_SIGMA * len(transient) ** 0.5)


def _narrow_context(steady: Array, ops: ModuleType) -> tuple[list[Array], Array]:
    """List evidence of a transmitter in a channel or two: over a block, five blocks and the tile."""
    xp = ops.xp
    size = _size(steady, ops)
    typical = _over_blocks(size, _BROAD, ops)
    roughness = ops.running_middle(typical, 16, 1, MIDDLE)
    floor = _LEVEL_NOISE + roughness
    lasting = _size(_windows_of_blocks(ops.or_zero(steady), 2).sum(1), ops) / (5**0.5 * floor)
    mean = xp.stack([_over_blocks(plane, _BROAD, ops) for plane in steady])
    mean = mean - ops.running_middle(mean, 3, 1, (0.45, 0.55)) * (_size(mean, ops) < 1)
    mean_size = _size(mean, ops)
    mean_floor = 0.02 + ops.running_middle(mean_size, 16, 1, MIDDLE)
    significance = mean_size / mean_floor
    restless = 4 * (typical - roughness) / floor
    # A bandpass that repeats every few channels has many outliers, and a transmitter few.
    comb = 0.02 + ops.running_middle(mean_size, 24, 1, _UPPER)
    context = [size, size / floor, lasting, _beside(lasting, ops), mean[0], significance]
    context += [_beside(significance, ops), restless, _beside(restless, ops), mean_size / comb, 4 * roughness]
    return context, roughness


def _wide_context(level: Array, noise: Array, ops: ModuleType) -> list[Array]:
    """List evidence of interference too wide for 21 channels: against 97, and against the band."""
    xp = ops.xp
    wide = (level - ops.running_middle(level, 6, REACH_CHANNELS // 6, MEDIAN)) / noise
    size = _size(wide, ops)
    floor = _LEVEL_NOISE + ops.running_middle(_over_blocks(size, MIDDLE, ops), 12, 4, _QUIET)
    sampled = _across_band(level, ops)[0]
    band_level = _over_blocks(sampled, MIDDLE, ops)
    band_floor = _LEVEL_NOISE * noise + _over_blocks(xp.abs(sampled - band_level), _QUIET, ops)[..., None]
    # Bands that were spliced may differ in level, so interference has to rise above both ends too.
    for end in (sampled[: len(sampled) // 3 + 1], sampled[-len(sampled) // 3 :]):
        band_level = xp.fmax(band_level, _over_blocks(end, MIDDLE, ops))
    return [size / floor, wide[0] / floor, floor, (level[0] - band_level[..., None]) / band_floor]


def _slow_context(slow: Array, ops: ModuleType) -> list[Array]:
    """List evidence of interference that fills whole blocks, against how much the level usually moves."""
    size = _size(slow, ops)
    floor = _LEVEL_NOISE + _over_blocks(size, MIDDLE, ops)
    return [size / floor, slow[0], floor]


def _patch_context(slow: Array, ops: ModuleType) -> list[Array]:
    """List evidence of interference that fills whole blocks and tens of channels, however faintly."""
    patch = ops.running_middle(ops.running_middle(slow, 2, 1, _BROAD), 4, 5, _BROAD)
    patch = (
        patch
        - ops.xp.stack([_over_blocks(plane, MIDDLE, ops) for plane in _across_band(patch, ops)])[..., None]
    )
    sizes = _size(_across_band(patch, ops), ops)
    floor = _PATCH_NOISE + _over_blocks(_over_blocks(sizes, (0.4, 0.8), ops), (0.3, 0.8), ops)[:, None]
    return [_size(patch, ops) / floor, 4 * patch[0], 8 * floor]


def _noise_context(spread: Array, excess: Array, ops: ModuleType) -> list[Array]:
    """List how much noisier than usual a block, and a channel, is."""
    usual = ops.running_middle(excess, 16, 1, MIDDLE)
    scatter = 0.01 + ops.running_middle(ops.xp.abs(excess - usual), 24, 1, _UPPER)
    return [4 * (spread - 1), 4 * (excess - 1), (excess - usual) / scatter]


def _row_features(means: Array, n_channels: int, ops: ModuleType) -> tuple[Array, list[Array]]:
    """Return each sample's mean residual and power against how much they vary; and what is usual."""
    xp = ops.xp
    usual = _over_blocks(means.swapaxes(0, 1), MIDDLE, ops)
    deviations = (means - usual[:, None]) * n_channels**0.5
    coherent, power = _size(deviations[:-1], ops), deviations[-1]
    jitter = 1 + _over_blocks(xp.abs(xp.stack([coherent, power], 1)), MIDDLE, ops)
    rows = ops.squashed([coherent[None] / jitter[0], power[None] / jitter[1]])[0]
    return rows, [8 * usual[0, :, None], 4 * usual[-1, :, None], jitter[0, :, None] - 1]


def _across_band(planes: Array, ops: ModuleType) -> Array:
    """Return a few channels that stand for the whole band, as [plane, channel, block, product]."""
    return ops.xp.moveaxis(planes[..., :: planes.shape[-1] // _BAND_SAMPLES + 1], -1, 1)


def _over_blocks(values: Array, quantiles: tuple[float, float], ops: ModuleType) -> Array:
    return ops.block_middle(values, np.array([0, len(values)]), quantiles)[0]


def _windows_of_blocks(values: Array, reach: int) -> Array:
    """Return the blocks up to `reach` away, as [plane, offset, block, ...]. The first and last repeat."""
    blocks = np.arange(-reach, reach + 1)[:, None] + np.arange(values.shape[1])
    return values[:, np.clip(blocks, 0, values.shape[1] - 1)]


def _size(planes: Array, ops: ModuleType) -> Array:
    return ops.xp.sqrt((planes * planes).sum(0))


def _beside(values: Array, ops: ModuleType) -> Array:
    """Return the larger of each channel's neighbours: a transmitter spills into the next channel."""
    return ops.xp.fmax(_shifted(values, 1, ops), _shifted(values, -1, ops))


def _shifted(values: Array, step: int, ops: ModuleType) -> Array:
    """Return each channel's neighbour above (1) or below (−1); NaN beyond the band."""
    beyond = values[..., :1] * np.nan
    parts = [values[..., 1:], beyond] if step > 0 else [beyond, values[..., :-1]]
    return ops.xp.concatenate(parts, axis=-1)
