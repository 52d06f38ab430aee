"""Frequencies that are never flagged, whichever flagger is used."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.runs.rectangles import within_channels
from radioray.tiling import Window

_ROUNDING = 1e-3  # of half a channel, so that a band which ends on a centre includes it


def unprotected(
    rectangles: pa.Table, window: Window, geometry: Geometry, bands_mhz: Sequence[tuple[float, float]]
) -> pa.Table:
    """Cut the protected channels out of rectangles that lie in `window`. Other columns are kept."""
    if not bands_mhz or not len(rectangles):
        return rectangles
    is_free = ~_protected_channels(window, geometry, bands_mhz)
    stretches = np.flatnonzero(np.diff(is_free, prepend=False, append=False)) + window.channel_start
    return within_channels(rectangles, [range(*ends) for ends in stretches.reshape(-1, 2)])


def _protected_channels(
    window: Window, geometry: Geometry, bands_mhz: Sequence[tuple[float, float]]
) -> np.ndarray:
    """Mark the channels whose centre lies in a band, and the one that holds a band narrower than itself."""
    channels = np.arange(window.channel_start, window.channel_stop)
    centres_mhz = geometry.frequency_mhz(channels)
    half_widths_mhz = 2 * np.abs(geometry.frequency_mhz(channels + 0.25) - centres_mhz)
    distances = (
        np.abs(centres_mhz - (low + high) / 2) - np.maximum((high - low) / 2, half_widths_mhz)
        for low, high in bands_mhz
    )
    return np.any([distance <= _ROUNDING * half_widths_mhz for distance in distances], axis=0)
