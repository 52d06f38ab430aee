"""Level broadband bursts and dropouts: stretches of one sample that are far wider than any signal."""

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.noise.medians import median, quantile, spread

# They are measured on blocks of this many channels, and must hold most of those within REACH blocks.
BLOCK, REACH = 128, 5
# A burst moves the lowest pixels too, by at least this many standard deviations; a crowd of tones does not.
FLOOR_SHIFT = 0.35
# The share of a normal distribution that lies more than a standard deviation below its mean.
ONE_SIGMA_BELOW = 0.159


@kernel
def level_bursts(values: np.ndarray, usable: np.ndarray) -> None:
    """Bring such stretches of normalized pixels back to mean 0 and variance 1."""
    for sample in range(len(values) if values.shape[1] >= BLOCK * REACH else 0):
        row = values[sample]
        suspect = _lasting_offsets(row)
        if not suspect.any():
            continue
        offsets, widths = _offsets_and_widths(row, suspect)
        offset, width = spread(offsets, BLOCK, len(row)), spread(widths, BLOCK, len(row))
        for channel in range(len(row)):
            row[channel] = (row[channel] - offset[channel]) / width[channel] * usable[sample, channel]


@kernel(fastmath={"reassoc"})
def _lasting_offsets(row: np.ndarray) -> np.ndarray:
    """Mark the blocks around which most have a mean two standard errors off, all to one side."""
    n_blocks = len(row) // BLOCK
    signs = np.zeros(n_blocks + 1, np.int64)
    limit = 2 * np.sqrt(BLOCK)
    for block in range(n_blocks):
        total = np.float32(0)
        for i in range(np.uint64(BLOCK)):
            total += row[np.uint64(block * BLOCK) + i]
        signs[block + 1] = signs[block] + (total > limit) - (total < -limit)
    suspect = np.zeros(-(-len(row) // BLOCK), np.bool_)
    for block in range(len(suspect)):
        low, high = max(block - REACH, 0), min(block + REACH + 1, n_blocks)
        suspect[block] = 2 * abs(signs[high] - signs[low]) > high - low
    return suspect


@kernel
def _offsets_and_widths(row: np.ndarray, suspect: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middles, floors = np.full(len(suspect), np.inf, np.float32), np.zeros(len(suspect), np.float32)
    offsets, widths = np.zeros(len(suspect), np.float32), np.ones(len(suspect), np.float32)
    for block in np.flatnonzero(suspect):
        low, high = max(block - REACH, 0), min(block + REACH + 1, len(suspect))
        for other in range(low, high):
            if middles[other] == np.inf:
                part = row[other * BLOCK : (other + 1) * BLOCK]
                middles[other], floors[other] = median(part), quantile(part, ONE_SIGMA_BELOW)
        middle = median(middles[low:high])
        width = median(middles[low:high] - floors[low:high])
        if abs(middle - width + 1) > FLOOR_SHIFT or width > 2:
            offsets[block], widths[block] = middle, max(width, 1.0)
    return offsets, widths
