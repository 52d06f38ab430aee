"""A user's flagger behind the `Flagger` protocol, with its results checked."""

from typing import Any

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.runs.rectangles import flagged_pixels, mask_to_rectangles, rectangles_to_mask
from radioray.settings import SearchSettings
from radioray.tables import RECTANGLES
from radioray.tiling import Tile, Tiling
from radioray.user_models.calls import WrongResult, blaming
from radioray.user_models.tiles import frame_of, own_tiling, part_samples

DEFAULT_THRESHOLD = 0.5
# A function's tiles hold up to 16 MiB of powers, and have margins enough for a local filter or a small CNN.
TILE_PIXELS = 2**22
MARGIN_SAMPLES, MARGIN_CHANNELS = 32, 128


class FunctionFlagger:
    """Runs a function from a `Spectrogram` to a mask, or to scores from 0 to 1."""

    def __init__(self, model: Any, settings: SearchSettings) -> None:
        self.model, self._threshold = model, settings.flag_threshold or DEFAULT_THRESHOLD
        self.wants_gpu = bool(getattr(model, "wants_gpu", False))

    def tiling(self, geometry: Geometry) -> Tiling:
        samples = part_samples(geometry)
        channels = 2 ** int(np.log2(TILE_PIXELS / samples))
        return own_tiling(self.model, geometry) or Tiling(samples, channels, MARGIN_SAMPLES, MARGIN_CHANNELS)

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        with blaming(self.model):
            return self._rectangles(self.model(frame_of(pixels, tile, geometry)), pixels, tile)

    def _rectangles(self, result: Any, pixels: np.ndarray, tile: Tile) -> pa.Table:
        scores = np.asarray(result)
        if scores.shape != pixels.shape or scores.dtype.kind not in "buif":
            got = f"{scores.dtype} of shape {scores.shape}" if scores.ndim else type(result).__name__
            raise WrongResult(f"it must return a mask or scores of shape {pixels.shape}, but returned {got}")
        # A missing pixel makes its own score NaN, and stays flagged.
        scores = np.where(np.isnan(scores) & ~np.isfinite(pixels), np.float32(1), scores)
        if not (scores.min() >= 0 and scores.max() <= 1):
            raise WrongResult(
                f"its scores must lie from 0 to 1, but span {scores.min():g} to {scores.max():g}"
            )
        owned = scores[tile.owned.within(tile.read)]
        return mask_to_rectangles(owned > self._threshold, tile.owned, owned)


class CheckedFlagger(FunctionFlagger):
    """Runs an object that has the protocol's methods. Its `flag` may also return what a function does."""

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        with blaming(self.model.flag):
            result = self.model.flag(pixels.copy(), tile, geometry)
            if not isinstance(result, pa.Table):
                return self._rectangles(result, pixels, tile)
            rectangles = result.select(RECTANGLES.names).cast(RECTANGLES)
            if rectangles_to_mask(rectangles, tile.owned).sum() != flagged_pixels(rectangles):
                raise WrongResult(f"its rectangles must lie inside tile.owned, {tile.owned}, and not overlap")
            return rectangles
