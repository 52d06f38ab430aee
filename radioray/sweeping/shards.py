"""How an observation is cut into shards, and a shard into reads. A tile lies where its first pixel does."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from radioray.formats.reader import Observation
from radioray.geometry import Geometry
from radioray.models import Detector, Flagger
from radioray.runs.selection import Selection
from radioray.tiling import Tile, Tiling, Window

# A block is read at once and serves both models. This is one coarse channel of the GBT's usual product.
BLOCK_PIXELS = 2**24
# With margins, or to take whole chunks, a read may grow to this, unless one tile needs more.
MOST_READ_PIXELS = 3 * 2**24
# Enough for reading to overlap computing, and for Ray's 20 ms a task not to count.
BLOCKS_PER_SHARD = 4
# Visibilities that are flagged together come in such multiples, which keeps polarizations together.
_POLARIZATIONS = 4

Shape = tuple[int, int]


@dataclass(frozen=True)
class Shard:
    """A window of a filterbank, or whole products of visibilities."""

    products: Sequence[str]
    window: Window | None = None


@dataclass(frozen=True)
class Read:
    """The pixels to fetch, and the detector's and the flagger's tiles in them.

    `products` are the one of a filterbank, or visibilities with the same axes.
    """

    products: Sequence[str]
    window: Window
    to_search: list[Tile]
    to_flag: list[Tile]

    @property
    def n_pixels(self) -> int:
        """Count the pixels of all products."""
        return len(self.products) * self.window.n_pixels


class Layout:
    """The shards of an open observation, row by row. It follows from the header and the settings alone."""

    def __init__(
        self,
        observation: Observation,
        detector: Detector | None,
        flagger: Flagger | None,
        shard_channels: int | None = None,
        selection: Selection | None = None,
    ) -> None:
        self._observation, self._flagger, self.selection = observation, flagger, selection or Selection()
        self.is_filterbank = not observation.holds_visibilities
        self.geometry = next(iter(observation.products.values()))
        self.n_pixels = sum(Window.whole(geometry).n_pixels for geometry in observation.products.values())
        self.n_selected_pixels = self._count_selected(Shard(list(observation.products)))
        self._search = detector.tiling(self.geometry) if detector and self.is_filterbank else None
        self.is_searched = self._search is not None
        self.notes = [
            *observation.notes,
            *([self._why_unsearched()] if detector and not self._search else []),
            *([] if self.n_selected_pixels else ["band and exclude leave none of its channels"]),
        ]
        self.shape = self._shard_shape(shard_channels)
        self.n_columns = _count(self.geometry.n_channels, self.shape[1]) if self.is_filterbank else 1
        n_rows = _count(self.geometry.n_samples, self.shape[0])
        self.n_shards = n_rows * self.n_columns if self.is_filterbank else len(observation.batches)

    @property
    def name(self) -> str:
        """Return a name that two layouts share only if their staged shards can be put together."""
        facts = (self.n_pixels, self.n_shards, self.shape, self._tilings(self.geometry))
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]

    def shard(self, index: int) -> Shard:
        """Return the part of the observation that a shard owns."""
        if not self.is_filterbank:
            return Shard(self._observation.batches[index])
        row, column = divmod(index, self.n_columns)
        whole = Window.whole(self.geometry)
        return Shard([""], _cell(whole, row * self.shape[0], column * self.shape[1], self.shape))

    def shard_pixels(self, index: int) -> int:
        """Count the selected pixels that a shard owns."""
        return self._count_selected(self.shard(index))

    def reads(self, index: int) -> Iterator[Read]:
        """List a shard's reads, in which each tile that the selection needs lies once."""
        shard = self.shard(index)
        for geometry, products in self._alike(shard.products):
            tilings = self._tilings(geometry)
            shape = self._block_shape(geometry, BLOCK_PIXELS // len(products))
            for block in _cells(shard.window or Window.whole(geometry), shape):
                to_search, to_flag = (list(each.tiles(geometry, block)) if each else [] for each in tilings)
                # A signal may start in the selection, and drift into the tile that owns it.
                to_search = [tile for tile in to_search if self.selection.channels(geometry, tile.read)]
                to_flag = [tile for tile in to_flag if self.selection.channels(geometry, tile.owned)]
                yield from _grouped(products, to_search, to_flag)

    def _count_selected(self, shard: Shard) -> int:
        counts = Counter(self._observation.products[product] for product in shard.products)
        return sum(
            count * self.selection.n_pixels(geometry, shard.window or Window.whole(geometry))
            for geometry, count in counts.items()
        )

    def _alike(self, products: Sequence[str]) -> Iterator[tuple[Geometry, list[str]]]:
        """Group the products that have the same axes, so that a tile of each together fills a block."""
        groups = defaultdict(list)
        for product in products:
            groups[self._observation.products[product]].append(product)
        for geometry, alike in groups.items():
            samples, channels = self._tile_shape(geometry)
            n_groups = _count(len(alike), max(BLOCK_PIXELS // (samples * channels), 1))
            size = _round_up(_count(len(alike), n_groups), _POLARIZATIONS)
            yield from ((geometry, alike[first : first + size]) for first in range(0, len(alike), size))

    def _tilings(self, geometry: Geometry) -> tuple[Tiling | None, Tiling | None]:
        return self._search, self._flagger.tiling(geometry) if self._flagger else None

    def _tile_shape(self, geometry: Geometry) -> Shape:
        """Return a shape that holds a tile of each model."""
        tilings = [tiling for tiling in self._tilings(geometry) if tiling] or [Tiling(1, 1)]
        samples, channels = max(t.samples for t in tilings), max(t.channels for t in tilings)
        return min(samples, geometry.n_samples), min(channels, geometry.n_channels)

    def _block_shape(self, geometry: Geometry, pixels: int) -> Shape:
        tile = self._tile_shape(geometry)
        chunk_pixels = tile[0] * _round_up(self._observation.chunk_shape[1], tile[1])
        fits_chunks = pixels < chunk_pixels <= 2 * pixels
        return _grown(tile, (chunk_pixels if fits_chunks else pixels) // (tile[0] * tile[1]), geometry)

    def _shard_shape(self, shard_channels: int | None) -> Shape:
        samples, channels = _grown(
            self._block_shape(self.geometry, BLOCK_PIXELS), BLOCKS_PER_SHARD, self.geometry
        )
        if shard_channels:
            widths = sorted(tiling.channels for tiling in self._tilings(self.geometry) if tiling) or [1]
            channels = _round_up(shard_channels, widths[-1] if widths[-1] <= shard_channels else widths[0])
        return samples, channels

    def _why_unsearched(self) -> str:
        if not self.is_filterbank:
            return "the detector was skipped: visibilities are only flagged"
        width = f"{abs(self.geometry.foff_hz):g} Hz"
        return f"the detector was skipped: channels of {width} are too wide for any drift to show"


def _count(length: int, step: int) -> int:
    return -(-length // step)


def _round_up(length: int, step: int) -> int:
    return _count(length, step) * step


def _grown(shape: Shape, times: int, geometry: Geometry) -> Shape:
    """Repeat a shape up to `times`: side by side first, since files store rows, and then downwards."""
    across = max(min(times, _count(geometry.n_channels, shape[1])), 1)
    return shape[0] * max(times // across, 1), shape[1] * across


def _cell(outer: Window, sample: int, channel: int, shape: Shape) -> Window:
    return Window(
        sample, min(sample + shape[0], outer.time_stop), channel, min(channel + shape[1], outer.channel_stop)
    )


def _cells(window: Window, shape: Shape) -> Iterator[Window]:
    for sample in range(window.time_start, window.time_stop, shape[0]):
        for channel in range(window.channel_start, window.channel_stop, shape[1]):
            yield _cell(window, sample, channel, shape)


def _around(one: Window, other: Window) -> Window:
    return Window(
        min(one.time_start, other.time_start),
        max(one.time_stop, other.time_stop),
        min(one.channel_start, other.channel_start),
        max(one.channel_stop, other.channel_stop),
    )


def _grouped(products: list[str], to_search: list[Tile], to_flag: list[Tile]) -> Iterator[Read]:
    """Make one read for all of a block's tiles, unless their margins make it too large."""
    read = None
    for index, tile in enumerate([*to_search, *to_flag]):
        if read and (window := _around(read.window, tile.read)).n_pixels <= MOST_READ_PIXELS:
            read = Read(products, window, read.to_search, read.to_flag)
        else:
            if read:
                yield read
            read = Read(products, tile.read, [], [])
        (read.to_search if index < len(to_search) else read.to_flag).append(tile)
    if read:
        yield read
