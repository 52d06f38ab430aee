"""Run the cascade's heavy steps on a torch device."""

import numpy as np

from radioray.detection.search import fit, fit_twin, propose, propose_twin
from radioray.detection.search.rounds import Kernels

# Work smaller than this takes a core less time than it takes to launch on a GPU: the pixels of a second
# look at a few places, and the samples of the tracks that are fitted together.
MIN_PIXELS, MIN_TRACK_SAMPLES = 2**19, 2**14


def torch_kernels(
    device: str, min_pixels: int = MIN_PIXELS, min_track_samples: int = MIN_TRACK_SAMPLES
) -> Kernels:
    """Return kernels that run on the device, but leave small work to the CPU."""

    def proposals(
        values: np.ndarray, pyramid: propose.Pyramid, ranges: np.ndarray, floors: np.ndarray
    ) -> np.ndarray:
        if len(values) * np.diff(ranges).sum() < min_pixels:
            return propose.propose(values, pyramid, ranges, floors)
        return propose_twin.propose(values, pyramid, ranges, floors, device)

    def fits(
        values: np.ndarray, usable: np.ndarray, chosen: np.ndarray, floor: float, max_fwhm: float
    ) -> np.ndarray:
        is_whole = chosen["stop"] - chosen["first"] == len(values)
        if len(values) * is_whole.sum() < min_track_samples:
            return fit.fit_proposals(values, usable, chosen, floor, max_fwhm)
        # Brief paths are few, and each has samples of its own.
        fitted = np.empty((len(chosen), 3), fit.FIT)
        fitted[~is_whole] = fit.fit_proposals(values, usable, chosen[~is_whole], floor, max_fwhm)
        # A batch is as wide as its widest template, so each level of the pyramid is a batch of its own.
        for cell in np.unique(chosen["cell"][is_whole]):
            level = is_whole & (chosen["cell"] == cell)
            fitted[level] = fit_twin.fit_proposals(values, usable, chosen[level], floor, max_fwhm, device)
        return fitted

    return Kernels(proposals, fits)
