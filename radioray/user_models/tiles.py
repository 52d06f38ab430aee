"""The tiles of a user's model, and the frames that a function is given."""

from typing import Any

import numpy as np

from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.tiling import Tile, Tiling
from radioray.user_models.calls import WrongResult, blaming

# A longer observation is cut into equal parts in time.
MOST_SAMPLES = 1024


def own_tiling(model: Any, geometry: Geometry) -> Tiling | None:
    """Return what the model's `tiling` asks for, be that a method or a `Tiling`, if it has one."""
    chosen = getattr(model, "tiling", None)
    with blaming(chosen if callable(chosen) else model):
        tiling = chosen(geometry) if callable(chosen) else chosen
        if tiling is not None and not (
            isinstance(tiling, Tiling) and min(tiling.samples, tiling.channels) > 0
        ):
            raise WrongResult(f"its tiling must be a Tiling of at least one pixel, but is {tiling!r}")
    return tiling


def part_samples(geometry: Geometry, most: int = MOST_SAMPLES) -> int:
    """Return the length of the fewest equal parts in time that are no longer than `most`."""
    return -(-geometry.n_samples // -(-geometry.n_samples // most))


def frame_of(pixels: np.ndarray, tile: Tile, geometry: Geometry) -> Spectrogram:
    """Copy a tile's pixels, since the user may change them and the other model has yet to see them."""
    return Spectrogram.cut_from(geometry, tile.read.time_start, tile.read.channel_start, pixels.copy())
