"""`detect` and `flag`: a sweep's two models on pixels in memory, without Ray."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from radioray import models
from radioray.errors import UsageError
from radioray.flagging.protection import unprotected
from radioray.runs.rectangles import rectangles_to_mask
from radioray.runs.selection import Selection
from radioray.settings import SearchSettings
from radioray.spectrogram import Spectrogram, as_spectrogram
from radioray.storage.yaml_file import validated
from radioray.tables import SIGNALS
from radioray.tiling import Tile, Window


def detect(frame: Any, *, device: str = "cpu", **settings: Any) -> pa.Table:
    """List the signals in a `Spectrogram`, setigen `Frame` or blimpy `Waterfall`, one a row.

    The settings are those of a sweep. So are the rows, in the columns from `frequency_mhz` to
    `curvature_hz_s2`.
    """
    frame, chosen = as_spectrogram(frame), validated(SearchSettings, settings, "detect")
    if np.iscomplexobj(frame.data):
        raise UsageError("detect takes powers, but the data are complex")
    detector = models.kept_detector(chosen, device)
    signals = run_detector(detector, frame) if detector else SIGNALS.empty_table()
    return Selection(chosen.band, chosen.exclude).of_signals(signals)


def flag(frame: Any, *, device: str = "cpu", **settings: Any) -> np.ndarray:
    """Return the interference in a frame, as bool[time, channel].

    The settings `flagger`, `flag_threshold` and `protect` are those of a sweep.
    """
    frame, chosen = as_spectrogram(frame), validated(SearchSettings, settings, "flag")
    flagger = models.kept_flagger(chosen, device)
    geometry = frame.geometry
    if flagger is None:
        return np.zeros(np.shape(frame.data), bool)
    tiles = flagger.tiling(geometry).tiles(geometry)
    rectangles = [flagger.flag(_pixels(frame, tile), tile, geometry) for tile in tiles]
    whole = Window.whole(geometry)
    selected = Selection(chosen.band, chosen.exclude).of_rectangles(
        pa.concat_tables(rectangles), geometry, whole
    )
    return rectangles_to_mask(unprotected(selected, whole, geometry, chosen.protect), whole)


def run_detector(detector: models.Detector, frame: Spectrogram) -> pa.Table:
    """Search every tile of a frame, and return its signals."""
    geometry = frame.geometry
    tiling = detector.tiling(geometry)
    if tiling is None:
        width = f"{abs(geometry.foff_hz):g} Hz"
        warnings.warn(f"not searched: channels of {width} are too wide for any drift to show", stacklevel=3)
        return SIGNALS.empty_table()
    findings = [detector.search(_pixels(frame, tile), tile, geometry)[0] for tile in tiling.tiles(geometry)]
    signals = detector.finish(pa.concat_tables(findings), geometry)
    if note := (signals.schema.metadata or {}).get(b"note"):
        warnings.warn(note.decode(), stacklevel=3)
    return signals


def _pixels(frame: Spectrogram, tile: Tile) -> np.ndarray:
    """Return a tile's pixels as a reader would: single precision, and NaN where an array is masked."""
    pixels = np.asanyarray(frame.data)[tile.read.within(Window.whole(frame.geometry))]
    if np.ma.isMaskedArray(pixels):
        pixels = np.where(np.ma.getmaskarray(pixels), np.nan, np.ma.getdata(pixels))
    return pixels.astype(np.complex64 if np.iscomplexobj(pixels) else np.float32, copy=False)
