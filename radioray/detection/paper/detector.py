"""Run a trained paper CNN as a sweep's detector.

The network gives a line for every frame, whether or not the frame holds a signal, and is right only to
within some channels. So a line becomes a hit only where the matched filter finds a track that runs along
it, and the hit has that track's frequency, drift, width and S/N.
"""

import numpy as np
import pyarrow as pa

from radioray.detection import layout
from radioray.detection.cascade import Cascade
from radioray.detection.findings import Findings, channels_at
from radioray.detection.noise.normalize import normalize
from radioray.errors import UsageError
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling

try:
    from radioray.detection.paper.networks import FRAME_CHANNELS, FRAME_SAMPLES, build_locator
except ModuleNotFoundError as error:
    raise UsageError(f"a paper CNN needs {error.name}: pip install 'radioray[paper]'") from error

# A track runs along a line if it keeps within this many of the model's RMS errors for half of a frame.
TOLERANCE_ERRORS = 2.0


class PaperDetector:
    def __init__(self, settings: SearchSettings, model: StoredModel, device: str = "cpu") -> None:
        config = model.config
        try:
            self._locate = build_locator(config["architecture"], config["signals"], model.tensors, device)
            self._tolerance = TOLERANCE_ERRORS * config["error_channels"]
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{settings.detector}: its card and weights don't make a paper CNN: {error!r}"
            ) from error
        self._matched_filter = Cascade(settings, None, device)

    def tiling(self, geometry: Geometry) -> Tiling | None:
        return self._matched_filter.tiling(geometry)

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        table, searched = self._matched_filter.search(pixels, tile, geometry)
        found = Findings.from_table(table)
        values = normalize(pixels, layout.bandpass_reach(geometry)).values[tile.owned.within(tile.read)]
        kept = np.zeros(len(found.tracks), bool)
        for first in range(0, len(values), FRAME_SAMPLES):
            strip = values[first : first + FRAME_SAMPLES]
            channels = channels_at(found.tracks, tile.owned.time_start + first + np.arange(len(strip)))
            lines = self._locate(to_frames(strip))
            kept |= runs_along(channels - tile.owned.channel_start, lines, self._tolerance)
        # Peaks under the threshold are left out, for the network has not vouched for them.
        return Findings(found.tracks[kept], found.peaks[:0], found.bandpass).to_table(), searched

    def finish(self, table: pa.Table, geometry: Geometry) -> pa.Table:
        return self._matched_filter.finish(table, geometry)


def to_frames(strip: np.ndarray) -> np.ndarray:
    """Cut up to 32 samples into [frame, 32, 1024]. Fewer are repeated, so a track still spans the frame."""
    stretched = strip[np.arange(FRAME_SAMPLES) * len(strip) // FRAME_SAMPLES]
    padded = np.pad(stretched, ((0, 0), (0, -strip.shape[1] % FRAME_CHANNELS)))
    return padded.reshape(FRAME_SAMPLES, -1, FRAME_CHANNELS).swapaxes(0, 1)


def runs_along(tracks: np.ndarray, lines: np.ndarray, tolerance: float) -> np.ndarray:
    """Mark the `tracks` [track, sample] that follow any of `lines` [frame, signal, (start, end)]."""
    frames = np.clip(tracks // FRAME_CHANNELS, 0, len(lines) - 1).astype(int)
    start, end = lines[frames, :, 0], lines[frames, :, 1]
    elapsed = np.arange(tracks.shape[1])[:, None] / tracks.shape[1]
    distances = np.abs(start + (end - start) * elapsed - (tracks - frames * FRAME_CHANNELS)[..., None])
    return (distances <= tolerance).any(axis=2).mean(axis=1) >= 0.5
