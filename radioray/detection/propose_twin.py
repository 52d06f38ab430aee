"""`propose` in plain torch: the reference for its kernels, and the path for a GPU."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import pad

from radioray.detection import taylor
from radioray.detection.propose import KNEE, PROPOSAL, SHOULDER, Pyramid

# Cells gathered at once, which bounds the memory to a few GB.
MAX_GATHERED = 2**28


def propose(
    values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, min_snr: float, device: str
) -> np.ndarray:
    cells, found = torch.from_numpy(values).to(device), []
    for level, (max_shift, plan) in enumerate(zip(pyramid.max_shifts, pyramid.schedules, strict=True)):
        if level:
            cells = pad(cells, (0, cells.shape[1] % 2))
            cells, ranges = (cells[:, 0::2] + cells[:, 1::2]) * math.sqrt(0.5), (ranges + 1) // 2
        # Column c of the sums is the position c - halo - 1.
        padded = pad(_smoothed(cells), (2 * plan.halo + 1, 2 * plan.halo + 1))
        for shifts in taylor.slabs(len(cells), max_shift):
            snr, best = _path_sums(padded, _paths(len(cells), shifts, device) + plan.halo, plan.halo).max(0)
            peaks = ((snr[1:-1] >= min_snr) & (snr[1:-1] > snr[:-2]) & (snr[1:-1] >= snr[2:])).nonzero()[:, 0]
            position, shift = (
                peaks.numpy(force=True) - plan.halo,
                best[peaks + 1].numpy(force=True) + shifts.start,
            )
            rows = np.zeros(len(peaks), PROPOSAL)
            rows["centre"] = (position + shift % 2 / 2 + 0.5) * 2**level - 0.5
            rows["shift"], rows["cell"], rows["snr"] = (
                shift * 2**level,
                2**level,
                snr[peaks + 1].numpy(force=True),
            )
            found.append(rows[np.searchsorted(ranges.ravel(), position, side="right") % 2 == 1])
    return np.concatenate(found)


def _smoothed(cells: torch.Tensor) -> torch.Tensor:
    beside = pad(cells, (1, 1))
    smooth = (cells + SHOULDER * (beside[:, :-2] + beside[:, 2:])) / math.sqrt(1 + 2 * SHOULDER**2)
    return torch.minimum(smooth, (KNEE * smooth.abs()).sqrt())


@lru_cache(maxsize=256)
def _paths(n_samples: int, shifts: range, device: str) -> torch.Tensor:
    return torch.tensor([taylor.path(n_samples, shift) for shift in shifts], device=device)


def _path_sums(padded: torch.Tensor, starts: torch.Tensor, halo: int) -> torch.Tensor:
    """S/N [path, column], summing each path's cells one by one."""
    windows = padded.unfold(1, padded.shape[1] - 2 * halo, 1)
    samples = torch.arange(len(padded), device=padded.device)
    groups = starts.split(max(MAX_GATHERED // padded.numel(), 1))
    return torch.cat([windows[samples, group].sum(1) for group in groups]) / math.sqrt(len(padded))
