"""Prepares a tile's features: which readout its pixels need, and which of them hold no measurement."""

from types import ModuleType

import numpy as np

from radioray.flagging.compact.features import TileFeatures, describe
from radioray.flagging.compact.network import Mode
from radioray.flagging.compact.robust import block_middle
from radioray.power import are_counts

# Tones in a cell move it by up to its noise, so the noise of cells is taken this many times as high.
POOLED_NOISE_FACTOR = 3.0

_ROUNDING_NOISE = 0.5  # whole-number samples can't show less, and a step of one is no outlier
_REAL_BELOW = 1e-4  # an imaginary part so much smaller than the real part is an auto's rounding error
_GAIN_CHANNELS = 32  # cells from which each sample's gain is measured
_GAIN_JITTERS = 8.0  # a sample further than this many median deviations from the usual gain is a burst
_MEDIAN = (0.4, 0.6)


def prepare(
    pixels: np.ndarray, is_pooled: bool, ops: ModuleType, device: str = "cpu"
) -> tuple[Mode, TileFeatures]:
    """`pixels` are real or complex [time, channel], or the cells that `pooling` makes."""
    planes = _planes(pixels)
    whole_numbers = are_counts(planes[0, :: len(pixels) // 8 + 1])
    planes = _without_dead_pixels(planes, whole_numbers)
    if is_pooled:
        return "pooled", describe(
            ops.on_device(_at_steady_gain(planes[0])[None], device), ops, 0.0, POOLED_NOISE_FACTOR
        )
    scene = describe(ops.on_device(planes, device), ops, _ROUNDING_NOISE * whole_numbers)
    return "power" if len(planes) == 1 else "visibility", scene


def _planes(pixels: np.ndarray) -> np.ndarray:
    """float32[plane, time, channel], a copy with NaN in every plane where a pixel is not finite."""
    parts = [pixels.real, pixels.imag] if np.iscomplexobj(pixels) else [pixels]
    planes = np.array(parts, np.float32, order="C")
    finite = np.isfinite(planes).all(axis=0)
    if not finite.all():
        np.copyto(planes, np.nan, where=~finite)
    if len(planes) == 2:
        real, imaginary = np.abs(planes[:, :: len(pixels) // 8 + 1])
        if np.count_nonzero(imaginary > _REAL_BELOW * real) < np.count_nonzero(real > 0) / 2:
            return planes[:1]
    return planes


def _without_dead_pixels(planes: np.ndarray, whole_numbers: bool) -> np.ndarray:
    """Zeros stand for data that were dropped or blanked; among whole numbers, only where they fill a line."""
    dead = (planes == 0).all(axis=0)
    if dead.any():
        if whole_numbers:
            blank = dead | np.isnan(planes[0])
            dead = blank.all(axis=0) | blank.all(axis=1)[:, None]
        np.copyto(planes, np.nan, where=dead)
    return planes


def _at_steady_gain(cells: np.ndarray) -> np.ndarray:
    """Divide out the gain's ordinary jitter, which a cell's small noise would otherwise show as bursts."""
    if cells.shape[1] < _GAIN_CHANNELS:
        return cells
    sampled = cells[:, :: cells.shape[1] // _GAIN_CHANNELS]
    levels = _medians(sampled)
    if (levels <= 0).any():
        return cells
    gains = _medians((sampled / levels).T)[:, None]
    usual = _medians(gains)
    allowed = np.minimum(_GAIN_JITTERS * _medians(np.abs(gains - usual)), 0.9 * usual)
    return cells / np.fmin(np.fmax(gains, usual - allowed), usual + allowed)


def _medians(values: np.ndarray) -> np.ndarray:
    return block_middle(values, np.array([0, len(values)]), _MEDIAN)[0]
