"""The flaggers that ours is compared with. Each takes real or complex pixels as [time, channel]."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage

from radioray.errors import UsageError

_MAD_TO_SIGMA = 1.4826


def median_filter_z(pixels: np.ndarray, size: int = 5) -> np.ndarray:
    """Return each amplitude's distance from the median of the `size`² pixels around it, in robust σ."""
    amplitudes = np.abs(pixels) if np.iscomplexobj(pixels) else pixels
    distances = np.abs(amplitudes - scipy.ndimage.median_filter(amplitudes, size))
    return distances / (_MAD_TO_SIGMA * np.median(distances))


def median_filter_scores(pixels: np.ndarray, threshold_z: float = 20.0) -> np.ndarray:
    """Return `median_filter_z` on a scale from 0 to 1, where `threshold_z` is 0.5."""
    z = median_filter_z(pixels)
    return z / (z + threshold_z)


def aoflagger_mask(
    pixels: np.ndarray, threshold: float = 1.0, dilation: float = 0.2, clip_rms: bool = True
) -> np.ndarray:
    """Run AOFlagger's generic strategy, by default unchanged. NaN pixels are given to it as earlier flags.

    `pixels` may also be [polarization, time, channel], for 1, 2 or 4 polarizations, which get one mask.
    `threshold` is its `base_threshold`, `dilation` the strength of its scale-invariant rank operator,
    and `clip_rms` keeps its steps that flag whole samples and channels by their root mean square.
    """
    flagger, strategy = _aoflagger(threshold, dilation, clip_rms)
    polarizations = pixels.reshape(-1, *pixels.shape[-2:])
    missing = ~np.isfinite(polarizations).all(axis=0)
    known = np.where(missing, 0, polarizations)
    planes = [part for each in known for part in (each.real, each.imag)] if np.iscomplexobj(known) else known
    images = flagger.make_image_set(*missing.shape, len(planes))
    for index, plane in enumerate(planes):
        images.set_image_buffer(index, np.ascontiguousarray(plane.T, np.float64))
    if not missing.any():
        return strategy.run(images).get_buffer().T
    earlier = flagger.make_flag_mask(*missing.shape)
    earlier.set_buffer(np.ascontiguousarray(missing.T))
    return strategy.run(images, earlier).get_buffer().T | missing


@functools.cache
def _aoflagger(threshold: float, dilation: float, clip_rms: bool) -> tuple[Any, Any]:
    try:
        import aoflagger
    except ImportError as error:
        raise UsageError("the comparison with AOFlagger needs it: pip install aoflagger") from error
    flagger = aoflagger.AOFlagger()
    script = Path(flagger.find_strategy_file(aoflagger.TelescopeId.Generic)).read_text("utf-8")
    script = script.replace("base_threshold = 1.0", f"base_threshold = {threshold}")
    script = script.replace("0.2, 0.2)", f"{dilation}, {dilation})")
    if not clip_rms:
        script = script.replace("aoflagger.threshold_", "-- aoflagger.threshold_")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "strategy.lua"
        path.write_text(script, "utf-8")
        return flagger, flagger.load_strategy_file(str(path))
