"""Hz-wide channels, pooled into cells whose power no narrow tone can move."""

import math

import numpy as np

from radioray.flagging.robust import inner_kernel, kernel, middle_of, sorting_network

# In narrower channels a tone's drift can show within a scan, and such tones are what users look for.
WIDEST_POOLED_HZ = 1000.0

# A cell is the middle mean of its slices. A tone smeared at the fastest drifts covers three of them.
SLICES = 32
_SLICE_HZ = 45.0
_MOST_SLICE_CHANNELS = 64  # so that a tile of 2¹⁶ channels holds enough cells
_MIDDLE = (0.2, 0.6)  # below the centre, because tones only add
_LEAST_SLICES = 16  # with fewer, a tone can't be told from a burst
_LANES = 64
_INF = np.float32(np.inf)


def pool_channels(foff_hz: float) -> int:
    """The channels in a cell: a power of two, and 1 where they aren't pooled."""
    if abs(foff_hz) >= WIDEST_POOLED_HZ:
        return 1
    return SLICES * min(2 ** max(round(math.log2(_SLICE_HZ / abs(foff_hz))), 0), _MOST_SLICE_CHANNELS)


def pooled(pixels: np.ndarray, pool: int) -> tuple[np.ndarray, bool]:
    """float32[time, cell], NaN where too little of a cell is there; and whether any pixel is NaN or infinite."""
    cells = np.empty((len(pixels), -(-pixels.shape[1] // pool)), np.float32)
    network, damaged = sorting_network(SLICES), False
    # Row by row, since a row of a view is contiguous even where the view is not.
    for row, out in zip(pixels, cells, strict=True):
        damaged |= _pool_row(np.ascontiguousarray(row, np.float32), pool // SLICES, network, out)
    return cells, damaged


@kernel
def _pool_row(row: np.ndarray, slice_channels: int, network: np.ndarray, cells: np.ndarray) -> bool:
    pool = SLICES * slice_channels
    work = np.empty((2, _LANES * pool // 2), np.float32)
    windows = np.empty((SLICES, _LANES), np.float32)
    damaged = False
    for first in range(0, len(cells), _LANES):
        pixels = row[first * pool : (first + _LANES) * pool]
        sums, n_slices = pixels, len(pixels) // slice_channels
        for stage in range(int(np.log2(slice_channels))):
            halved = work[stage % 2, : len(sums) // 2]
            _add_pairs(sums, halved)
            sums = halved
        if not (_all_finite(sums) and _all_finite(pixels[n_slices * slice_channels :])):
            damaged, sums = True, _sums_of_finite(pixels, slice_channels)
        windows[:] = _INF
        for index in range(n_slices):
            windows[index % SLICES, index // SLICES] = sums[index] if sums[index] != 0 else _INF
        middle_of(windows, network, _MIDDLE[0], _MIDDLE[1], _LEAST_SLICES, cells[first : first + _LANES])
    return damaged


@inner_kernel
def _add_pairs(values: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(sums)):
        sums[index] = values[np.uint64(2 * index)] + values[np.uint64(2 * index + 1)]


@inner_kernel
def _all_finite(values: np.ndarray) -> bool:
    count = 0
    for index in range(len(values)):
        count += abs(values[index]) < _INF
    return count == len(values)


@kernel
def _sums_of_finite(pixels: np.ndarray, slice_channels: int) -> np.ndarray:
    """Each slice's sum, with its finite pixels standing for the others; 0 if it has none."""
    sums = np.empty(len(pixels) // slice_channels, np.float32)
    for index in range(len(sums)):
        total, count = np.float32(0), 0
        for value in pixels[index * slice_channels : (index + 1) * slice_channels]:
            if abs(value) < _INF:
                total, count = total + value, count + 1
        sums[index] = total * slice_channels / max(count, 1)
    return sums
