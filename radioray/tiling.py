"""The grid of tiles, fixed to the file, on which a model works.

A model sees one tile and its margin at a time, and its result depends on those pixels alone. A shard is
a whole number of tiles, so the tables can't depend on how a file is sharded.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from radioray.geometry import Geometry


@dataclass(frozen=True)
class Window:
    """Half-open ranges of samples and channels, as indices into the file."""

    time_start: int
    time_stop: int
    channel_start: int
    channel_stop: int

    @classmethod
    def whole(cls, geometry: Geometry) -> "Window":
        return cls(0, geometry.n_samples, 0, geometry.n_channels)

    @property
    def shape(self) -> tuple[int, int]:
        return self.time_stop - self.time_start, self.channel_stop - self.channel_start

    @property
    def n_pixels(self) -> int:
        return self.shape[0] * self.shape[1]

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Return the index that takes this window out of the pixels of `outer`."""
        return (
            slice(self.time_start - outer.time_start, self.time_stop - outer.time_start),
            slice(self.channel_start - outer.channel_start, self.channel_stop - outer.channel_start),
        )


@dataclass(frozen=True)
class Tile:
    """A model reads the pixels of `read` and reports on those of `owned`, which lies inside it."""

    owned: Window
    read: Window


@dataclass(frozen=True)
class Tiling:
    """Tiles of `samples` × `channels` from the file's first pixel on, each with a margin on every side."""

    samples: int
    channels: int
    margin_samples: int = 0
    margin_channels: int = 0

    def tiles(self, geometry: Geometry, window: Window | None = None) -> Iterator[Tile]:
        """Yield the tiles whose first pixel lies in `window`, by default the whole file."""
        window = window or Window.whole(geometry)
        first_sample = window.time_start + -window.time_start % self.samples
        first_channel = window.channel_start + -window.channel_start % self.channels
        for sample in range(first_sample, window.time_stop, self.samples):
            for channel in range(first_channel, window.channel_stop, self.channels):
                yield Tile(
                    owned=self._window(geometry, sample, channel, 0, 0),
                    read=self._window(geometry, sample, channel, self.margin_samples, self.margin_channels),
                )

    def _window(self, geometry: Geometry, sample: int, channel: int, above: int, beside: int) -> Window:
        return Window(
            max(sample - above, 0),
            min(sample + self.samples + above, geometry.n_samples),
            max(channel - beside, 0),
            min(channel + self.channels + beside, geometry.n_channels),
        )
