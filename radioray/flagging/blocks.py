"""Blocks of about 16 samples, over which a background is measured, and between which it is interpolated."""

import functools
from typing import NamedTuple

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel

BLOCK_SAMPLES = 16  # short enough to follow a slow sky, long enough to outvote a burst


class Grid(NamedTuple):
    """Blocks of samples, and for each sample the two blocks between whose centres it is interpolated."""

    edges: np.ndarray
    block: np.ndarray
    before: np.ndarray
    after: np.ndarray
    weight: np.ndarray  # of `after`


@functools.lru_cache(maxsize=64)
def block_grid(n_samples: int) -> Grid:
    """Cut so many samples into blocks of nearly equal length."""
    n_blocks = max(round(n_samples / BLOCK_SAMPLES), 1)
    edges = np.arange(n_blocks + 1) * n_samples // n_blocks
    centres, samples = (edges[:-1] + edges[1:] - 1) / 2, np.arange(n_samples)
    before = np.clip(np.searchsorted(centres, samples) - 1, 0, max(n_blocks - 2, 0))
    after = np.minimum(before + 1, n_blocks - 1)
    weight = (samples - centres[before]) / np.maximum(centres[after] - centres[before], 1) * (after > before)
    block = np.searchsorted(edges, samples, side="right") - 1
    return Grid(edges, block, before, after, weight.astype(np.float32))


def less_background(planes: np.ndarray, level: np.ndarray, grid: Grid) -> np.ndarray:
    """Subtract `level[plane, block, ...]`, interpolated to each sample, from `planes[plane, time, ...]`."""
    return _less_background(in_lanes(planes), in_lanes(level), grid).reshape(planes.shape)


def in_lanes(values: np.ndarray) -> np.ndarray:
    """Join all axes after the first two, so that a kernel runs across products as across channels."""
    return np.ascontiguousarray(values).reshape(*values.shape[:2], -1)


@kernel(fastmath=KEEP_NAN)
def _less_background(planes: np.ndarray, level: np.ndarray, grid: Grid) -> np.ndarray:
    residuals = np.empty_like(planes)
    for plane in range(len(planes)):
        for row in range(planes.shape[1]):
            pixels, residual = planes[plane, row], residuals[plane, row]
            before, after = level[plane, grid.before[row]], level[plane, grid.after[row]]
            weight = grid.weight[row]
            for lane in range(len(pixels)):
                residual[lane] = pixels[lane] - between(before[lane], after[lane], weight)
    return residuals


@kernel(allocates=False, fastmath=KEEP_NAN)
def between(before: np.float32, after: np.float32, weight: np.float32) -> np.float32:
    """Interpolate; where one end is missing, take the other."""
    before, after = before if before == before else after, after if after == after else before
    return before + weight * (after - before)
