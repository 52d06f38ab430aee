"""Total power out of a filterbank of any format."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from radioray.formats.interface import Reader
from radioray.geometry import Geometry
from radioray.power import PowerRule, usable
from radioray.tiling import Window

PROBE_PIXELS = 4096
MOST_PROBES = 64
# Steps by these irrational shares of each axis never bunch up, so that few probes find the live pixels.
PROBE_STEPS = (0.7548776662, 0.5698402910)


class StoredSamples(Protocol):
    """A file of [time, IF, channel] samples, in whatever type it stores them."""

    geometry: Geometry
    header: dict[str, Any]
    notes: list[str]
    chunk_shape: tuple[int, int]
    n_ifs: int
    dtype: np.dtype

    def samples(self, window: Window, n_ifs: int) -> np.ndarray:
        """Read [time, IF, channel] of the first `n_ifs` IFs."""


class Filterbank(Reader):
    """Reads stored samples as total power."""

    def __init__(self, file: StoredSamples) -> None:
        self._file = file
        self.header, self.notes = file.header, file.notes
        self.products = {"": file.geometry}
        self.chunk_shape = file.chunk_shape

    def read(self, window: Window, product: str) -> np.ndarray:
        return self._rule.apply(self._file.samples(window, self._rule.n_ifs))

    @cached_property
    def _rule(self) -> PowerRule:
        """Choose the rule from pixels that depend on the file alone, so that every window gets the same."""
        if self._file.n_ifs == 1 and self._file.dtype.itemsize <= 4:
            return PowerRule()
        n_ifs = self._file.n_ifs
        sample = np.empty((n_ifs, 0))
        for index in range(MOST_PROBES):
            pixels = (
                self._file.samples(probe(self._file.geometry, index), n_ifs).swapaxes(0, 1).reshape(n_ifs, -1)
            )
            sample = np.hstack([sample, pixels[:, usable(pixels)]])
            if sample.shape[1] > 2 * PROBE_PIXELS:
                break
        return PowerRule.from_sample(sample)


def probe(geometry: Geometry, index: int, n_pixels: int = PROBE_PIXELS) -> Window:
    """Return one of a fixed sequence of windows that spread evenly over a file."""
    width = min(n_pixels, geometry.n_channels)
    height = min(n_pixels // width, geometry.n_samples)
    down, across = ((0.5 + index * step) % 1 for step in PROBE_STEPS)
    sample = int(down * (geometry.n_samples - height + 1))
    channel = int(across * (geometry.n_channels - width + 1))
    return Window(sample, sample + height, channel, channel + width)
