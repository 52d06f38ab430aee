"""A trained paper LSM as a sweep's flagger."""

import importlib.util

import numpy as np
import pyarrow as pa

from radioray.flagging.paper.machine import Machine
from radioray.flagging.paper.patches import from_patches, input_levels, to_patches
from radioray.geometry import Geometry
from radioray.runs.rectangles import mask_to_rectangles
from radioray.storage.model_folder import StoredModel
from radioray.tiling import Tile, Tiling

# The paper's spectrograms are this many samples and channels, and each is scaled by its own noise.
SPECTROGRAM = 512
THRESHOLD = 0.5


class PaperFlagger:
    def __init__(self, model: StoredModel, device: str = "cpu", threshold: float | None = None) -> None:
        self._threshold = threshold or THRESHOLD
        # Rockpool runs the reservoir on a GPU. Without it, the kernel does on the CPU.
        device = device if importlib.util.find_spec("rockpool") else "cpu"
        self._machine = Machine.from_stored(model, device)

    def tiling(self, geometry: Geometry) -> Tiling:
        """Choose tiles, wider for a short file to hold as many pixels. The margin is for normalizing."""
        widening = 2 ** int(np.log2(max(SPECTROGRAM / geometry.n_samples, 1)))
        return Tiling(SPECTROGRAM, SPECTROGRAM * widening, margin_samples=1, margin_channels=1)

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        owned = tile.owned.within(tile.read)
        levels = input_levels(pixels)[owned]
        scores = from_patches(self._machine.scores(to_patches(levels)), levels.shape)
        return mask_to_rectangles((scores > self._threshold) & np.isfinite(pixels[owned]), tile.owned, scores)
