"""Step 2 of the cascade: tracks worth fitting, from a Taylor tree on a frequency pyramid.

Level k of the pyramid has cells of 2^k channels, and is searched up to `MAX_SLOPE` cells a sample. So a
tone that smears over some channels meets a filter of about its own width, at a fraction of the work.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from radioray.detection import taylor
from radioray.detection.kernel import kernel

MAX_SLOPE = 2.5
# Each cell takes this much of its two neighbours, which covers the tree's rounding of a path.
SHOULDER = 0.35
# Above this, cells grow as a square root, so that a track outranks a far brighter single pixel.
KNEE = 4.0
# Columns summed at a time, for the partial sums to stay in the cache.
BLOCK = 512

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
    def schedules(self) -> list[taylor.Schedule]:
        return [taylor.schedule(self.n_samples, shift) for shift in self.max_shifts]

    @cached_property
    def buffer_shape(self) -> tuple[int, int]:
        halo = max(plan.halo for plan in self.schedules)
        return max(plan.n_rows for plan in self.schedules), BLOCK + 2 * halo

    @cached_property
    def reach(self) -> int:
        """How far from its centre, in channels, a proposal can take a pixel."""
        return max((shift // 2 + 4) << level for level, shift in enumerate(self.max_shifts))


def propose(values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, min_snr: float) -> np.ndarray:
    """The local maxima above `min_snr` whose centres lie in `ranges`, half-open pairs of channels."""
    found, buffer = [], _buffer(pyramid)
    cells, pieces = values, ranges
    for level, plan in enumerate(pyramid.schedules):
        if level:
            cells, pieces = _pool(cells, pieces, pyramid.reach >> (level - 1))
        found.append(_search(cells, pieces, plan.steps, plan.slabs, plan.halo, buffer, 2**level, min_snr))
    return np.concatenate(found).view(PROPOSAL)[:, 0]


def _buffer(pyramid: Pyramid) -> np.ndarray:
    """Rows for the samples and the partial sums, each starting on a cache line."""
    n_rows, width = pyramid.buffer_shape
    memory = np.empty(n_rows * width + taylor.LANES, np.float32)
    skip = -memory.ctypes.data // 4 % taylor.LANES
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


@kernel
def _pool(cells: np.ndarray, pieces: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of cells, at unit variance, wherever they lie within `reach` of a piece; elsewhere unset."""
    n = cells.shape[1]
    pooled = np.empty((len(cells), (n + 1) // 2), np.float32)
    scale = np.float32(math.sqrt(0.5))
    done = 0
    for piece in pieces:
        low, high = max((piece[0] - reach) // 2, done), min((piece[1] + reach) // 2 + 1, n // 2)
        done = max(high, done)
        for sample in range(len(cells)):
            source, target = cells[sample, 2 * low :], pooled[sample, low:]
            for i in range(high - low):
                target[i] = (source[2 * i] + source[2 * i + 1]) * scale
    if n % 2:
        pooled[:, -1] = cells[:, -1] * scale
    return pooled, (pieces + 1) // 2


@kernel
def _search(
    cells: np.ndarray,
    pieces: np.ndarray,
    steps: np.ndarray,
    slabs: np.ndarray,
    halo: int,
    buffer: np.ndarray,
    cell: int,
    min_snr: float,
) -> np.ndarray:
    n_samples = len(cells)
    found = [(0.0, 0.0, 0.0, 0.0)][:0]
    block = min(buffer.shape[1] - 2 * halo, BLOCK)
    best = np.empty(block, np.float32)
    floor = np.float32(min_snr * math.sqrt(n_samples))
    buffer[n_samples] = 0
    for piece in pieces:
        stop = min(piece[1], cells.shape[1] + halo)
        # A block's first and last columns are there only as neighbours.
        for start in range(max(piece[0], -halo) - 1, stop - 1, block - 2):
            n = min(block, stop + 1 - start)
            for sample in range(n_samples):
                _load(cells[sample], start - halo, buffer[sample, : n + 2 * halo])
            for slab in slabs:
                if _sum_slab(buffer, steps, slab, halo, best[:n]) < floor:
                    continue
                for i in range(1, n - 1):
                    if best[i] >= floor and best[i] > best[i - 1] and best[i] >= best[i + 1]:
                        shift = _best_shift(buffer, steps[slab[1] : slab[2]], halo + i)
                        centre = (start + i + shift % 2 / 2 + 0.5) * cell - 0.5
                        found.append(
                            (centre, float(shift * cell), float(cell), best[i] / math.sqrt(n_samples))
                        )
    proposals = np.empty((len(found), 4))
    for i, proposal in enumerate(found):
        proposals[i] = proposal
    return proposals


@kernel(inline="always")
def _cell_value(left: float, middle: float, right: float) -> float:
    value = (middle + np.float32(SHOULDER) * (left + right)) * np.float32((1 + 2 * SHOULDER**2) ** -0.5)
    root = np.sqrt(np.float32(KNEE) * abs(value))
    return value if value < root else root


@kernel
def _load(row: np.ndarray, start: int, target: np.ndarray) -> None:
    """Smoothed and compressed cells from `start` on; the row is 0 beyond its ends."""
    n, zero = len(row), np.float32(0)
    low, high = min(max(1 - start, 0), len(target)), max(min(n - 1 - start, len(target)), 0)
    if high > low:
        source, inner = row[start + low - 1 :], target[low:]
        for i in range(high - low):
            inner[i] = _cell_value(source[i], source[i + 1], source[i + 2])
    target[:low] = 0
    target[high:] = 0
    for at in (0, n - 1):
        if 0 <= at - start < len(target):
            left, right = row[at - 1] if at > 0 else zero, row[at + 1] if at < n - 1 else zero
            target[at - start] = _cell_value(left, row[at], right)


@kernel(fastmath={"nnan", "nsz"})
def _sum_slab(buffer: np.ndarray, steps: np.ndarray, slab: np.ndarray, halo: int, best: np.ndarray) -> float:
    """Fill `best` with the largest sum of the slab's paths through each column, and return the largest."""
    flat, width, n = buffer.ravel(), buffer.shape[1], len(best)
    best[:] = -1e30
    for index in range(slab[0], slab[2]):
        first = halo + steps[index, 1]
        # Unsigned indices spare the check for negative ones, which would stop the loops vectorizing.
        a = np.uint64(steps[index, 3] * width + first + steps[index, 7])
        b = np.uint64(steps[index, 4] * width + first + steps[index, 8])
        c = np.uint64(steps[index, 5] * width + first + steps[index, 9])
        d = np.uint64(steps[index, 6] * width + first + steps[index, 10])
        if index < slab[1]:
            target = np.uint64(steps[index, 0] * width + first)
            for i in range(np.uint64(n + steps[index, 2] - steps[index, 1])):
                flat[target + i] = (flat[a + i] + flat[b + i]) + (flat[c + i] + flat[d + i])
        else:
            for i in range(np.uint64(n)):
                total = (flat[a + i] + flat[b + i]) + (flat[c + i] + flat[d + i])
                best[i] = total if total > best[i] else best[i]
    top = best[0]
    for i in range(n):
        top = best[i] if best[i] > top else top
    return top


@kernel
def _best_shift(buffer: np.ndarray, steps: np.ndarray, column: int) -> int:
    best, shift = -np.inf, 0
    for index in range(len(steps)):
        total = 0.0
        for part in range(taylor.RADIX):
            total += buffer[steps[index, 3 + part], column + steps[index, 7 + part]]
        if total > best:
            best, shift = total, steps[index, 0]
    return shift
