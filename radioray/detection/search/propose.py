"""Propose tracks worth fitting, from a Taylor tree on a frequency pyramid: step 2 of the cascade.

Level k of the pyramid has cells of 2^k channels, and is searched up to `MAX_SLOPE` cells a sample. So a
tone that smears over some channels meets a filter of about its own width, at a fraction of the work.
The tree's partial sums are the paths through shorter spans of time, so they show flashes and curves.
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
from radioray.detection.search.threshold import snr_of_sigmas

MAX_SLOPE = 2.5
# Each cell takes this much of its two neighbours, which covers the tree's rounding of a path.
SHOULDER = 0.35
# Above this, cells grow as a square root, so that a track outranks a far brighter single pixel.
KNEE = 4.0
# The tree adds 16-bit integers. A cell's noise is as many units as leave room for HEADROOM times as much,
# and at least MIN_UNITS, at which rounding costs 0.5% of the S/N.
HEADROOM, MIN_UNITS = 256, 3
_INT16_MAX = 2**15 - 1

# Of the partial sums, only the best in each group of 2^this cells is proposed.
GROUP_BITS = 4
# The skewness of a cell with its shoulders, over that of a pixel.
_CELL_SKEW = (1 + 2 * SHOULDER**3) / (1 + 2 * SHOULDER**2) ** 1.5

# A straight path from sample `first` up to `stop`. `centre` is its channel half-way, and `shift` its move
# from first sample to last, in channels.
PROPOSAL = np.dtype(
    [*((name, "f8") for name in ("centre", "shift", "cell", "snr")), ("first", "i8"), ("stop", "i8")]
)


@dataclass(frozen=True)
class Pyramid:
    """The levels to search, as the largest shift at each, in that level's cells."""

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
        """Return the units in a cell's noise, and the most in a cell: no path's sum then overflows."""
        most = _INT16_MAX // self.n_samples
        return max(round(most / HEADROOM), MIN_UNITS), most

    def floors(self, snr: float, brief_sigmas: float, skew: float, inflation: float) -> np.ndarray:
        """Return the least sum that is proposed, for a path of each number of samples.

        A whole path needs this S/N. A shorter one must be as rare as `brief_sigmas` in noise of this
        skewness, which correlated channels make `inflation` times stronger.
        """
        floors = _brief_floors(self.n_samples, brief_sigmas, skew, inflation, *self.scale)
        floors[-1] = math.ceil(snr * self.scale[0] * math.sqrt(self.n_samples))
        return floors


@kernel
def _brief_floors(
    n_samples: int, sigmas: float, skew: float, inflation: float, units: int, most: int
) -> np.ndarray:
    floors = np.zeros(n_samples + 1, np.int64)
    for n in range(1, n_samples):
        cell = inflation * snr_of_sigmas(sigmas, _CELL_SKEW * skew / math.sqrt(n)) / math.sqrt(n)
        floors[n] = math.ceil(n * min(units * min(cell, math.sqrt(KNEE * cell)), most))
    return floors


