"""Interference too wide or too long for a local background, and dropouts.

Both are plateaus in a profile, which `staircases` finds. Profiles are taken along frequency in each block of
samples, of the amplitudes and of their noise, and along time in each strip of channels.
"""

import math

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.flagging.blocks import block_grid
from radioray.flagging.plain.staircases import (
    CLEAR_HEIGHT,
    SIDE,
    Plateau,
    Search,
    find_plateaus,
    sampled_quantile,
)
from radioray.flagging.robust import MEDIAN, MIDDLE, block_middle, middle, quantile, running_middle, shifted

_WIDE = Search(shortest=7, reach=5, edge=2)
_WIDE_NOISE = Search(shortest=14, reach=5, edge=2)  # a few stations that come and go are noisy too
_LONG = Search(shortest=5, reach=3, edge=1)
_DROPOUTS = Search(shortest=1, reach=0, edge=1, least_height=math.log(3), open_height=math.log(4))

_FEWEST_STEPS = 12  # a shorter profile has no outside to compare with
_FEWEST_CHANNELS = 8  # in fewer, noise alone can fall or rise that far in a sample
_HUMP_HEIGHT = math.log(6)  # what is this high needs no sharp edge, if it is short
_HUMP_REACH, _HUMP_STRIDE = 4, 24  # so up to 100 channels
_SEEN_HEIGHT = math.log(50)  # hardly a pixel of noise that is this strong falls to the background
_FLICKER_REACH, _FLICKER_SHARE = 8, 0.2
_ROUNDS = 3  # a bright plateau can hide a fainter one beside it
_STRIP_STRIDE = 4  # a profile along time takes every fourth of 64 channels
_SAMPLED_ROWS = 16

Levels = tuple[np.ndarray, np.ndarray]  # profiles, and the edges of the blocks or strips that they stand for


