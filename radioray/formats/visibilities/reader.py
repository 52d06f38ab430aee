"""Reads products out of rows. Baselines share chunks, so they are decoded and kept in batches."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from radioray.formats.interface import Place, Reader
from radioray.formats.visibilities import index as indexing
from radioray.formats.visibilities.index import RowIndex, Setup
from radioray.tiling import Window

# Rows are fetched this many pixels at a time, which bounds the memory that is needed beside a batch.
SPAN_PIXELS = 1 << 22


class Visibilities(Reader):
    """An open table of visibilities. A format gives its index and defines `read_rows`."""

    def __init__(self, index: RowIndex) -> None:
        self.index = index
        self.products, self.batches = index.products, index.batches
        self.chunk_shape = (1, next(iter(self.products.values())).n_channels)
        self._kept: dict[int, tuple[np.ndarray, ...]] = {}

    @abstractmethod
    def read_rows(self, rows: np.ndarray, setup: Setup, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        """Read the pixels and the flags of ascending rows, each as [row, channel, polarization]."""

    def read(self, window: Window, product: str) -> np.ndarray:
        pixels, flags = self.read_with_flags(window, product)
        pixels[flags] = complex(np.nan, np.nan)
        return pixels

    def read_with_flags(self, window: Window, product: str) -> tuple[np.ndarray, np.ndarray]:
        number, plane = self.index.places[product]
        rows, setup = self.index.baselines[number]
        times = slice(window.time_start, window.time_stop)
        channels = plane.channels[window.channel_start : window.channel_stop]
        around = slice(int(channels[0]), int(channels[-1]) + 1)
        if len(rows) * setup.row_pixels > indexing.BATCH_PIXELS[1]:
            parts = [each[plane.polarization] for each in self._gather(rows[times], setup, around)]
        else:
            parts = [each[plane.polarization, times, around] for each in self._from_batch(number)]
        is_unbroken = len(channels) == around.stop - around.start
        pixels, flags = (
            part.copy() if is_unbroken else part.take(channels - around.start, 1) for part in parts
        )
        return pixels, flags

    def place(self, product: str) -> Place:
        number, plane = self.index.places[product]
        return Place(self.index.baselines[number].rows, plane.channels, plane.polarization)

    def _from_batch(self, number: int) -> tuple[np.ndarray, ...]:
        """Return a baseline's pixels and flags, decoding its whole batch unless that is the one kept."""
        if number not in self._kept:
            self._kept = {}
            batch, setup = self.index.batch_of[number], self.index.baselines[number].setup
            rows = [self.index.baselines[each].rows for each in batch]
            edges = np.cumsum([len(part) for part in rows])[:-1]
            arrays = self._gather(np.concatenate(rows), setup, slice(0, setup.n_channels))
            parts = zip(*(np.split(array, edges, axis=1) for array in arrays), strict=True)
            self._kept = dict(zip(batch, parts, strict=True))
        return self._kept[number]

    def _gather(self, rows: np.ndarray, setup: Setup, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        """Read rows in any order as complex64 pixels and their flags, each [polarization, row, channel]."""
        shape = setup.n_polarizations, len(rows), channels.stop - channels.start
        pixels, flags = np.empty(shape, np.complex64), np.empty(shape, bool)
        order = np.argsort(rows)
        for span in self.spans(rows[order], setup):
            stored = self.read_rows(rows[order[span]], setup, channels)
            with np.errstate(over="ignore"):  # What complex64 can't hold becomes infinite, and is flagged.
                pixels[:, order[span]], flags[:, order[span]] = (each.transpose(2, 0, 1) for each in stored)
        return pixels, flags

    def spans(self, rows: np.ndarray, setup: Setup) -> Iterator[slice]:
        """Split ascending rows into the runs that `read_rows` is given."""
        most_rows = max(SPAN_PIXELS // setup.row_pixels, 1)
        return (slice(start, start + most_rows) for start in range(0, len(rows), most_rows))
