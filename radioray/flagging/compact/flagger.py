"""The shipped flagger: one small liquid state machine that every channel runs along time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np
import pyarrow as pa

from radioray.flagging.compact import kernels
from radioray.flagging.compact.features import BLOCK_SAMPLES, REACH_CHANNELS
from radioray.flagging.compact.network import Network
from radioray.flagging.compact.pooling import pool_channels, pooled
from radioray.flagging.compact.preparation import prepare
from radioray.geometry import Geometry
from radioray.runs.rectangles import mask_to_rectangles
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling, Window

# Enough samples to find a transmitter at a fraction of the noise, in a tile that still fits the caches.
TILE_SAMPLES = 512
TILE_CHANNELS = 1024
_TILING = Tiling(TILE_SAMPLES, TILE_CHANNELS, 2 * BLOCK_SAMPLES, REACH_CHANNELS)
_POOLED_TILE_PIXELS = 2**25  # 128 MiB
_POOLED_TILE_CELLS = (64, 2048)  # the fewest that show a background, and the most
_DAMAGED_CELLS = 32  # taken apart at a time, which bounds the memory
# In so few channels a long tail of the noise looks like bursts, so only pixels beyond any tail are flagged.
_FEW_CHANNELS, _LONG_TAIL_SIGMA = 8, 12.0
_SURE_LOGIT = 30.0  # its score rounds to 1


class CompactFlagger:
    def __init__(self, model: StoredModel, device: str = "cpu", threshold: float | None = None) -> None:
        self.network = Network.load(model)
        self._device = device
        threshold = threshold or self.network.threshold
        self._threshold_logit = math.log(threshold / (1 - threshold))

    def tiling(self, geometry: Geometry) -> Tiling:
        pool = pool_channels(geometry.foff_hz)
        if pool == 1:
            return _TILING
        fitting = 1 << (_POOLED_TILE_PIXELS // min(geometry.n_samples, TILE_SAMPLES)).bit_length() - 1
        channels = max(min(fitting, _POOLED_TILE_CELLS[1] * pool), _POOLED_TILE_CELLS[0] * pool)
        return replace(_TILING, channels=channels, margin_channels=REACH_CHANNELS * pool)

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        """Interference; and with score 1 any NaN or infinite pixels, such as those flagged earlier."""
        pool = pool_channels(geometry.foff_hz)
        if pool > 1 and not np.iscomplexobj(pixels):
            return self._flag_pooled(pixels, tile, pool)
        parts = _TILING.tiles(geometry, tile.owned)
        return pa.concat_tables(
            self._flag_channels(pixels[part.read.within(tile.read)], part) for part in parts
        )

    def scores(self, pixels: np.ndarray, is_pooled: bool = False) -> np.ndarray:
        """From 0 to 1 for each pixel of a spectrogram with wide channels, or of cells, as a single tile."""
        return _sigmoid(_with_missing_flagged(self._logits(pixels, is_pooled), pixels))

    def _flag_channels(self, pixels: np.ndarray, tile: Tile) -> pa.Table:
        owned = tile.owned.within(tile.read)
        logits = _with_missing_flagged(self._logits(pixels, is_pooled=False), pixels)
        return self._rectangles(logits[owned], tile.owned)

    def _flag_pooled(self, pixels: np.ndarray, tile: Tile, pool: int) -> pa.Table:
        cells = pooled(pixels, pool)
        if cells.are_even:
            logits = np.full_like(cells.powers, -_SURE_LOGIT)
        else:
            logits = self._logits(cells.powers, is_pooled=True)
        rows, channels = tile.owned.within(tile.read)
        logits = logits[rows, channels.start // pool : -(-channels.stop // pool)]
        if not cells.is_damaged:
            return self._rectangles(logits, tile.owned, pool)
        return pa.concat_tables(self._damaged_rectangles(logits, pixels[rows, channels], tile.owned, pool))

    def _damaged_rectangles(
        self, logits: np.ndarray, pixels: np.ndarray, window: Window, pool: int
    ) -> Iterator[pa.Table]:
        """A missing pixel is flagged alone, so the cells near one are taken apart into their channels."""
        for first in range(0, logits.shape[1], _DAMAGED_CELLS):
            cells = logits[:, first : first + _DAMAGED_CELLS]
            part = pixels[:, first * pool : (first + _DAMAGED_CELLS) * pool]
            start = window.channel_start + first * pool
            place = replace(window, channel_start=start, channel_stop=start + part.shape[1])
            if np.isfinite(part).all():
                yield self._rectangles(cells, place, pool)
            else:
                channels = cells.repeat(pool, axis=1)[:, : part.shape[1]]
                yield self._rectangles(_with_missing_flagged(channels, part), place)

    def _logits(self, pixels: np.ndarray, is_pooled: bool) -> np.ndarray:
        ops = self._ops()
        mode, scene = prepare(pixels, is_pooled, ops, self._device)
        logits = ops.logits(scene, self.network.reservoir, self.network.readouts[mode])
        # A blanked pixel holds no interference, whatever surrounds it.
        is_clean = ops.xp.isnan(scene.transient[0])
        if pixels.shape[1] < _FEW_CHANNELS and not is_pooled:
            is_clean |= ops.xp.abs(scene.transient).sum(0) * scene.transient_scale < _LONG_TAIL_SIGMA
        return ops.on_host(ops.xp.where(is_clean, -_SURE_LOGIT, logits))

    def _ops(self) -> ModuleType:
        if self._device == "cpu":
            return kernels
        from radioray.flagging.compact import twin

        return twin

    def _rectangles(self, logits: np.ndarray, window: Window, pool: int = 1) -> pa.Table:
        mask = logits > self._threshold_logit
        scores = np.empty(mask.shape, np.float32)
        scores[mask] = _sigmoid(logits[mask])
        return mask_to_rectangles(mask, window, scores, pool)


def _with_missing_flagged(logits: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    np.copyto(logits, _SURE_LOGIT, where=~np.isfinite(pixels))
    return logits


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -_SURE_LOGIT)))
