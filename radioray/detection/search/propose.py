"""Step 2 of the cascade: tracks worth fitting, from a Taylor tree on a frequency pyramid.

Level k of the pyramid has cells of 2^k channels, and is searched up to `MAX_SLOPE` cells a sample. So a
tone that smears over some channels meets a filter of about its own width, at a fraction of the work.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from radioray.compiled import lanes
from radioray.compiled.kernel import Single, kernel
from radioray.compiled.lanes import INTEGERS as LANES
from radioray.compiled.lanes import Lanes
from radioray.detection.search import taylor

MAX_SLOPE = 2.5
# Each cell takes this much of its two neighbours, which covers the tree's rounding of a path.
SHOULDER = 0.35
# Above this, cells grow as a square root, so that a track outranks a far brighter single pixel.
KNEE = 4.0
# The tree adds 16-bit integers. A cell's noise is as many units as leave room for HEADROOM times as much,
# and at least MIN_UNITS, at which rounding costs 0.5% of the S/N.
HEADROOM, MIN_UNITS = 256, 3
_INT16_MAX = 2**15 - 1

# `centre` is the track's channel at mid-time and `shift` its move from first sample to last, in channels.
PROPOSAL = np.dtype([("centre", "f8"), ("shift", "f8"), ("cell", "f8"), ("snr", "f8")])


@dataclass(frozen=True)
class Pyramid:
    """The largest shift searched at each level, in that level's cells."""

    n_samples: int
    max_shifts: tuple[int, ...]

    @classmethod
    @lru_cache(maxsize=64)
    def covering(cls, n_samples: int, max_shift: float, max_width: float) -> "Pyramid":
        steepest = math.ceil(MAX_SLOPE * (n_samples - 1))
        coarsest = max(max_shift / max(steepest, 1), max_width / 2, 1)
        cells = [2**level for level in range(math.ceil(math.log2(coarsest)) + 1)]
        return cls(n_samples, tuple(min(math.ceil(max_shift / cell), steepest) for cell in cells))

    @cached_property
    def schedule(self) -> taylor.TreeSteps:
        return taylor.schedule(self.n_samples, self.max_shifts)

    @cached_property
    def scale(self) -> tuple[int, int]:
        """The units in a cell's noise, and the most in a cell: no path's sum then overflows."""
        most = _INT16_MAX // self.n_samples
        return max(round(most / HEADROOM), MIN_UNITS), most

    def floor(self, snr: float) -> int:
        """The least sum along a path that has this S/N."""
        return math.ceil(snr * self.scale[0] * math.sqrt(self.n_samples))


def propose(values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, min_snr: float) -> np.ndarray:
    """The local maxima above `min_snr` whose paths may cross `ranges`, sorted half-open pairs of channels."""
    found = _search_levels(values, ranges, *pyramid.schedule, *pyramid.scale, pyramid.floor(min_snr))
    return found.view(PROPOSAL)[:, 0]


@kernel
def widened(ranges: np.ndarray, level: int, margin: int) -> np.ndarray:
    """The separate ranges of a level's cells that lie within `margin` cells of sorted ranges of channels."""
    pieces, count = np.empty_like(ranges), 0
    for first, stop in ranges:
        low, high = (first >> level) - margin, ((stop - 1) >> level) + 1 + margin
        if count and low <= pieces[count - 1, 1] + LANES:
            pieces[count - 1, 1] = max(high, pieces[count - 1, 1])
        else:
            pieces[count] = low, high
            count += 1
    return pieces[:count]