def plateaus(amplitudes: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Mark plateaus and dropouts in `amplitudes[product, time, channel]`, in which NaN is missing.

    The scale is linear below `floor[product, 1, 1]`, which makes room for zeros and negative values.
    """
    found = np.zeros(amplitudes.shape, bool)
    if max(amplitudes.shape[1:]) < _FEWEST_STEPS:
        return found
    image = amplitudes / floor
    # Those along frequency go first: once they are out, the gaps between them don't look like dropouts.
    _mark_all(image, _WIDE, found)
    if image.shape[1] > 2 and _mark_all(_noisiness(image), _WIDE_NOISE, found):
        np.copyto(image, np.nan, where=found)
    if image.shape[1] >= _FEWEST_STEPS:
        strips = _strips_of_channels(image)
        is_changed = _mark_all(image, _LONG, found, strips)
        if image.shape[2] >= _FEWEST_CHANNELS:
            _mark_all(image, _DROPOUTS, found, None if is_changed else strips)
    return found


def _mark_all(image: np.ndarray, search: Search, found: np.ndarray, levels: Levels | None = None) -> bool:
    """Add an image's plateaus to `found`, making them NaN in the image. Tell whether there were any."""
    rounds = 0
    while rounds < _ROUNDS and _mark(image, search, found, None if rounds else levels):
        np.copyto(image, np.nan, where=found)
        rounds += 1
    return rounds > 0


def _noisiness(image: np.ndarray) -> np.ndarray:
    """Return each pixel's smaller difference from the samples before and after it."""
    noisiness = np.empty(image.shape, np.float32)
    _smaller_differences(image.reshape(-1), image.shape[2], noisiness.reshape(-1))
    noisiness[:, [0, -1]] = np.abs(image[:, [0, -1]] - image[:, [1, -2]])
    return noisiness


def _mark(image: np.ndarray, search: Search, found: np.ndarray, known: Levels | None) -> bool:
    """Add an image's plateaus to `found`, and tell whether that changed it. Its levels may be `known`."""
    is_wide = search in (_WIDE, _WIDE_NOISE)
    if is_wide and image.shape[2] < _FEWEST_STEPS:
        return False
    levels, edges = known or (_blocks_of_samples(image) if is_wide else _strips_of_channels(image))
    if not is_wide:
        image, found = image.swapaxes(1, 2), found.swapaxes(1, 2)
    sign, is_changed = -1 if search is _DROPOUTS else 1, False
    profiles = sign * _asinh(levels).reshape(-1, image.shape[2])
    for plateau in _find(profiles, search, is_wide or image.shape[1] >= _FEWEST_CHANNELS):
        block, product = divmod(plateau.profile, len(image))
        # It may begin or end anywhere in the blocks next to its own.
        rows = slice(edges[max(block - 1, 0)], edges[min(block + 2, len(edges) - 1)])
        span = slice(plateau.start, plateau.stop)
        is_new = _pixels_on(sign * image[product, rows], plateau) & ~found[product, rows, span]
        is_new &= ~(profiles[plateau.profile, span] < plateau.floor)
        found[product, rows, span] |= is_new
        is_changed |= bool(is_new.any())
    return is_changed


def _pixels_on(rows: np.ndarray, plateau: Plateau) -> np.ndarray:
    """Tell which pixels of a plateau's stretch are raised: whole rows, unless it is high enough to see."""
    first = max(plateau.start - 2 * SIDE, 0)
    near = np.ascontiguousarray(rows[:, first : plateau.stop + 2 * SIDE])
    steps = _steps_in_rows(near, plateau.start - first, plateau.stop - first)
    is_on = steps[:, None] > min(plateau.height / 2, max(CLEAR_HEIGHT, plateau.height / 4))
    if plateau.height < _SEEN_HEIGHT:
        return is_on
    return is_on & (rows[:, plateau.start : plateau.stop] > math.sinh(plateau.floor))


def _asinh(values: np.ndarray) -> np.ndarray:
    """Return what `np.arcsinh` does, several times as fast."""
    return np.copysign(np.log(np.abs(values) + np.sqrt(values * values + 1)), values)


def _blocks_of_samples(image: np.ndarray) -> Levels:
    """Return each channel's level in each block, as [block, product, channel], and the blocks' edges."""
    edges = block_grid(image.shape[1]).edges
    return block_middle(image.swapaxes(0, 1), edges, MIDDLE), edges


def _strips_of_channels(image: np.ndarray) -> Levels:
    """Return each sample's level in each strip, as [strip, product, time], and the strips' edges.

    The channels are first brought to one level, or a station's coming would move a sloping strip's middle.
    """
    stride = _STRIP_STRIDE if image.shape[2] >= 16 * _STRIP_STRIDE else 1
    channels = image[..., ::stride]
    usual = np.abs(middle(channels[:, :: image.shape[1] // _SAMPLED_ROWS + 1], axis=1)) + 1
    edges = block_grid(channels.shape[2]).edges
    return block_middle(
        np.moveaxis(channels * (quantile(usual) / usual), 2, 0), edges, MIDDLE
    ), stride * edges


def _find(profiles: np.ndarray, search: Search, is_smooth: bool) -> list[Plateau]:
    """List the plateaus in `profiles[profile, step]`, and in smooth ones what is too high to need edges."""
    if not np.fmax.reduce(profiles, None) - np.fmin.reduce(profiles, None) > search.least_height:
        return []
    smooth = running_middle(profiles, search.reach, 1, (0.49, 0.51))
    found = find_plateaus(profiles, smooth, search)
    if search in (_WIDE, _WIDE_NOISE):
        humps = smooth - running_middle(smooth, _HUMP_REACH, _HUMP_STRIDE, MEDIAN)
        # The rest of a band, beside a dropout, is not low again on both sides.
        sides = (shifted(smooth, side * _HUMP_REACH * _HUMP_STRIDE) for side in (-1, 1))
        humps = np.minimum(humps, smooth - np.maximum(*sides))
        return found + _high_runs(humps, _WIDE_NOISE.shortest)
    return found + _high_runs(_flicker(profiles), 1) if search is _LONG and is_smooth else found


def _flicker(profiles: np.ndarray) -> np.ndarray:
    """Return the height of spikes of one or two steps, where they are so many that they outvote the rest."""
    before, after = (np.fmin(shifted(profiles, side), shifted(profiles, 2 * side)) for side in (-1, 1))
    heights = profiles - np.fmax(before, after)
    if not (heights > _HUMP_HEIGHT).any():
        return heights
    crowd = running_middle((heights > _HUMP_HEIGHT).astype(np.float32), _FLICKER_REACH, 1, (0, 1))
    return np.where(crowd > _FLICKER_SHARE, heights, 0)


def _high_runs(heights: np.ndarray, shortest: int) -> list[Plateau]:
    is_high = heights > _HUMP_HEIGHT
    if not is_high.any():
        return []
    profiles, ends = np.nonzero(np.diff(is_high, prepend=False, append=False))
    runs = np.array([profiles[::2], ends[::2], ends[1::2]]).T.tolist()
    return [
        Plateau(index, start, stop, _HUMP_HEIGHT, -math.inf)
        for index, start, stop in runs
        if stop - start >= shortest
    ]


@kernel(allocates=False, fastmath=KEEP_NAN)
def _smaller_differences(values: np.ndarray, step: int, out: np.ndarray) -> None:
    here, after, smaller = values[step:], values[2 * step :], out[step:]
    for index in range(len(after)):
        first, second = abs(here[index] - values[index]), abs(here[index] - after[index])
        smaller[index] = first if (first < second) | (second != second) else second


@kernel(fastmath=KEEP_NAN)
def _steps_in_rows(rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return how far each row stands, just inside a stretch, above what it is just outside."""
    steps, scratch = np.empty(len(rows)), np.empty(2 * SIDE, np.float32)
    for index in range(len(rows)):
        row = rows[index]
        rise = _level(row, start, min(start + 2 * SIDE, stop), scratch) - _level(row, 0, start, scratch)
        fall = _level(row, max(stop - 2 * SIDE, start), stop, scratch) - _level(row, stop, len(row), scratch)
        steps[index] = (np.fmin(rise, fall) + np.fmax(rise, fall)) / 2  # one of them may be missing
    return steps


@kernel(allocates=False, fastmath=KEEP_NAN)
def _level(row: np.ndarray, start: int, stop: int, scratch: np.ndarray) -> float:
    return math.asinh(sampled_quantile(row, start, stop, 0.5, scratch))