def propose(values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return the local maxima that reach `floors` and may cross `ranges`, sorted pairs of channels."""
    return _search_levels(values, ranges, *pyramid.schedule, *pyramid.scale, floors)


@kernel
def widened(ranges: np.ndarray, level: int, margin: int) -> np.ndarray:
    """Return the separate ranges of a level's cells within `margin` cells of sorted ranges of channels."""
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
    parts: np.ndarray,
    units: int,
    most: int,
    floors: np.ndarray,
) -> np.ndarray:
    memory = np.empty((levels[:, 0] * levels[:, 1]).max() + LANES, np.int16)
    buffer = memory[-np.int64(memory.ctypes.data) // 2 % LANES :]  # Starts on a cache line.
    reach = ((2 * levels[:, 3] + 2) << np.arange(len(levels))).max()
    # Each path found: its level, first sample, samples, first cell, shift and sum.
    cells, found = values, [(0, 0, 0, 0, 0, 0)][:0]
    for level, (n_rows, width, halo, overhang) in enumerate(levels):
        if level:
            cells = _pool(cells, widened(ranges, level, (reach >> level) + 1))
        rows, own = buffer[: n_rows * width].reshape(n_rows, width), slabs[slabs[:, 3] == level]
        rows[len(cells)] = 0
        groups = np.full((cells.shape[1] >> GROUP_BITS) + 1, -1, np.int32)
        for low, high in widened(ranges, level, overhang):
            stop = min(high, cells.shape[1] + overhang)
            # A block's first and last columns are there only as neighbours.
            for start in range(max(low, -overhang) - 1, stop - 1, taylor.BLOCK - 2):
                n = min(taylor.BLOCK, stop + 1 - start)
                for sample in range(len(cells)):
                    target = rows[sample, halo - overhang : halo + n + overhang]
                    _load(cells[sample], start - overhang, target, np.float32(units), np.float32(most))
                    at = sample * width + halo
                    if _reaches(buffer, at, at + n, floors[1]):
                        _note_brief(
                            buffer, at, at + n, floors[1], (level, sample, 1, start, 0), groups, found
                        )
                for first, middle, end, _ in own:
                    if _sum_parts(buffer, steps[first:middle], parts[first:middle], n, floors):
                        _note_parts(buffer, parts[first:middle], n, floors, level, start, groups, found)
                    for column, shift, total in _peaks(buffer, steps[middle:end], n, floors[-1]):
                        found.append((level, 0, len(cells), start + column - shift // 2, shift, total))
    proposals = np.empty(len(found), PROPOSAL)
    for i, (level, first, n, start, shift, total) in enumerate(found):
        proposal, cell = proposals[i], 2.0**level
        proposal.centre, proposal.shift, proposal.cell = (
            (start + shift / 2 + 0.5) * cell - 0.5,
            shift * cell,
            cell,
        )
        proposal.snr, proposal.first, proposal.stop = total / (units * math.sqrt(n)), first, first + n
    return proposals


@kernel
def _pool(cells: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Add pairs of cells, at unit variance, in these pieces of the result; leave the rest unset."""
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
def _peaks(buffer: np.ndarray, steps: np.ndarray, n: int, floor: int) -> list[tuple]:
    """List the column, shift and sum of a slab's best whole paths through a block of `n` columns."""
    best = np.empty(taylor.BLOCK, np.int16)
    peaks = [(0, 0, np.int64(0))][:0]
    if _sum_paths(buffer, steps, n, best) >= floor:
        for i in range(1, n - 1):
            if best[i] >= floor and best[i] > best[i - 1] and best[i] >= best[i + 1]:
                peaks.append((i, _shift_with_sum(buffer, steps, i, best[i]), np.int64(best[i])))
    return peaks


@kernel(inline="always")
def _reaches(buffer: np.ndarray, low: int, high: int, floor: int) -> bool:
    """Tell whether any sum from `low` up to `high` may reach the floor."""
    if high - low < LANES:
        return True
    top = lanes.load(buffer, high - LANES)
    for at in range(low, high - LANES, LANES):
        top = max(top, lanes.load(buffer, at))
    return lanes.largest(top) >= floor


@kernel
def _note_parts(
    buffer: np.ndarray,
    parts: np.ndarray,
    n: int,
    floors: np.ndarray,
    level: int,
    start: int,
    groups: np.ndarray,
    found: list,
) -> None:
    for i in range(len(parts)):
        length, low, high = np.int64(parts[i, 1]), parts[i, 3] + parts[i, 4], parts[i, 3] + parts[i, 5] + n
        if parts[i, 6] and _reaches(buffer, low, high, floors[length]):
            path = level, np.int64(parts[i, 0]), length, start + parts[i, 4], np.int64(parts[i, 2])
            _note_brief(buffer, low, high, floors[length], path, groups, found)


@kernel
def _note_brief(
    buffer: np.ndarray, low: int, high: int, floor: int, path: tuple, groups: np.ndarray, found: list
) -> None:
    """Add to `found` the sums that reach the floor, where they are the best of their group of cells so far.

    `path` describes the sum at `low`, and `groups` holds the index in `found` of each group's best.
    """
    level, first, n, start, shift = path
    for chunk in range(low, high, LANES):
        if lanes.largest(lanes.load(buffer, chunk)) < floor:
            continue
        for at in range(chunk, min(chunk + LANES, high)):
            total, group = np.int64(buffer[at]), (start + at - low + shift // 2) >> GROUP_BITS
            if total < floor or not 0 <= group < len(groups):
                continue
            if groups[group] < 0:
                groups[group] = len(found)
                found.append((level, first, n, start + at - low, shift, total))
            elif total**2 * found[groups[group]][2] > found[groups[group]][5] ** 2 * n:
                found[groups[group]] = level, first, n, start + at - low, shift, total


@kernel(inline="always")
def _cell_value(left: Single, middle: Single, right: Single, units: Single, most: Single) -> np.int16:
    value = (middle + np.float32(SHOULDER) * (left + right)) * np.float32((1 + 2 * SHOULDER**2) ** -0.5)
    root = np.sqrt(np.float32(KNEE) * abs(value))
    value = np.rint((value if value < root else root) * units)
    value = value if value < most else most
    return np.int16(value if value > -most else -most)


@kernel(allocates=False)
def _load(row: np.ndarray, start: int, target: np.ndarray, units: Single, most: Single) -> None:
    """Fill `target` with smoothed, compressed and rounded cells from `start` on; 0 beyond the row's ends."""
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
def _sum_parts(buffer: np.ndarray, steps: np.ndarray, parts: np.ndarray, n: int, floors: np.ndarray) -> bool:
    """Add up the partial sums, and tell whether any may reach its floor."""
    reached = False
    for i in range(len(steps)):
        a, b, c, d, target = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3], steps[i, 4]
        for column in range(0, n + steps[i, 5], LANES):
            lanes.store(buffer, target + column, _sum_at(buffer, a, b, c, d, column))
        if parts[i, 6] and not reached:
            reached = _reaches(
                buffer, parts[i, 3] + parts[i, 4], parts[i, 3] + parts[i, 5] + n, floors[parts[i, 1]]
            )
    return reached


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
