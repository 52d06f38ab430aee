"""Keep the paths of a tile that are too faint to be hits, for they may add up over a long observation."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from radioray.detection.findings import PEAK
from radioray.detection.search.fit import CELL_FWHM, SMEARED
from radioray.detection.search.propose import PROPOSAL, Pyramid, widened
from radioray.detection.search.records import join
from radioray.detection.search.rounds import PROPOSAL_SIGMAS, Kernels
from radioray.detection.search.template import FWHM_PER_SMEAR
from radioray.detection.search.tracks import Limits

# The tree gives only the best of several hundred shifts through a channel, which noise takes up to here.
LOWEST_SNR = 3.3
# The floor is raised so that an observation keeps about this many peaks, of 32 bytes each.
MOST_PEAKS = 2**21
# In noise, the peaks above u for each channel and each shift are about this times u exp(-u²/2).
PEAK_DENSITY = 0.02
# Only lines that fill at most this many channels, or that their drift smears, are kept.
WIDEST_CELL = 4
# Paths of under this many channels a sample are few, and the likeliest, so they are fitted from this S/N.
SLOW_SLOPE, SLOW_SNR = 0.1, 3.8


def peak_floor(n_paths: float) -> float:
    """Return the S/N from which peaks are kept, given an observation's channels × shifts × tiles in time."""
    odds = max(PEAK_DENSITY * n_paths / MOST_PEAKS, 2.0)
    return max(math.sqrt(2 * math.log(odds * math.sqrt(2 * math.log(odds)))), LOWEST_SNR)


@dataclass
class PeakRecorder:
    """Stands in for a tile's `propose`, and keeps the peaks of the pixels as they are left."""

    kernels: Kernels
    floor: float
    kept: np.ndarray = field(default_factory=lambda: np.empty(0, PROPOSAL))

    def recording(self) -> Kernels:
        """Return the kernels with which to search the tile."""
        return replace(self.kernels, propose=self._propose)

    def _propose(
        self, values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, floors: np.ndarray
    ) -> np.ndarray:
        unit, lowered = pyramid.scale[0] * math.sqrt(len(values)), floors.copy()
        lowered[-1] = min(math.ceil(self.floor * unit), floors[-1])
        found = self.kernels.propose(values, pyramid, ranges, lowered)
        is_whole = found["stop"] - found["first"] == len(values)
        is_narrow = found["cell"] <= np.maximum(WIDEST_CELL, 2 * np.abs(found["shift"]) / len(values))
        unchanged = self.kept.compress(~_searched(self.kept, pyramid, ranges))
        self.kept = join([unchanged, found.compress(is_whole & is_narrow)])
        return found.compress(~is_whole | (found["snr"] * unit > floors[-1] - 0.5))

    def peaks(self, values: np.ndarray, usable: np.ndarray, limits: Limits) -> np.ndarray:
        """Return the tile's `PEAK` rows in its own channels. The best are fitted, which adds to their S/N."""
        paths, peaks = self.kept, np.zeros(len(self.kept), PEAK)
        centre, shift, snr = paths["centre"].copy(), paths["shift"].copy(), paths["snr"].copy()
        is_slow = (np.abs(shift) < SLOW_SLOPE * len(values)) & (paths["cell"] == 1)
        width, best = (
            CELL_FWHM * paths["cell"],
            np.flatnonzero(snr > np.where(is_slow, SLOW_SNR, PROPOSAL_SIGMAS)),
        )
        if len(best):
            fits = self.kernels.fit(values, usable, paths.take(best), math.inf, 2.0 * WIDEST_CELL)[:, SMEARED]
            centre[best], shift[best], snr[best] = fits["centre"], fits["shift"], fits["snr"]
            width[best] = np.hypot(fits["fwhm"], FWHM_PER_SMEAR * fits["shift"] / len(values))
        peaks["centre"], peaks["slope"], peaks["width"] = centre, shift / max(len(values) - 1, 1), width
        # To first order, as `gaussian_sigmas`: the sums are long, so their skewness is slight.
        snr /= math.sqrt(1 + limits.correlation)
        peaks["snr"] = snr - limits.skew / np.sqrt(len(values) * width) * (snr**2 - 1) / 6
        peaks["fitted"][best] = 1
        return peaks


def _searched(paths: np.ndarray, pyramid: Pyramid, ranges: np.ndarray) -> np.ndarray:
    """Mark the paths that a search of these ranges of channels would have met again."""
    searched = np.zeros(len(paths), bool)
    for level, overhang in enumerate(pyramid.schedule.levels[:, 3]):
        own = paths["cell"] == 2**level
        cells = (paths["centre"][own] + 0.5) // 2**level
        searched[own] = np.searchsorted(widened(ranges, level, overhang).ravel(), cells, side="right") % 2
    return searched
