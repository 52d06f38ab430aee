"""Robust means of many short windows at once, by sorting networks that run across channels.

A *middle mean* averages a window's sorted values between two quantiles, leaving NaN out. It is NaN where
fewer than `least` values remain. `compact.twin` has the same functions in plain torch.
"""

import functools

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel

Quantiles = tuple[float, float]

MEDIAN = (0.4, 0.6)
MIDDLE = (0.3, 0.7)

_LANES = 256  # windows sorted side by side: 32 values of each still fit the first-level cache
_INF = np.float32(np.inf)


def block_middle(
    values: np.ndarray, edges: np.ndarray, quantiles: Quantiles, least: int = 1, absolute: bool = False
) -> np.ndarray:
    """Return the middle mean of `values[row, ...]` in each block of rows between `edges`."""
    network = sorting_network(int((edges[1:] - edges[:-1]).max()))
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    return _block_middle(rows, edges, network, *quantiles, least, absolute).reshape(-1, *values.shape[1:])


def middle(values: np.ndarray, quantiles: Quantiles = MEDIAN, axis: int = 0) -> np.ndarray:
    """Return the middle mean along an axis, which is kept with length 1. The axis should be short."""
    edges = np.array([0, values.shape[axis]])
    return block_middle(values.swapaxes(0, axis), edges, quantiles).swapaxes(0, axis)


def quantile(values: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Return a quantile along a long last axis, which is kept with length 1. NaN are left out."""
    ranks = share * np.count_nonzero(values == values, axis=-1, keepdims=True)
    return np.take_along_axis(np.sort(values), ranks.astype(np.intp), -1)


def shifted(values: np.ndarray, step: int) -> np.ndarray:
    """Return the value `step` further along the last axis, and NaN where that lies beyond its end."""
    result, length = np.full_like(values, np.nan), max(values.shape[-1] - abs(step), 0)
    source, target = max(step, 0), max(-step, 0)
    result[..., target : target + length] = values[..., source : source + length]
    return result


def running_middle(
    values: np.ndarray, reach: int, stride: int, quantiles: Quantiles, slopes: np.ndarray | None = None
) -> np.ndarray:
    """Return the middle mean of each value and `reach` more a side, `stride` apart, along the last axis.

    `slopes`, a change per channel, is taken out of each window first, so that a steep band has no bias.
    """
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    slopes = (
        np.zeros(rows.shape, np.float32)
        if slopes is None
        else np.ascontiguousarray(slopes).reshape(rows.shape)
    )
    network = sorting_network(2 * reach + 1)
    return _running_middle(rows, slopes, reach, stride, network, *quantiles).reshape(values.shape)


@functools.cache
def sorting_network(size: int) -> np.ndarray:
    """List the pairs of positions to compare and swap: Batcher's merge exchange (Knuth 5.2.2 M)."""
    top = 1 << max(size - 1, 1).bit_length() - 1
    pairs, bit = [], top
    while bit:
        limit, remainder, distance = top, 0, bit
        while distance:
            pairs += [
                (index, index + distance) for index in range(size - distance) if index & bit == remainder
            ]
            limit, remainder, distance = limit // 2, bit, limit - bit
        bit //= 2
    return np.array(pairs, np.int64).reshape(-1, 2)


@kernel(fastmath=KEEP_NAN)
def _block_middle(
    values: np.ndarray,
    edges: np.ndarray,
    network: np.ndarray,
    low: float,
    high: float,
    least: int,
    absolute: bool,
) -> np.ndarray:
    n_blocks, n_channels = len(edges) - 1, values.shape[1]
    means = np.empty((n_blocks, n_channels), np.float32)
    windows = np.empty((network.max() + 1 if len(network) else 1, _LANES), np.float32)
    for block in range(n_blocks):
        for first in range(0, n_channels, _LANES):
            windows[edges[block + 1] - edges[block] :] = _INF
            for row in range(edges[block], edges[block + 1]):
                source, window = values[row, first : first + _LANES], windows[row - edges[block]]
                for lane in range(len(source)):
                    value = abs(source[lane]) if absolute else source[lane]
                    window[lane] = value if value < _INF else _INF
            middle_of(windows, network, low, high, least, means[block, first : first + _LANES])
    return means


@kernel(fastmath=KEEP_NAN)
def _running_middle(
    values: np.ndarray,
    slopes: np.ndarray,
    reach: int,
    stride: int,
    network: np.ndarray,
    low: float,
    high: float,
) -> np.ndarray:
    n_rows, n_channels = values.shape
    means = np.empty_like(values)
    windows = np.empty((2 * reach + 1, _LANES), np.float32)
    padded = np.full(n_channels + 2 * reach * stride, _INF, np.float32)
    for row in range(n_rows):
        copy(values[row], padded[reach * stride :])
        for first in range(0, n_channels, _LANES):
            slope = slopes[row, first : first + _LANES]
            for tap in range(2 * reach + 1):
                source, window = padded[first + tap * stride :], windows[tap]
                offset = np.float32((tap - reach) * stride)
                for lane in range(len(slope)):
                    level = source[lane] - slope[lane] * offset
                    window[lane] = level if level < _INF else _INF
            middle_of(windows, network, low, high, 1, means[row, first : first + _LANES])
    return means


@kernel(fastmath=KEEP_NAN)
def middle_of(
    windows: np.ndarray, network: np.ndarray, low: float, high: float, least: int, means: np.ndarray
) -> None:
    """Sort the first `len(means)` columns of `windows`, where infinity is missing, and average their middles.

    The value of rank k stands for the stretch from k to k + 1, and counts for its overlap with the middle.
    """
    n_lanes = len(means)
    zero, one = np.float32(0), np.float32(1)
    for pair in range(len(network)):
        upper, lower = windows[network[pair, 0]], windows[network[pair, 1]]
        for lane in range(n_lanes):
            first, second = upper[lane], lower[lane]
            upper[lane] = first if first < second else second
            lower[lane] = second if first < second else first
    counts = np.zeros(n_lanes, np.float32)
    for rank in range(len(windows)):
        window = windows[rank]
        for lane in range(n_lanes):
            counts[lane] += one if window[lane] < _INF else zero
    means[:] = 0
    for rank in range(min(int(high * len(windows)) + 1, len(windows))):
        window, start = windows[rank], np.float32(rank)
        for lane in range(n_lanes):
            begin, end = np.float32(low) * counts[lane], np.float32(high) * counts[lane]
            weight = (end if end < start + one else start + one) - (begin if begin > start else start)
            means[lane] += weight * window[lane] if weight > zero else zero
    for lane in range(n_lanes):
        mean = means[lane] / (np.float32(high - low) * counts[lane])
        means[lane] = mean if counts[lane] >= least else np.float32(np.nan)


@kernel(allocates=False, fastmath=KEEP_NAN)
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy values. Numba's slice assignment checks for overlap and doesn't vectorise."""
    for index in range(len(source)):
        target[index] = source[index]
