"""The shipped flagger: plain tests, and a small liquid state machine that adds to what they find."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np
import pyarrow as pa

from radioray.flagging.blocks import BLOCK_SAMPLES
from radioray.flagging.compact import kernels, sharing
from radioray.flagging.compact.features import REACH_CHANNELS
from radioray.flagging.compact.network import Network
from radioray.flagging.compact.pooling import pool_channels, pooled
from radioray.flagging.compact.preparation import Prepared, prepare
from radioray.flagging.plain.dc_spikes import without_dc_spikes
from radioray.flagging.plain.pulses import dispersed_pulses
from radioray.geometry import Geometry
from radioray.runs.rectangles import mask_to_rectangles
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling, Window

# Enough samples to find a transmitter at a fraction of the noise, in a tile that still fits the caches.
TILE_SAMPLES = 512
TILE_CHANNELS = 1024
_TILING = Tiling(TILE_SAMPLES, TILE_CHANNELS, 2 * BLOCK_SAMPLES, REACH_CHANNELS)
_SHORT_SAMPLES, _SHORT_TILE_CHANNELS = 128, 4096  # a short file's tiles hold more of the band instead
_POOLED_TILE_PIXELS = 2**25  # 128 MiB
_POOLED_TILE_CELLS = (64, 2048)  # the fewest that show a background, and the most
_DAMAGED_CELLS = 32  # taken apart at a time, which bounds the memory
# Small products are prepared together up to this size, since a call costs as much as 10,000 pixels.
_PIXELS_AT_ONCE, _CHANNELS_AT_ONCE = 2**18, 2**14
_FEWEST_CHANNELS = 8  # in fewer, a long tail of the noise looks like bursts, so only the plain tests flag
_SURE_LOGIT = 30.0  # its score rounds to 1

Part = tuple[slice, slice]  # of a tile's samples and channels


class CompactFlagger:
    """Flags with a stored `compact_lsm` model. `threshold` is the score that makes a flag."""

    def __init__(self, model: StoredModel, device: str = "cpu", threshold: float | None = None) -> None:
        self.network = Network.load(model)
        self._device = device
        threshold = threshold or self.network.threshold
        self._threshold_logit = min(math.log(threshold / (1 - threshold)), _SURE_LOGIT - 1)

    def tiling(self, geometry: Geometry) -> Tiling:
        """Choose the tiles."""
        pool = pool_channels(geometry.foff_hz, geometry.n_channels)
        if pool == 1:
            is_short = geometry.n_samples <= _SHORT_SAMPLES
            return replace(_TILING, channels=_SHORT_TILE_CHANNELS) if is_short else _TILING
        fitting = 1 << (_POOLED_TILE_PIXELS // min(geometry.n_samples, TILE_SAMPLES)).bit_length() - 1
        channels = max(min(fitting, _POOLED_TILE_CELLS[1] * pool), _POOLED_TILE_CELLS[0] * pool)
        return replace(_TILING, channels=channels, margin_channels=REACH_CHANNELS * pool)

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        """List the interference in a tile; and with score 1, any NaN or infinite pixels."""
        pool = pool_channels(geometry.foff_hz, geometry.n_channels)
        if pool > 1 and not np.iscomplexobj(pixels):
            return self._flag_pooled(pixels, tile, pool)
        return self._rectangles(self._owned_logits(pixels[None], tile, geometry)[0], tile.owned)

    def flag_together(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> np.ndarray:
        """Score the owned pixels of `pixels[product, time, channel]`, sharing evidence. 0 is no flag."""
        return self._flag_scores(self._owned_logits(pixels, tile, geometry))

    def scores(self, pixels: np.ndarray, is_pooled: bool = False) -> np.ndarray:
        """Score each pixel of one scan and window, or of its cells, from 0 to 1, as a single tile."""
        return _sigmoid(self._logits(pixels[None, None], is_pooled)[0, 0])

    def _owned_logits(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> np.ndarray:
        """Return [product, time, channel]. Visibilities are never pooled, so a tile for cells is cut up."""
        if pool_channels(geometry.foff_hz, geometry.n_channels) == 1:
            return self._tile_logits(pixels, tile.read, geometry)[:, *tile.owned.within(tile.read)]
        logits = np.empty((len(pixels), *tile.owned.shape), np.float32)
        for part in _TILING.tiles(geometry, tile.owned):
            found = self._tile_logits(pixels[:, *part.read.within(tile.read)], part.read, geometry)
            logits[:, *part.owned.within(tile.owned)] = found[:, *part.owned.within(part.read)]
        return logits

    def _tile_logits(self, pixels: np.ndarray, window: Window, geometry: Geometry) -> np.ndarray:
        """Return a tile's logits. A filterbank's DC spikes and dispersed pulses are no interference."""
        if np.iscomplexobj(pixels):
            return self._logits_by_part(pixels, window, geometry)
        pixels = np.array([without_dc_spikes(each, window.channel_start, geometry) for each in pixels])
        logits = self._logits_by_part(pixels, window, geometry)
        frequencies_mhz = geometry.frequency_mhz(np.arange(window.channel_start, window.channel_stop))
        for powers, found in zip(pixels, logits, strict=True):
            is_flagged = found > self._threshold_logit
            if (
                is_sky := dispersed_pulses(powers, is_flagged, frequencies_mhz, geometry.tsamp_s)
            ) is not None:
                found[is_sky] = -_SURE_LOGIT
        return logits

    def _logits_by_part(self, pixels: np.ndarray, window: Window, geometry: Geometry) -> np.ndarray:
        """Flag each scan and spectral window on its own. Those of one shape are prepared together."""
        groups = _parts_by_shape(window, geometry)
        if len(groups) == len(groups[0]) == 1:
            return self._logits(pixels[None])[0]
        logits = np.empty(pixels.shape, np.float32)
        for parts in groups:
            found = self._logits(np.array([pixels[:, *part] for part in parts]))
            for part, each in zip(parts, found, strict=True):
                logits[:, *part] = each
        return logits

    def _logits(self, pixels: np.ndarray, is_pooled: bool = False) -> np.ndarray:
        """Return the logits of `pixels[part, product, time, channel]`. A part's products share evidence."""
        n_parts, n_products, *shape = pixels.shape
        is_summed = n_products >= sharing.FEWEST_SUMMED and shape[1] >= _FEWEST_CHANNELS
        shared = sharing.Sums(n_parts, n_products, *shape) if is_summed else None
        alone = pixels.reshape(-1, *shape)
        logits, is_lost = np.empty(alone.shape, np.float32), np.empty(alone.shape, bool)
        step = max(min(_PIXELS_AT_ONCE // math.prod(shape), _CHANNELS_AT_ONCE // shape[1]), 1)
        for first in range(0, len(alone), step):
            for prepared in prepare(alone[first : first + step], is_pooled, self._ops(), self._device):
                logits[first + prepared.products] = found = self._read_out(prepared)
                is_lost[first + prepared.products] = prepared.is_lost
                if shared:
                    shared.add(
                        first + prepared.products,
                        prepared.planes,
                        prepared.backgrounds,
                        found > self._threshold_logit,
                    )
        logits = logits.reshape(pixels.shape)
        if n_products > 1:
            sharing.add_agreement(logits, logits > self._threshold_logit, is_lost.reshape(pixels.shape))
        for summed, may_flag in shared.spectrograms() if shared else ():
            sharing.add_sum(logits, self._logits(summed[:, None])[:, 0], may_flag)
        return logits

    def _read_out(self, prepared: Prepared) -> np.ndarray:
        """Return [product, time, channel]: the readout's logits, which can't undo a plain test's flag."""
        if prepared.is_blank.shape[2] < _FEWEST_CHANNELS and prepared.mode != "pooled":
            logits = np.full(prepared.is_blank.shape, -_SURE_LOGIT, np.float32)
        else:
            ops, network = self._ops(), self.network
            logits = ops.on_host(
                ops.logits(prepared.scene, network.reservoir, network.readouts[prepared.mode])
            )
            np.copyto(logits, -_SURE_LOGIT, where=prepared.is_blank)
        np.copyto(logits, _SURE_LOGIT, where=prepared.is_certain)
        return logits

    def _flag_pooled(self, pixels: np.ndarray, tile: Tile, pool: int) -> pa.Table:
        cells = pooled(pixels, pool)
        if cells.are_even:
            logits = np.full_like(cells.powers, -_SURE_LOGIT)
        else:
            logits = self._logits(cells.powers[None, None], is_pooled=True)[0, 0]
        rows, channels = tile.owned.within(tile.read)
        logits = logits[rows, channels.start // pool : -(-channels.stop // pool)]
        if not cells.is_damaged:
            return self._rectangles(logits, tile.owned, pool)
        return pa.concat_tables(self._damaged_rectangles(logits, pixels[rows, channels], tile.owned, pool))

    def _damaged_rectangles(
        self, logits: np.ndarray, pixels: np.ndarray, window: Window, pool: int
    ) -> Iterator[pa.Table]:
        """List the flags of a tile with missing pixels. These are flagged alone, so cells are taken apart."""
        for first in range(0, logits.shape[1], _DAMAGED_CELLS):
            cells = logits[:, first : first + _DAMAGED_CELLS]
            part = pixels[:, first * pool : (first + _DAMAGED_CELLS) * pool]
            start = window.channel_start + first * pool
            place = replace(window, channel_start=start, channel_stop=start + part.shape[1])
            if np.isfinite(part).all():
                yield self._rectangles(cells, place, pool)
            else:
                channels = cells.repeat(pool, axis=1)[:, : part.shape[1]]
                yield self._rectangles(np.where(np.isfinite(part), channels, _SURE_LOGIT), place)

    def _ops(self) -> ModuleType:
        if self._device == "cpu":
            return kernels
        from radioray.flagging.compact import twin

        return twin

    def _flag_scores(self, logits: np.ndarray) -> np.ndarray:
        """Return the score of each pixel that is flagged, and 0 for the others."""
        is_flagged, scores = logits > self._threshold_logit, np.zeros(logits.shape, np.float32)
        scores[is_flagged] = _sigmoid(logits[is_flagged])
        return scores

    def _rectangles(self, logits: np.ndarray, window: Window, pool: int = 1) -> pa.Table:
        scores = self._flag_scores(logits)
        return mask_to_rectangles(scores > 0, window, scores, pool)


def _parts_by_shape(window: Window, geometry: Geometry) -> list[list[Part]]:
    """Cut a window where scans and spectral windows begin, and group the parts of each shape."""
    scans = _cut(window.time_start, window.time_stop, geometry.scan_starts)
    bands = _cut(window.channel_start, window.channel_stop, geometry.window_starts)
    groups = defaultdict(list)
    for scan, band in itertools.product(scans, bands):
        groups[scan.stop - scan.start, band.stop - band.start].append((scan, band))
    return list(groups.values())


def _cut(start: int, stop: int, places: tuple[int, ...]) -> list[slice]:
    edges = [0, *sorted({place - start for place in places if start < place < stop}), stop - start]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -_SURE_LOGIT)))