@kernel
def _search_levels(
    values: np.ndarray,
    ranges: np.ndarray,
    steps: np.ndarray,
    slabs: np.ndarray,
    levels: np.ndarray,
    units: int,
    most: int,
    floor: int,
) -> np.ndarray:
    memory = np.empty((levels[:, 0] * levels[:, 1]).max() + LANES, np.int16)
    buffer = memory[-np.int64(memory.ctypes.data) // 2 % LANES :]  # Starts on a cache line.
    reach = ((2 * levels[:, 3] + 2) << np.arange(len(levels))).max()
    cells, found = values, [(0.0, 0.0, 0.0, 0.0)][:0]
    for level, (n_rows, width, halo, overhang) in enumerate(levels):
        if level:
            cells = _pool(cells, widened(ranges, level, (reach >> level) + 1))
        rows, own = buffer[: n_rows * width].reshape(n_rows, width), slabs[slabs[:, 3] == level]
        rows[len(cells)] = 0
        for low, high in widened(ranges, level, overhang):
            stop = min(high, cells.shape[1] + overhang)
            # A block's first and last columns are there only as neighbours.
            for start in range(max(low, -overhang) - 1, stop - 1, taylor.BLOCK - 2):
                n = min(taylor.BLOCK, stop + 1 - start)
                for sample in range(len(cells)):
                    target = rows[sample, halo - overhang : halo + n + overhang]
                    _load(cells[sample], start - overhang, target, np.float32(units), np.float32(most))
                for column, shift, total in _peaks(buffer, steps, own, n, floor):
                    cell, snr = 2.0**level, total / (units * math.sqrt(len(cells)))
                    found.append(
                        ((start + column + shift % 2 / 2 + 0.5) * cell - 0.5, shift * cell, cell, snr)
                    )
    proposals = np.empty((len(found), 4))
    for i, proposal in enumerate(found):
        proposals[i] = proposal
    return proposals


@kernel
def _pool(cells: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Pairs of cells, at unit variance, in these pieces of the result; elsewhere unset."""
    n = cells.shape[1]
    pooled = np.empty((len(cells), (n + 1) // 2), np.float32)
    scale = np.float32(math.sqrt(0.5))
    for first, stop in pieces:
        low, high = max(first, 0), min(stop, n // 2)
        for sample in range(len(cells)):
            source, target = cells[sample, 2 * low :], pooled[sample, low:]
            for i in range(high - low):
                target[i] = (source[2 * i] + source[2 * i + 1]) * scale
    if n % 2:
        pooled[:, -1] = cells[:, -1] * scale
    return pooled


@kernel
def _peaks(buffer: np.ndarray, steps: np.ndarray, slabs: np.ndarray, n: int, floor: int) -> list[tuple]:
    """The column, shift and sum of each slab's best paths through a block of `n` columns."""
    best = np.empty(taylor.BLOCK, np.int16)
    peaks = [(0, 0, np.int64(0))][:0]
    for first, middle, end, _ in slabs:
        _sum_parts(buffer, steps[first:middle], n)
        if _sum_paths(buffer, steps[middle:end], n, best) >= floor:
            for i in range(1, n - 1):
                if best[i] >= floor and best[i] > best[i - 1] and best[i] >= best[i + 1]:
                    peaks.append(
                        (i, _shift_with_sum(buffer, steps[middle:end], i, best[i]), np.int64(best[i]))
                    )
    return peaks


@kernel(inline="always")
def _cell_value(left: Single, middle: Single, right: Single, units: Single, most: Single) -> np.int16:
    value = (middle + np.float32(SHOULDER) * (left + right)) * np.float32((1 + 2 * SHOULDER**2) ** -0.5)
    root = np.sqrt(np.float32(KNEE) * abs(value))
    value = np.rint((value if value < root else root) * units)
    value = value if value < most else most
    return np.int16(value if value > -most else -most)


@kernel(allocates=False)
def _load(row: np.ndarray, start: int, target: np.ndarray, units: Single, most: Single) -> None:
    """Smoothed, compressed and rounded cells from `start` on; the row is 0 beyond its ends."""
    n, zero = len(row), np.float32(0)
    low, high = min(max(1 - start, 0), len(target)), max(min(n - 1 - start, len(target)), 0)
    if high > low:
        source, inner = row[start + low - 1 :], target[low:]
        for i in range(high - low):
            inner[i] = _cell_value(source[i], source[i + 1], source[i + 2], units, most)
    target[:low] = 0
    target[high:] = 0
    for at in (0, n - 1):
        if 0 <= at - start < len(target):
            left, right = row[at - 1] if at > 0 else zero, row[at + 1] if at < n - 1 else zero
            target[at - start] = _cell_value(left, row[at], right, units, most)


@kernel(allocates=False)
def _sum_at(buffer: np.ndarray, a: int, b: int, c: int, d: int, column: int) -> Lanes:
    first = lanes.load(buffer, a + column) + lanes.load(buffer, b + column)
    return first + (lanes.load(buffer, c + column) + lanes.load(buffer, d + column))


@kernel(allocates=False)
def _sum_parts(buffer: np.ndarray, steps: np.ndarray, n: int) -> None:
    for i in range(len(steps)):
        a, b, c, d, target = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3], steps[i, 4]
        for column in range(0, n + steps[i, 5], LANES):
            lanes.store(buffer, target + column, _sum_at(buffer, a, b, c, d, column))


@kernel(allocates=False)
def _sum_paths(buffer: np.ndarray, steps: np.ndarray, n: int, best: np.ndarray) -> int:
    """Fill `best` with the largest sum of the paths through each column; none exceeds the result."""
    top = lowest = lanes.zeros(best) - _INT16_MAX
    for column in range(0, n, 2 * LANES):
        left = right = lowest
        for i in range(len(steps)):
            a, b, c, d = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
            left = max(left, _sum_at(buffer, a, b, c, d, column))
            right = max(right, _sum_at(buffer, a, b, c, d, column + LANES))
        lanes.store(best, column, left)
        lanes.store(best, column + LANES, right)
        top = max(top, max(left, right))
    return lanes.largest(top)


@kernel(allocates=False)
def _shift_with_sum(buffer: np.ndarray, steps: np.ndarray, column: int, wanted: int) -> int:
    for i in range(len(steps)):
        total = 0
        for part in range(taylor.RADIX):
            total += buffer[np.uint64(steps[i, part] + column)]
        if total == wanted:
            return steps[i, taylor.RADIX]
    return 0
