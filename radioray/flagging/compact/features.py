"""What the flagger knows of each pixel: residuals against a robust background, in units of the noise.

This module works on blocks of about 16 samples, where there are few numbers, and on either kind of array:
`ops` is `kernels` for NumPy, or `twin` for torch. Those modules add what differs from pixel to pixel.
"""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

Array = Any  # of NumPy or of torch

# The readout's inputs that change with every pixel, and those that hold for a channel over a block.
PIXEL_FEATURES = (
    "transient",  # distance from the channel's own background
    "transient_signed",
    "narrow",  # distance from the background of the channels around
    "narrow_along_steady",
    "narrow_neighbour_max",
    "narrow_neighbour_min",
    "coherent_9",  # mean transient residual of so many channels
    "along_coherent_9",
    "coherent_65",
    "power_side_min",  # excess power in the 8 channels to one side
    "power_side_max",
    "power_65",
    "row_coherent",
    "row_power",
    "transient_neighbour_max",
    "transient_less_around",  # what the 8 channels around don't share
)
CONTEXT_FEATURES = (
    *("steady", "steady_over_roughness", "lasting", "lasting_beside", "mean_signed", "significance"),
    *("significance_beside", "restless", "restless_beside", "mean_over_comb", "roughness"),
    *("wide", "wide_signed", "wide_floor", "band_signed", "slow", "slow_signed", "slow_floor"),
    *("block_noise", "channel_noise", "channel_noise_significance", "channel_power"),
    *("band_skew", "band_power", "jitter", "noise_over_level", "rounding", "shortness"),
)

# The factors and quantiles below are not tuned: the readout learns what to make of each feature.

BLOCK_SAMPLES = 16  # short enough to follow fringes, long enough to outvote a burst
REACH_CHANNELS = 48  # of the widest background
CLIP_SIGMA = 4.0  # no single pixel counts for more in a mean over channels
SQUASH_SIGMA = 8.0  # features level off here, so that a million σ is as easy as a hundred
VAGUE_SIGMA = 0.05  # a residual smaller than this points nowhere

_MIDDLE = (0.3, 0.7)
_MEDIAN = (0.4, 0.6)
_QUIET = (0.2, 0.5)
_BROAD = (0.1, 0.9)
_LOWER = (0.0, 0.75)
_UPPER = (0.75, 0.9)
_LOWER_MEAN_SIGMA = 0.515  # the mean of the smaller three quarters of |z| for Gaussian noise
_LEVEL_NOISE = 0.2  # about the typical error of a block's level, in units of a pixel's noise
_BAND_SAMPLES = 24  # channels that stand for the whole band
_MIN_SAMPLES = 4  # to measure the noise along time
_ROUNDING = 2e-6  # relative; float32 can't show noise below it


class Grid(NamedTuple):
    """Blocks of samples, and for each sample the two blocks between whose centres it is interpolated."""

    edges: np.ndarray
    block: np.ndarray
    before: np.ndarray
    after: np.ndarray
    weight: np.ndarray  # of `after`


class TileFeatures(NamedTuple):
    """A tile, ready for the reservoir. A plane is the real or the imaginary part."""

    grid: Grid
    transient: Array  # [plane, time, channel], pixels less each channel's background
    steady: Array  # [plane, block, channel], that background less the one of the channels around
    standing: Array  # the same for the block's plain level, in units of the noise
    transient_scale: Array  # [channel], 1 / noise
    narrow_scale: Array  # [channel], 1 / noise, with the bandpass's roughness counted as noise
    rows: Array  # [2, time], the features that hold for a whole sample
    context: Array  # [block, context feature, channel]


@functools.lru_cache(maxsize=64)
def block_grid(n_samples: int) -> Grid:
    n_blocks = max(round(n_samples / BLOCK_SAMPLES), 1)
    edges = np.arange(n_blocks + 1) * n_samples // n_blocks
    centres, samples = (edges[:-1] + edges[1:] - 1) / 2, np.arange(n_samples)
    before = np.clip(np.searchsorted(centres, samples) - 1, 0, max(n_blocks - 2, 0))
    after = np.minimum(before + 1, n_blocks - 1)
    weight = (samples - centres[before]) / np.maximum(centres[after] - centres[before], 1) * (after > before)
    block = np.searchsorted(edges, samples, side="right") - 1
    return Grid(edges, block, before, after, weight.astype(np.float32))


def describe(
    planes: Array, ops: ModuleType, least_noise: float = 0.0, noise_factor: float = 1.0
) -> TileFeatures:
    """`planes` is float32 [plane, time, channel], NaN where missing. `noise_factor` multiplies the noise."""
    with np.errstate(all="ignore"):
        return _describe(planes, ops, least_noise, noise_factor)


