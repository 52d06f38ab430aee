"""Plan the Taylor tree: which partial sums to add, and at what shifts, for any number of samples.

A *shift* is the number of cells that a path moves between its first sample and its last. Each sum joins
four shorter ones, which halves the passes over memory of the usual two and rounds each path less often.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from radioray.compiled.lanes import INTEGERS as LANES

RADIX = 4
# Columns summed at a time, for the partial sums to stay in the cache.
BLOCK = 512
# Shifts are summed in slabs of at least this many, so that a slab's partial sums stay in the cache.
SLAB_SHIFTS = 160
# Partial sums are watched up to this many cells a sample, and from this many samples on at every other shift.
WATCHED_SLOPE, EVERY_OTHER_SAMPLES = 1.0, 4

Part = tuple[int, int, int]  # first sample, number of samples, shift


class TreeSteps(NamedTuple):
    """The tree's work: for each level, steps on a buffer of the samples, a row of zeros, and partial sums.

    A level is (rows, width, halo, overhang): a block's columns start at `halo`, and its paths reach
    `overhang` columns beyond it. A slab is (first step, first completing step, end, level). A step is
    (4 sources, target, columns to sum beyond the block's number), as flat indices. One that completes a path
    has the path's shift for a target. `parts` says of each partial step what it sums and where that is
    valid: (first sample, samples, shift, flat index of the block's column 0, lowest and highest column
    beyond the block's own, whether it is watched for brief signals).
    """

    steps: np.ndarray
    slabs: np.ndarray
    levels: np.ndarray
    parts: np.ndarray


def _split(part: Part) -> list[tuple[Part, int]]:
    """List the shorter paths that make up a path, each with its offset from that path's start."""
    first, n, shift = part
    bounds = sorted({round(n * i / RADIX) for i in range(RADIX + 1)})
    at = [
        round(shift * sample / max(n - 1, 1))
        for bound in pairwise(bounds)
        for sample in (bound[0], bound[1] - 1)
    ]
    return [
        ((first + a, b - a, at[2 * i + 1] - at[2 * i]), at[2 * i])
        for i, (a, b) in enumerate(pairwise(bounds))
    ]


def path(n_samples: int, shift: int) -> list[int]:
    """List the cell that the tree takes from each sample, relative to the path's middle."""

    def cells(part: Part, start: int) -> list[int]:
        if part[1] == 1:
            return [start]
        return [cell for child, offset in _split(part) for cell in cells(child, start + offset)]

    return cells((0, n_samples, shift), -(shift // 2))


def slabs(n_samples: int, max_shift: int) -> list[range]:
    size = max(SLAB_SHIFTS, n_samples // 2)
    return [range(low, min(low + size, max_shift + 1)) for low in range(-max_shift, max_shift + 1, size)]


def schedule(n_samples: int, max_shifts: tuple[int, ...]) -> TreeSteps:
    steps: list[list[int]] = []
    bounds, levels = [], []
    for level, max_shift in enumerate(max_shifts):
        overhang, n_parts = max_shift // 2 + 2, 0
        halo = _aligned(0, overhang + LANES)[1]
        # An odd number of cache lines, so that rows do not evict each other.
        width = (BLOCK + 2 * halo) | LANES
        for shifts in slabs(n_samples, max_shift):
            partial, complete = _slab_steps(n_samples, shifts, width, halo)
            first, middle = len(steps), len(steps) + len(partial)
            bounds.append((first, middle, middle + len(complete), level))
            steps += [[*step, _is_watched(step, level == len(max_shifts) - 1)] for step in partial]
            steps += [[*step, False] for step in complete]
            n_parts = max(len(partial), n_parts)
        levels.append((n_samples + 1 + n_parts, width, halo, overhang))
    table = np.array(steps, np.int32)
    return TreeSteps(table[:, :6].copy(), np.array(bounds), np.array(levels), table[:, 6:].copy())


def _is_watched(step: list[int], is_coarsest: bool) -> bool:
    """Tell whether a partial sum shows anything that its neighbours, or the next level's, would not."""
    _, n, shift = step[6:9]
    return (is_coarsest or abs(shift) <= WATCHED_SLOPE * (n - 1) + 1) and (
        shift % 2 == 0 or n < EVERY_OTHER_SAMPLES
    )


def _aligned(low: int, high: int) -> tuple[int, int]:
    return low - low % LANES, high + -high % LANES


@lru_cache(maxsize=64)
def _slab_steps(
    n_samples: int, shifts: range, width: int, halo: int
) -> tuple[list[list[int]], list[list[int]]]:
    rows: dict[Part, int] = {}
    columns: dict[Part, tuple[int, int]] = {}
    queue: list[Part] = []

    def sources(part: Part, start: int, low: int, high: int) -> list[int]:
        found = [(n_samples, 0)] * RADIX
        for i, (child, offset) in enumerate(_split(part)):
            offset += start
            if child[1] > 1:
                if child not in rows:
                    rows[child], columns[child] = n_samples + 1 + len(rows), (low + offset, high + offset)
                    queue.append(child)
                columns[child] = min(columns[child][0], low + offset), max(columns[child][1], high + offset)
            found[i] = rows.get(child, child[0]), offset
        return [row * width + halo + offset for row, offset in found]

    def partial_step(part: Part) -> list[int]:
        low, high = _aligned(*columns[part])
        indices = *sources(part, 0, *columns[part]), rows[part] * width + halo
        return [*(index + low for index in indices), high - low, *part, indices[-1], *columns[part]]

    complete = [[*sources((0, n_samples, shift), -(shift // 2), 0, 0), shift, *[0] * 7] for shift in shifts]
    # Breadth first, so that every user of a part has said which columns it needs before the part's turn.
    return [partial_step(part) for part in queue][::-1], complete
