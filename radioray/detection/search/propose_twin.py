"""`propose` in plain torch: the reference for its kernels, and the path for a GPU."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import pad

from radioray.detection.search import taylor
from radioray.detection.search.propose import KNEE, PROPOSAL, SHOULDER, Pyramid, widened

# Cells gathered at once, which bounds the memory to a few GB.
MAX_GATHERED = 2**28


def propose(
    values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, min_snr: float, device: str
) -> np.ndarray:
    cells, found = torch.from_numpy(values).to(device), []
    for level, max_shift in enumerate(pyramid.max_shifts):
        if level:
            cells = pad(cells, (0, cells.shape[1] % 2))
            cells = (cells[:, 0::2] + cells[:, 1::2]) * math.sqrt(0.5)
        # Column c of the sums is the position c - overhang - 1.
        overhang = int(pyramid.schedule.levels[level, 3])
        edges = widened(ranges, level, overhang).ravel()
        padded = pad(_rounded(cells, *pyramid.scale), (2 * overhang + 1, 2 * overhang + 1))
        for shifts in taylor.slabs(len(cells), max_shift):
            sums, best = _path_sums(padded, _paths(len(cells), shifts, device) + overhang, overhang).max(0)
            inner = sums[1:-1]
            peaks = ((inner >= pyramid.floor(min_snr)) & (inner > sums[:-2]) & (inner >= sums[2:])).nonzero()
            column, shift, total = torch.cat([peaks, best[peaks + 1], inner[peaks]], 1).numpy(force=True).T
            position, shift = column - overhang, shift + shifts.start
            rows = np.zeros(len(peaks), PROPOSAL)
            rows["centre"] = (position + shift % 2 / 2 + 0.5) * 2**level - 0.5
            rows["shift"], rows["cell"] = shift * 2**level, 2**level
            rows["snr"] = total / (pyramid.scale[0] * math.sqrt(len(cells)))
            found.append(rows[np.searchsorted(edges, position, side="right") % 2 == 1])
    return np.concatenate(found)


def _rounded(cells: torch.Tensor, units: int, most: int) -> torch.Tensor:
    beside = pad(cells, (1, 1))
    smooth = (cells + SHOULDER * (beside[:, :-2] + beside[:, 2:])) * (1 + 2 * SHOULDER**2) ** -0.5
    compressed = torch.minimum(smooth, (KNEE * smooth.abs()).sqrt())
    return (compressed * units).round().clamp(-most, most).short()


@lru_cache(maxsize=256)
def _paths(n_samples: int, shifts: range, device: str) -> torch.Tensor:
    return torch.tensor([taylor.path(n_samples, shift) for shift in shifts], device=device)


def _path_sums(padded: torch.Tensor, starts: torch.Tensor, overhang: int) -> torch.Tensor:
    """[path, column], summing each path's cells one by one."""
    windows = padded.unfold(1, padded.shape[1] - 2 * overhang, 1)
    samples = torch.arange(len(padded), device=padded.device)
    groups = starts.split(max(MAX_GATHERED // padded.numel(), 1))
    return torch.cat([windows[samples, group].sum(1, dtype=torch.int16) for group in groups])