def _describe(planes: Array, ops: ModuleType, least_noise: float, noise_factor: float) -> TileFeatures:
    xp, n_samples, grid = ops.xp, planes.shape[1], block_grid(planes.shape[1])
    level = xp.stack([ops.block_middle(plane, grid.edges, _MIDDLE) for plane in planes])
    steady = _narrow_part(level, ops)
    spread = _spread(ops.less_background(planes, level, grid), steady, grid, ops)
    brightness = _over_blocks(xp.abs(level).sum(0), _MIDDLE, ops)
    own_noise, least = _over_blocks(spread, (0.15, 0.65), ops), _ROUNDING * brightness + least_noise
    noise = xp.fmax(noise_factor * ops.running_middle(own_noise, 10, 1, _MIDDLE), least)
    transient_scale = 1 / xp.fmax(_believed_noise(noise, noise_factor * own_noise, n_samples, ops), least)

    slow = (level - xp.stack([_over_blocks(plane, _MEDIAN, ops) for plane in level])[:, None]) / noise
    brief = _brief_part(slow, ops)
    passing = (brief + _passing_part(slow - brief, ops)) * noise
    transient = ops.less_background(planes, level - passing, grid)
    standing = steady / noise

    narrow_context, roughness = _narrow_context(standing, ops)
    row_means, channel_power = ops.clipped_means(transient, transient_scale)
    rows, band_context = _row_features(row_means, planes.shape[2], ops)
    context = [*narrow_context, *_wide_context(level, noise, ops), *_slow_context(slow, ops)]
    context += [*_noise_context(spread / noise, own_noise / noise, ops), 4 * channel_power, *band_context]
    # Noise that is a large part of the level has a long tail, and rounded samples have none.
    context += [8 * noise / (noise + brightness), 4 * least / noise, 4 / n_samples**0.5]
    scales = transient_scale, 1 / (noise * xp.sqrt(1 + roughness**2))
    return TileFeatures(
        grid, transient, steady - passing, xp.nan_to_num(standing), *scales, rows, ops.squashed(context)
    )


def _believed_noise(around: Array, own: Array, n_samples: int, ops: ModuleType) -> Array:
    """A channel's noise differs from its neighbours' only by what the error of its estimate can't explain."""
    error = 2 / n_samples**0.5
    return ops.xp.fmin(ops.xp.fmax(around, own / (1 + error)), own * (1 + 2 * error))


def _narrow_part(level: Array, ops: ModuleType) -> Array:
    """What stands out from the 21 channels around. The second pass takes out the bandpass's curvature."""
    slopes = (_shifted(level, 1, ops) - _shifted(level, -1, ops)) / 2
    slopes = ops.xp.nan_to_num(ops.running_middle(slopes, 7, 1, _MIDDLE))
    narrow = level - ops.running_middle(level, 10, 1, (0.38, 0.62), slopes)
    return narrow - ops.running_middle(narrow, 7, 1, (0.42, 0.58))


def _brief_part(slow: Array, ops: ModuleType) -> Array:
    """What a block's level owes to interference of any width that fills no more than two blocks of seven."""
    windows = _windows_of_blocks(slow, 3).swapaxes(0, 1).reshape(7, -1)
    low, middle, high = (
        _over_blocks(windows, (rank / 7, (rank + 1) / 7), ops).reshape(slow.shape) for rank in (2, 3, 4)
    )
    # At the peak of a smooth transit, the levels around differ among themselves more than the peak does.
    stands_out = _above(_size(slow - middle, ops) / (0.8 + 4 * _size(high - low, ops)))
    return ops.xp.nan_to_num((slow - middle) * stands_out)


def _passing_part(slow: Array, ops: ModuleType) -> Array:
    """What a block's level owes to interference that is shorter than the tile and narrower than the sky.

    `slow` is the level less its median over the tile. Its narrow part is noise or interference where it is
    usually small, or far larger than usual; elsewhere it is the sky's own change.
    """
    narrow = slow - ops.running_middle(slow, 8, 3, (0.35, 0.65))
    size = _size(narrow, ops)
    usual = ops.running_middle(size, 8, 3, (0.3, 0.6))
    is_sky = _above(usual / 0.45) * (1 - _above(size / (4 * usual)))
    return ops.xp.nan_to_num(narrow * (1 - is_sky))


def _above(ratio: Array) -> Array:
    """Rises smoothly from 0 to 1 as the ratio passes 1."""
    square = ratio * ratio
    return 1 - 1 / (1 + square * square)


def _spread(transient: Array, steady: Array, grid: Grid, ops: ModuleType) -> Array:
    """[block, channel], the noise of all planes together; measured across channels if samples are too few."""
    if transient.shape[1] < _MIN_SAMPLES:
        across = ops.running_middle(ops.xp.abs(transient + steady), 10, 1, _LOWER)
        return across.mean(1).sum(0)[None] / (_LOWER_MEAN_SIGMA * len(transient) ** 0.5)
    spreads = [
        ops.block_middle(plane, grid.edges, _LOWER, _MIN_SAMPLES, absolute=True) for plane in transient
    ]
    return sum(spreads) / (_LOWER_MEAN_SIGMA * len(transient) ** 0.5)


