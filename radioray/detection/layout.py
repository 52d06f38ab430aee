"""Decide how an observation is cut up for the detector, and what is searched for in it."""

import math
from functools import lru_cache

from radioray.detection.noise.normalize import BANDPASS_REACH
from radioray.geometry import Geometry
from radioray.tiling import Tiling

TILE_CHANNELS = 2**16
# A tile costs about 13 bytes a pixel while it is searched.
MAX_TILE_PIXELS = 2**25
# Longer observations are searched in parts, and the parts' hits joined.
MAX_TILE_SAMPLES = 1024
# Parts are not cut shorter than this just because the file is narrow.
MIN_TILE_SAMPLES = 256
# The bandpass is smooth over at most this span, so a signal can be about half as wide.
BANDPASS_REACH_HZ = 2000.0
# A search is worth making if this drift would move a tone by this much of a channel over the observation.
TYPICAL_DRIFT_HZ_S, VISIBLE_SHIFT = 4.0, 0.1


def bandpass_reach(geometry: Geometry) -> int:
    """Return the channels each way over which the bandpass is taken to be smooth."""
    reach = min(BANDPASS_REACH, BANDPASS_REACH_HZ / abs(geometry.foff_hz), (geometry.nfpc or math.inf) / 8)
    return max(int(reach), 16)


def max_fwhm(geometry: Geometry) -> float:
    """Return the width in channels beyond which a line is part of the bandpass."""
    return max(min(bandpass_reach(geometry) / 2, geometry.n_channels / 3), 2.0)


def max_shift(geometry: Geometry, max_drift: float, n_samples: int) -> float:
    """Return the most channels that a track moves in `n_samples`, if it is to stay in the band for three."""
    slope = min(
        max_drift / abs(geometry.unit_drift_hz_s), geometry.n_channels / min(max(n_samples - 1, 1), 3)
    )
    return slope * (n_samples - 1)


@lru_cache(maxsize=64)
def detector_tiling(geometry: Geometry, max_drift: float) -> Tiling | None:
    """Return the detector's tiles, or None where the channels are too wide for any drift to show."""
    if max(max_drift, TYPICAL_DRIFT_HZ_S) * geometry.duration_s < VISIBLE_SHIFT * abs(geometry.foff_hz):
        return None
    n_parts = math.ceil(geometry.n_samples / MAX_TILE_SAMPLES)
    while True:
        samples = math.ceil(geometry.n_samples / n_parts)
        shift = max_shift(geometry, max_drift, samples)
        margin = math.ceil(shift / 256) * 256 + 2 * bandpass_reach(geometry)
        channels = max(TILE_CHANNELS, 2 ** math.ceil(math.log2(4 * margin)))
        fits = samples * min(channels + 2 * margin, geometry.n_channels) <= MAX_TILE_PIXELS
        if samples <= 2 or (fits and (shift <= 2 * geometry.n_channels or samples <= MIN_TILE_SAMPLES)):
            return Tiling(samples, channels, 0, margin)
        n_parts += 1 + n_parts // 4
