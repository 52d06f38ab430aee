"""The shipped flagger: one small liquid state machine that every channel runs along time."""

import math
from types import ModuleType

import numpy as np
import pyarrow as pa

from radioray.flagging import kernels
from radioray.flagging.features import BLOCK_SAMPLES, REACH_CHANNELS
from radioray.flagging.network import Network
from radioray.flagging.pooling import pool_channels, pooled
from radioray.flagging.preparation import prepare
from radioray.flagging.rectangles import mask_to_rectangles
from radioray.formats.model_folder import StoredModel
from radioray.geometry import Geometry
from radioray.tiling import Tile, Tiling, Window

# Enough samples to find a transmitter at a fraction of the noise, in a tile that still fits the caches.
TILE_SAMPLES = 512
TILE_CHANNELS = 1024
_POOLED_TILE_PIXELS = 2**25
_POOLED_TILE_CHANNELS = 2**20
_LEAST_TILE_CELLS = 128
_SURE_LOGIT = 30.0


class CompactFlagger:
    def __init__(self, model: StoredModel, device: str = "cpu") -> None:
        self.network = Network.load(model)
        self._device = device
        self._threshold_logit = math.log(self.network.threshold / (1 - self.network.threshold))

    def tiling(self, geometry: Geometry) -> Tiling:
        pool = pool_channels(geometry.foff_hz)
        if pool == 1:
            return Tiling(TILE_SAMPLES, TILE_CHANNELS, 2 * BLOCK_SAMPLES, REACH_CHANNELS)
        fitting = 1 << (_POOLED_TILE_PIXELS // min(geometry.n_samples, TILE_SAMPLES)).bit_length() - 1
        channels = max(
            min(fitting, _POOLED_TILE_CHANNELS, 2 * TILE_CHANNELS * pool), _LEAST_TILE_CELLS * pool
        )
        return Tiling(TILE_SAMPLES, channels, 2 * BLOCK_SAMPLES, REACH_CHANNELS * pool)

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        """Interference, and with score 1 the pixels that are NaN or infinite, such as those flagged earlier."""
        pool = 1 if np.iscomplexobj(pixels) else pool_channels(geometry.foff_hz)
        rows, channels = tile.owned.within(tile.read)
        cells, damaged = (pixels, True) if pool == 1 else pooled(pixels, pool)
        logits = self._logits(cells, pool > 1)[rows, channels.start // pool : -(-channels.stop // pool)]
        if damaged:
            logits, pool = _with_missing_flagged(logits, pool, pixels[rows, channels]), 1
        return self._rectangles(logits, tile.owned, pool)

    def scores(self, pixels: np.ndarray) -> np.ndarray:
        """From 0 to 1 for each pixel of a spectrogram with wide channels, taken as a single tile."""
        return _sigmoid(_with_missing_flagged(self._logits(pixels, is_pooled=False), 1, pixels))

    def _logits(self, pixels: np.ndarray, is_pooled: bool) -> np.ndarray:
        ops = self._ops()
        mode, scene = prepare(pixels, is_pooled, ops, self._device)
        logits = ops.logits(scene, self.network.reservoir, self.network.readouts[mode])
        # A blanked pixel holds no interference, whatever surrounds it.
        return ops.on_host(ops.xp.where(ops.xp.isnan(scene.transient[0]), -_SURE_LOGIT, logits))

    def _ops(self) -> ModuleType:
        if self._device == "cpu":
            return kernels
        from radioray.flagging import twin

        return twin

    def _rectangles(self, logits: np.ndarray, window: Window, pool: int) -> pa.Table:
        mask = logits > self._threshold_logit
        scores = np.empty(mask.shape, np.float32)
        scores[mask] = _sigmoid(logits[mask])
        return mask_to_rectangles(mask, window, scores, pool)


def _with_missing_flagged(logits: np.ndarray, pool: int, pixels: np.ndarray) -> np.ndarray:
    """A logit for each pixel, from one for each cell."""
    if pool > 1:
        logits = np.repeat(logits, pool, axis=1)[:, : pixels.shape[1]]
    logits[~np.isfinite(pixels)] = _SURE_LOGIT
    return logits


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -_SURE_LOGIT)))
