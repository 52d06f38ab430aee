"""The spike in the middle of each coarse channel, which is the spectrometer's own and no interference."""

import numpy as np

from radioray.flagging.robust import quantile
from radioray.geometry import Geometry

# Breakthrough Listen's coarse channels at the GBT, whose files often lack `nfpc`.
_GBT_COARSE_HZ = 2_929_687.5
_TOLERANCE = 1e-4


def without_dc_spikes(pixels: np.ndarray, first_channel: int, geometry: Geometry) -> np.ndarray:
    """Scale each spike in [time, channel] powers to its neighbours' level, so that its changes still show."""
    nfpc = geometry.nfpc or _gbt_nfpc(geometry.foff_hz)
    if nfpc < 4:
        return pixels
    # A file that was flipped has its spikes one channel lower, so the higher of the two is taken.
    upper = np.arange((nfpc // 2 - first_channel - 2) % nfpc + 2, pixels.shape[1] - 1, nfpc)
    levels = quantile(pixels[:: len(pixels) // 128 + 1].T[upper + np.arange(-2, 2)[:, None]])[..., 0]
    is_flipped = levels[1] > levels[2]
    with np.errstate(all="ignore"):
        gains = np.where(
            is_flipped, 2 * levels[1] / (levels[0] + levels[2]), 2 * levels[2] / (levels[1] + levels[3])
        )
    is_spike = (gains > 1) & (gains < np.inf)
    pixels = pixels.astype(np.float32)
    pixels[:, (upper - is_flipped)[is_spike]] /= gains[is_spike]
    return pixels


def _gbt_nfpc(foff_hz: float) -> int:
    """Return the channels in one of the GBT's coarse channels if the width is that of its products, or 0."""
    nfpc = 2 ** round(np.log2(_GBT_COARSE_HZ / abs(foff_hz)))
    return int(nfpc) if abs(nfpc * abs(foff_hz) / _GBT_COARSE_HZ - 1) < _TOLERANCE else 0
