"""Hz-wide channels, pooled into cells whose power no narrow tone can move."""

import math
from typing import NamedTuple

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.flagging.robust import middle_of, sorting_network
from radioray.power import are_counts

# In narrower channels a tone's drift can show within a scan, and such tones are what users look for.
WIDEST_POOLED_HZ = 1000.0

# A cell is the middle mean of its slices. A tone smeared at the fastest drifts covers three of them.
SLICES = 32
_SLICE_HZ = 45.0
_MOST_SLICE_CHANNELS = 64  # so that a tile of 2¹⁶ channels holds enough cells
_MIDDLE = (0.2, 0.6)  # below the centre, because tones only add
_LEAST_SLICES = 16  # with fewer, a tone can't be told from a burst
# Half a cell away, a slice gets 10⁻⁴ of a tone's power from the sinc² response, and less as the square.
_SIDELOBE_SPREADS = 300.0
_SIDELOBE_CELLS = 16
# A cell's noise is a fifth of its slices' spread, and 6.5 times that is more than a small frame's cells span.
_EVEN_SPREADS = 1.3
_LANES = 64
_INF = np.float32(np.inf)
_DITHER = np.arange(SLICES, dtype=np.float32) / SLICES


def pool_channels(foff_hz: float, n_channels: int) -> int:
    """Return the channels in a cell: a power of two, and 1 where they aren't pooled."""
    if abs(foff_hz) >= WIDEST_POOLED_HZ:
        return 1
    fitting = max(n_channels // _LEAST_SLICES, 1).bit_length() - 1  # so that a narrow file fills half a cell
    return SLICES * min(
        2 ** max(min(round(math.log2(_SLICE_HZ / abs(foff_hz))), fitting), 0), _MOST_SLICE_CHANNELS
    )


class Cells(NamedTuple):
    """A tile's cells."""

    powers: np.ndarray  # float32[time, cell]; NaN where too little of a cell is there, or in sidelobes
    spreads: np.ndarray  # about the standard deviation of each cell's slices
    is_damaged: bool  # whether any pixel is NaN or infinite

    @property
    def are_even(self) -> bool:
        """Tell whether all are as alike as their noise allows, so that there is nothing to flag."""
        usual = np.partition(self.spreads, self.spreads.size // 2, axis=None)[self.spreads.size // 2]
        span = np.fmax.reduce(self.powers, axis=None) - np.fmin.reduce(self.powers, axis=None)
        return bool(span <= _EVEN_SPREADS * usual < _INF or np.isnan(span))


def pooled(pixels: np.ndarray, pool: int) -> Cells:
    """Pool `pixels[time, channel]` into cells of so many channels."""
    powers, spreads = np.empty((2, len(pixels), -(-pixels.shape[1] // pool)), np.float32)
    pixels = np.asarray(pixels, np.float32)
    # Sums of a few bits take so few values that their middle would stick to one, and then jump.
    dither = np.float32(are_counts(pixels[0, :: pixels.shape[1] // SLICES + 1]))
    is_damaged = _pool(pixels, pool // SLICES, _DITHER * dither, sorting_network(SLICES), powers, spreads)
    return Cells(powers, spreads, is_damaged)


@kernel(fastmath=KEEP_NAN)
def _pool(
    pixels: np.ndarray,
    slice_channels: int,
    dither: np.ndarray,
    network: np.ndarray,
    powers: np.ndarray,
    spreads: np.ndarray,
) -> bool:
    pool, n_cells = SLICES * slice_channels, powers.shape[1]
    work = np.empty((2, min(_LANES, n_cells) * pool // 2), np.float32)
    windows, peaks = np.empty((SLICES, _LANES), np.float32), np.empty(n_cells, np.float32)
    is_damaged = False
    for index in range(len(pixels)):
        row = np.ascontiguousarray(pixels[index])  # no copy: a view's rows are contiguous as a rule
        for first in range(0, n_cells, _LANES):
            stop = first + _LANES
            is_damaged |= _sum_slices(row[first * pool : stop * pool], slice_channels, dither, work, windows)
            middle_of(windows, network, _MIDDLE[0], _MIDDLE[1], _LEAST_SLICES, powers[index, first:stop])
            _peaks_and_spreads(windows, peaks[first:stop], spreads[index, first:stop])
        _blank_sidelobes(powers[index], peaks, spreads[index])
    return is_damaged


@kernel(fastmath=KEEP_NAN)
def _sum_slices(
    pixels: np.ndarray, slice_channels: int, dither: np.ndarray, work: np.ndarray, windows: np.ndarray
) -> bool:
    """Fill `windows[slice, cell]`, with infinity for a slice that is absent or zeroed. True if damaged."""
    sums, n_slices = work[0, :0], len(pixels) // slice_channels
    for stage in range(int(np.log2(slice_channels))):
        halved = work[stage % 2, : len(pixels) >> stage + 1]
        if stage:
            _add_pairs(sums, halved)
        else:
            _add_pairs(pixels, halved)
        sums = halved
    is_damaged = not (_all_finite(sums) and _all_finite(pixels[len(sums) * slice_channels :]))
    if is_damaged or slice_channels == 1:
        sums = _sums_of_finite(pixels, slice_channels)
    windows[:] = _INF
    for index in range(n_slices):
        rank = index % SLICES
        windows[rank, index // SLICES] = sums[index] + dither[rank] if sums[index] != 0 else _INF
    return is_damaged


@kernel(allocates=False, fastmath=KEEP_NAN)
def _peaks_and_spreads(ordered: np.ndarray, peaks: np.ndarray, spreads: np.ndarray) -> None:
    """Find how far each cell's highest slice lies above the median, and about the slices' deviation."""
    median = ordered[_LEAST_SLICES - 1]
    for lane in range(len(peaks)):
        spreads[lane], peaks[lane] = median[lane] - ordered[_LEAST_SLICES // 4, lane], 0
    for rank in range(_LEAST_SLICES, SLICES):
        for lane in range(len(peaks)):
            peaks[lane] = ordered[rank, lane] - median[lane] if ordered[rank, lane] < _INF else peaks[lane]


@kernel(allocates=False, fastmath=KEEP_NAN)
def _blank_sidelobes(cells: np.ndarray, peaks: np.ndarray, spreads: np.ndarray) -> None:
    """Blank the cells that a very bright tone's sidelobes fill: they can't speak of interference."""
    for bright in range(len(cells)):
        if peaks[bright] > _SIDELOBE_SPREADS * spreads[bright]:
            for cell in range(
                max(bright - _SIDELOBE_CELLS, 0), min(bright + _SIDELOBE_CELLS + 1, len(cells))
            ):
                falloff = max(2 * abs(cell - bright) - 1, 1) ** 2
                if peaks[bright] > _SIDELOBE_SPREADS * falloff * spreads[cell]:
                    cells[cell] = np.nan


@kernel(allocates=False, fastmath=KEEP_NAN)
def _add_pairs(values: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(sums)):
        sums[index] = values[np.uint64(2 * index)] + values[np.uint64(2 * index + 1)]


@kernel(allocates=False, fastmath=KEEP_NAN)
def _all_finite(values: np.ndarray) -> bool:
    count = 0
    for index in range(len(values)):
        count += abs(values[index]) < _INF
    return count == len(values)


@kernel(fastmath=KEEP_NAN)
def _sums_of_finite(pixels: np.ndarray, slice_channels: int) -> np.ndarray:
    """Return each slice's sum, with its finite pixels standing for the others; 0 if it has none."""
    sums = np.empty(len(pixels) // slice_channels, np.float32)
    for index in range(len(sums)):
        total, count = np.float32(0), 0
        for value in pixels[index * slice_channels : (index + 1) * slice_channels]:
            if abs(value) < _INF:
                total, count = total + value, count + 1
        sums[index] = total * slice_channels / max(count, 1)
    return sums
