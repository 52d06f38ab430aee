"""Estimate the level of the noise in each channel, from a spectrum that also holds signals."""

import numpy as np

from radioray.compiled import lanes
from radioray.compiled.kernel import kernel
from radioray.detection.noise.carriers import mark_carriers
from radioray.detection.noise.medians import SIGMA_PER_MAD, median, running_median, spread

BLOCK = 2 * lanes.FLOATS
# Where the band is rough, the level is a running median of this reach, channel by channel.
ROUGH_REACH = 24
# A block's channels that lie this many standard deviations above its lowest are taken for signals.
SIGNAL_SIGMAS = 7.0
# Troughs of a ripple are sought in stretches of this many blocks, at this many standard deviations.
TROUGH_BLOCKS, TROUGH_SIGMAS = 16, 5.0
# The band is rough where its blocks typically miss the smooth level by the first of these, in standard
# deviations, and around two neighbours that together fall short of it by the second.
UNEVEN_SIGMAS, DIP_SIGMAS = 2.0, 7.0
# A steady hump wider than this share of the reach is a carrier: part of the level, and no signal.
WIDEST_STEADY = 0.3


@kernel
def bandpass(
    pixels: np.ndarray, gains: np.ndarray, spectrum: np.ndarray, scale: np.ndarray, reach: int
) -> np.ndarray:
    """Return a running median over `reach` channels each way, and shorter ones wherever that fits badly.

    The long one leaves wide signals standing. The short ones follow what a signal never looks like: ripple,
    dips, steps, carriers and a band that is uneven throughout. The noise is proportional to `scale`.
    """
    if reach <= ROUGH_REACH:
        return running_median(spectrum, reach)
    sigma = _channel_scatter(spectrum, scale)
    floors = _block_floors(spectrum, scale, sigma)
    blocks = reach // BLOCK
    smooth = running_median(floors, blocks, max(blocks // 4, 1))
    block_sigma = np.float32(sigma / np.sqrt(BLOCK)) * np.abs(scale[::BLOCK])
    rippled = _near_troughs((floors - smooth) / block_sigma, blocks)
    if rippled.any():
        smooth = np.where(rippled, running_median(floors, max(blocks // 4, 2), 2), smooth)
    level = spread(smooth, BLOCK, len(spectrum))
    rough = _rough_blocks(floors, smooth, block_sigma, blocks)
    mark_carriers(pixels, gains, floors - smooth, block_sigma, BLOCK, WIDEST_STEADY * reach, rough)
    for block in np.flatnonzero(rough):
        for channel in range(block * BLOCK, min((block + 1) * BLOCK, len(spectrum))):
            near = max(min(ROUGH_REACH, channel, len(spectrum) - 1 - channel), ROUGH_REACH // 4)
            level[channel] = median(spectrum[max(channel - near, 0) : channel + near + 1])
    return level


@kernel
def _channel_scatter(spectrum: np.ndarray, scale: np.ndarray) -> float:
    """Return the spectrum's noise relative to `scale`, from the differences of nearby channels."""
    step = len(spectrum) // 1024 | 1
    steps = np.abs((spectrum[2::step] - spectrum[:-2:step]) / scale[2::step])
    return median(steps) * SIGMA_PER_MAD / np.sqrt(2)


@kernel
def _block_floors(spectrum: np.ndarray, scale: np.ndarray, sigma: float) -> np.ndarray:
    """Return the mean of each block's quiet channels, however few they are."""
    floors = np.empty(-(-len(spectrum) // BLOCK), np.float32)
    padded = np.concatenate((spectrum, np.full(BLOCK, np.nan, np.float32)))
    for block in range(len(floors)):
        left, right = lanes.load(padded, block * BLOCK), lanes.load(padded, block * BLOCK + lanes.FLOATS)
        lowest = lanes.smallest(min(left, min(right, np.inf)))
        ceiling = lowest + np.float32(SIGNAL_SIGMAS * sigma * abs(scale[block * BLOCK]))
        total = lanes.where_at_most(left, ceiling, left) + lanes.where_at_most(right, ceiling, right)
        count = lanes.where_at_most(left, ceiling, 1) + lanes.where_at_most(right, ceiling, 1)
        floors[block] = lanes.total(total) / lanes.total(count)
    return floors


@kernel
def _near_troughs(misfit: np.ndarray, reach: int) -> np.ndarray:
    """Mark the blocks near troughs: a median that runs above those leaves crests that look like signals."""
    near = np.zeros(len(misfit), np.bool_)
    for block in range(0, len(misfit) - TROUGH_BLOCKS + 1, TROUGH_BLOCKS // 2):
        total = 0.0
        for i in range(block, block + TROUGH_BLOCKS):
            total += misfit[i]
        if total < -TROUGH_SIGMAS * np.sqrt(TROUGH_BLOCKS):
            near[max(block - 4 * reach, 0) : block + 4 * reach + TROUGH_BLOCKS] = True
    return near


@kernel
def _rough_blocks(floors: np.ndarray, smooth: np.ndarray, sigma: np.ndarray, reach: int) -> np.ndarray:
    misfit = (floors - smooth) / sigma
    uneven = running_median(np.abs(misfit), 2 * reach, reach) > UNEVEN_SIGMAS
    rough = np.zeros(len(floors), np.bool_)
    for block in range(len(floors)):
        after = min(block + 1, len(floors) - 1)
        if uneven[block] or misfit[block] + misfit[after] < -DIP_SIGMAS:
            rough[max(block - reach // 4 - 1, 0) : block + reach // 4 + 3] = True
    return rough