def _narrow_context(steady: Array, ops: ModuleType) -> tuple[list[Array], Array]:
    """Evidence of a transmitter in a channel or two: over a block, five blocks and the tile."""
    xp = ops.xp
    size = _size(steady, ops)
    typical = _over_blocks(size, _BROAD, ops)
    roughness = ops.running_middle(typical, 16, 1, _MIDDLE)
    floor = _LEVEL_NOISE + roughness
    lasting = _size(_windows_of_blocks(xp.nan_to_num(steady), 2).sum(1), ops) / (5**0.5 * floor)
    mean = xp.stack([_over_blocks(plane, _BROAD, ops) for plane in steady])
    mean = mean - ops.running_middle(mean, 3, 1, (0.45, 0.55)) * (_size(mean, ops) < 1)
    mean_size = _size(mean, ops)
    mean_floor = 0.02 + ops.running_middle(mean_size, 16, 1, _MIDDLE)
    significance = mean_size / mean_floor
    restless = 4 * (typical - roughness) / floor
    # A bandpass that repeats every few channels has many outliers, and a transmitter few.
    comb = 0.02 + ops.running_middle(mean_size, 24, 1, _UPPER)
    context = [size, size / floor, lasting, _beside(lasting, ops), mean[0], significance]
    context += [_beside(significance, ops), restless, _beside(restless, ops), mean_size / comb, 4 * roughness]
    return context, roughness


def _wide_context(level: Array, noise: Array, ops: ModuleType) -> list[Array]:
    """Evidence of interference too wide to stand out from 21 channels: against 97, and against the band."""
    xp = ops.xp
    wide = (level - ops.running_middle(level, 6, REACH_CHANNELS // 6, _MEDIAN)) / noise
    size = _size(wide, ops)
    floor = _LEVEL_NOISE + ops.running_middle(_over_blocks(size, _MIDDLE, ops), 12, 4, _QUIET)
    sampled = level[0, :, :: level.shape[2] // _BAND_SAMPLES + 1].T
    band_level = _over_blocks(sampled, _MIDDLE, ops)
    band_floor = _LEVEL_NOISE * noise + _over_blocks(xp.abs(sampled - band_level), _QUIET, ops)[:, None]
    # Bands that were spliced may differ in level, so interference has to rise above both ends too.
    for end in (sampled[: len(sampled) // 3 + 1], sampled[-len(sampled) // 3 :]):
        band_level = xp.fmax(band_level, _over_blocks(end, _MIDDLE, ops))
    return [size / floor, wide[0] / floor, floor, (level[0] - band_level[:, None]) / band_floor]


def _slow_context(slow: Array, ops: ModuleType) -> list[Array]:
    """Evidence of interference that fills whole blocks, against how much the level usually moves."""
    size = _size(slow, ops)
    floor = _LEVEL_NOISE + _over_blocks(size, _MIDDLE, ops)
    return [size / floor, slow[0], floor]


def _noise_context(spread: Array, excess: Array, ops: ModuleType) -> list[Array]:
    """How much noisier than usual a block, and a channel, is."""
    usual = ops.running_middle(excess, 16, 1, _MIDDLE)
    scatter = 0.01 + ops.running_middle(ops.xp.abs(excess - usual), 24, 1, _UPPER)
    return [4 * (spread - 1), 4 * (excess - 1), (excess - usual) / scatter]


def _row_features(means: Array, n_channels: int, ops: ModuleType) -> tuple[Array, list[Array]]:
    """Each sample's mean residual and power against how much they vary; and what is usual in the band."""
    xp = ops.xp
    usual = _over_blocks(means.T, _MIDDLE, ops)
    deviations = (means - usual[:, None]) * n_channels**0.5
    coherent, power = _size(deviations[:-1], ops), deviations[-1]
    jitter = 1 + _over_blocks(xp.abs(xp.stack([coherent, power]).T), _MIDDLE, ops)
    rows = ops.squashed([coherent[None] / jitter[0], power[None] / jitter[1]])[0]
    return rows, [8 * usual[0], 4 * usual[-1], jitter[0] - 1]


def _over_blocks(values: Array, quantiles: tuple[float, float], ops: ModuleType) -> Array:
    return ops.block_middle(values, np.array([0, len(values)]), quantiles)[0]


def _windows_of_blocks(values: Array, reach: int) -> Array:
    """[plane, offset, block, channel]: the blocks up to `reach` away, with the first and last repeated."""
    blocks = np.arange(-reach, reach + 1)[:, None] + np.arange(values.shape[1])
    return values[:, np.clip(blocks, 0, values.shape[1] - 1)]


def _size(planes: Array, ops: ModuleType) -> Array:
    return ops.xp.sqrt((planes * planes).sum(0))


def _beside(values: Array, ops: ModuleType) -> Array:
    """The larger of each channel's two neighbours: a transmitter spills into the next channel."""
    return ops.xp.fmax(_shifted(values, 1, ops), _shifted(values, -1, ops))


def _shifted(values: Array, step: int, ops: ModuleType) -> Array:
    """Each channel's neighbour above (1) or below (−1); NaN beyond the band."""
    beyond = values[..., :1] * np.nan
    parts = [values[..., 1:], beyond] if step > 0 else [beyond, values[..., :-1]]
    return ops.xp.concatenate(parts, axis=-1)
