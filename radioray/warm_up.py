"""`radioray compile`: runs the default models on every kind of input, so that all their kernels are cached.

Numba compiles a kernel for each type and memory layout of its arguments, so only real use finds them all.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from radioray import models
from radioray.api import detect, flag
from radioray.demo import run_demo
from radioray.formats.writer import write_filterbank
from radioray.runs.rectangles import stacked_rectangles
from radioray.spectrogram import Spectrogram
from radioray.sweeping.driver import sweep
from radioray.sweeping.settings import SweepSettings
from radioray.tiling import Window

# Samples, channels, channel width in Hz and sample time in s: the GBT's three products, the first in several
# tiles, and a long stare.
SHAPES = (
    (16, 2**17, -2.8, 18.25),
    (279, 4096, -2861.0, 1.07),
    (2048, 512, -366e3, 3.5e-4),
    (2100, 1024, 3.0, 0.67),
)


def warm_up() -> None:
    """Sweep the demo's cadence and a file of each shape, and flag visibilities."""
    rng, here = np.random.default_rng(0), SweepSettings(cpus=1)
    with tempfile.TemporaryDirectory() as folder:
        run_demo(f"{folder}/demo", here)
        for index, shape in enumerate(SHAPES):
            frame = _busy_frame(rng, *shape)
            write_filterbank(frame, Path(folder, "scans", f"{index}.h5"))
            _flag_visibilities(replace(frame, data=frame.data[:, :512]), rng)
            if index == 0:
                detect(frame)
        run = sweep(f"{folder}/scans", f"{folder}/run", cpus=1)
        run.mask(f"{folder}/scans/0.h5")


def _flag_visibilities(frame: Spectrogram, rng: np.random.Generator) -> None:
    """Flag one product alone, and four together, as a sweep does."""
    products = (frame.data * np.exp(1j * rng.normal(0, 0.1, (4, *frame.data.shape)))).astype(np.complex64)
    flag(replace(frame, data=products[0]))
    flagger: Any = models.kept_flagger(SweepSettings(), "cpu")
    tile = next(iter(flagger.tiling(frame.geometry).tiles(frame.geometry)))
    pixels = products[:, *tile.read.within(Window.whole(frame.geometry))].copy()
    stacked_rectangles(flagger.flag_together(pixels, tile, frame.geometry), tile.owned)


def _busy_frame(
    rng: np.random.Generator, n_samples: int, n_channels: int, foff_hz: float, tsamp_s: float
) -> Spectrogram:
    """Make noise with steady tones, one at a tile's edge, flashes, a burst, a carrier and missing pixels."""
    pixels = rng.gamma(100, size=(n_samples, n_channels)).astype(np.float32)
    pixels[:, [n_channels // 5, n_channels // 2]] *= 3
    pixels[:3, n_channels // 10] *= 5
    pixels[-3:, n_channels // 10 + 1] *= 5
    pixels[n_samples // 3, n_channels // 8 :] *= 1.5
    pixels[:, -n_channels // 4 : -n_channels // 8] *= 2
    pixels[: n_samples // 4, :16] = np.nan
    return Spectrogram(pixels, 1400.0, foff_hz, tsamp_s)
