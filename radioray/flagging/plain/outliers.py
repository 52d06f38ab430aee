"""The plain test: a pixel far above a robust background is interference, whatever a readout says."""

from typing import Any, NamedTuple

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.flagging.blocks import Grid, between, block_grid, in_lanes
from radioray.flagging.robust import middle, running_middle, shifted

# Gaussian noise passes these once in 10¹⁵ pixels, which leaves room for errors in its estimate.
REAL_SIGMA, COMPLEX_SIGMA = 8.0, 6.0
# Powers whose noise is as large as their level have an exponential tail, and need this much more.
_LONG_TAIL = 2.0
# The noise is measured in this many channels, and the limit grows by so many of that measurement's errors.
_NOISE_CHANNELS, _NOISE_ERRORS = 21, 3.0
_FEWEST_PIXELS = 4  # along either axis, to measure any noise
_SIDE_CHANNELS = 5  # a shoulder of the bandpass stands above only one of the channels this far to each side
_COMB_CHANNELS = 8  # a pattern that repeats this often is the filterbank's own
_EVERY_TOOTH = (0.0, 0.25)  # stations on a grid of frequencies fill only some of its teeth
_TRUSTED_SIGMA = 3.0  # a channel's own background is interference if it lies further from those around


class Backgrounds(NamedTuple):
    """Levels as [plane, block, product, channel], and noises as [product, channel]."""

    own: Any  # of each channel
    around: Any  # from the channels around it
    strict: Any  # as much of its own as the sky and the bandpass need: faint interference stays outside
    noise: Any
    rough_noise: Any  # with the bandpass's roughness counted as noise


def outliers(planes: np.ndarray, backgrounds: Backgrounds) -> np.ndarray:
    """Mark the pixels of `planes[plane, time, product, channel]` that lie far above either background."""
    own, around, _, noise, rough_noise = backgrounds
    limit = _limit_sigma(planes, around, noise)
    lines = _size(own - around)
    comb = running_middle(middle(lines), 3, _COMB_CHANNELS, _EVERY_TOOTH)
    below, above = (_size(shifted(around, side) - around) for side in (-_SIDE_CHANNELS, _SIDE_CHANNELS))
    # At the end of a band the background leans on one side alone, and is that much less sure.
    slope = np.fmax(below, above) * np.where(np.isnan(below + above), np.float32(2), np.float32(1))
    is_far = distances(planes, around, np.fmax(limit * np.fmax(rough_noise, comb), slope)) > 1
    is_trusted = lines < _TRUSTED_SIGMA * np.fmax(rough_noise, comb)
    return is_far | (distances(planes, own, np.where(is_trusted, limit * noise, np.inf)) > 1)


def distances(planes: np.ndarray, level: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return each pixel's squared distance from a level, in a unit for each block; negative if below it."""
    unit = np.broadcast_to(unit, level.shape[1:]).reshape(level.shape[1], -1)
    # Each mix of precisions would be compiled anew.
    level, scale = (each.astype(np.float32, copy=False) for each in (level, 1 / unit))
    squares = _distances(in_lanes(planes), in_lanes(level), scale, block_grid(planes.shape[1]))
    return squares.reshape(planes.shape[1:])


def _limit_sigma(planes: np.ndarray, level: np.ndarray, noise: np.ndarray) -> np.ndarray | float:
    n_planes, n_samples, _, n_channels = planes.shape
    if max(n_samples, n_channels) < _FEWEST_PIXELS:
        return np.inf
    doubt = 1 + _NOISE_ERRORS / (n_samples * min(n_channels, _NOISE_CHANNELS)) ** 0.5
    if n_planes == 2:
        return doubt * COMPLEX_SIGMA
    return doubt * REAL_SIGMA * (1 + _LONG_TAIL * np.fmin(noise / np.abs(level[0]), 1))


def _size(planes: np.ndarray) -> np.ndarray:
    return np.sqrt((planes * planes).sum(0))


@kernel(fastmath=KEEP_NAN)
def _distances(planes: np.ndarray, level: np.ndarray, scale: np.ndarray, grid: Grid) -> np.ndarray:
    squares = np.empty(planes.shape[1:], np.float32)
    is_complex, second = len(planes) == 2, np.float32(len(planes) - 1)
    for row in range(len(squares)):
        real, imaginary, out, scales = planes[0, row], planes[-1, row], squares[row], scale[grid.block[row]]
        x_before, x_after = level[0, grid.before[row]], level[0, grid.after[row]]
        y_before, y_after = level[-1, grid.before[row]], level[-1, grid.after[row]]
        weight = grid.weight[row]
        for lane in range(len(out)):
            x_level = between(x_before[lane], x_after[lane], weight)
            y_level = between(y_before[lane], y_after[lane], weight)
            x, y = real[lane] - x_level, (imaginary[lane] - y_level) * second
            rise = x * (real[lane] + x_level) + y * (imaginary[lane] + y_level) if is_complex else x
            square = (x * x + y * y) * scales[lane] * scales[lane]
            out[lane] = square if rise > 0 else -square
    return squares
