"""The channels that `band` and `exclude` leave to be swept."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.runs.cuts import is_selected
from radioray.runs.rectangles import within_channels
from radioray.settings import Bands
from radioray.tiling import Window


@dataclass(frozen=True)
class Selection:
    """The frequencies in `band`, if it is given, and not in `exclude`. A channel goes by its centre."""

    band: Bands = ()
    exclude: Bands = ()

    def channels(self, geometry: Geometry, window: Window | None = None) -> list[range]:
        """List the selected stretches of channels in a window, by default in the whole band."""
        first, stop = (window.channel_start, window.channel_stop) if window else (0, geometry.n_channels)
        parts = (range(max(each.start, first), min(each.stop, stop)) for each in _stretches(self, geometry))
        return [part for part in parts if part]

    def n_pixels(self, geometry: Geometry, window: Window) -> int:
        """Count the selected pixels of a window."""
        return window.shape[0] * sum(map(len, self.channels(geometry, window)))

    def of_signals(self, signals: pa.Table) -> pa.Table:
        """Keep the signals that start at a selected frequency."""
        return signals.filter(is_selected(signals["frequency_mhz"].to_numpy(), self.band, self.exclude))

    def of_rectangles(self, rectangles: pa.Table, geometry: Geometry, window: Window) -> pa.Table:
        """Keep the selected parts of rectangles that lie in a window."""
        if not (self.band or self.exclude):
            return rectangles
        return within_channels(rectangles, self.channels(geometry, window))


@lru_cache(maxsize=64)
def _stretches(selection: Selection, geometry: Geometry) -> list[range]:
    band, exclude = selection.band, selection.exclude
    if not (band or exclude):
        return [range(geometry.n_channels)]
    if geometry.window_starts:
        edges = np.arange(geometry.n_channels + 1)
    else:
        # The selection can change only beside a band's end, so a billion channels need not be looked at.
        ends = [math.floor(geometry.channel_at(mhz)) for each in (*band, *exclude) for mhz in each]
        near = [min(max(end + step, 0), geometry.n_channels) for end in ends for step in (-1, 0, 1, 2)]
        edges = np.unique([0, geometry.n_channels, *near])
    is_kept = is_selected(geometry.frequency_mhz(edges[:-1]), band, exclude)
    changes = edges[np.flatnonzero(np.diff(is_kept, prepend=False, append=False))]
    return [range(start, stop) for start, stop in changes.reshape(-1, 2).tolist()]
