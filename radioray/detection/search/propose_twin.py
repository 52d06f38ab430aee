"""Propose tracks in plain torch: the reference for the kernels, and the path for a GPU."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import pad

from radioray.detection.search import taylor
from radioray.detection.search.propose import GROUP_BITS, KNEE, PROPOSAL, SHOULDER, Pyramid, widened

# Cells gathered at once, which bounds the memory to a few GB.
MAX_GATHERED = 2**28


def propose(
    values: np.ndarray, pyramid: Pyramid, ranges: np.ndarray, floors: np.ndarray, device: str
) -> np.ndarray:
    """Return what `propose.propose` does."""
    cells, found = torch.from_numpy(values).to(device), []
    for level in range(len(pyramid.max_shifts)):
        if level:
            cells = pad(cells, (0, cells.shape[1] % 2))
            cells = (cells[:, 0::2] + cells[:, 1::2]) * math.sqrt(0.5)
        # Column c of the sums is the position c - overhang - 1.
        overhang = int(pyramid.schedule.levels[level, 3])
        padded = pad(_rounded(cells, *pyramid.scale), (2 * overhang + 1, 2 * overhang + 1))
        brief = _best_of_groups(_brief_paths(padded, pyramid, level, floors), cells.shape[1])
        first, n, position, shift, total = np.vstack([*_whole_paths(padded, pyramid, level, floors), brief]).T
        rows = np.zeros(len(first), PROPOSAL)
        rows["centre"] = (position + shift % 2 / 2 + 0.5) * 2**level - 0.5
        rows["shift"], rows["cell"] = shift * 2**level, 2**level
        rows["snr"], rows["first"], rows["stop"] = total / (pyramid.scale[0] * np.sqrt(n)), first, first + n
        edges = widened(ranges, level, overhang).ravel()
        found.append(rows[np.searchsorted(edges, position, side="right") % 2 == 1])
    return np.concatenate(found)


def _whole_paths(
    padded: torch.Tensor, pyramid: Pyramid, level: int, floors: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each slab's local maxima, as rows of (first sample, samples, position, shift, sum)."""
    n, overhang = len(padded), int(pyramid.schedule.levels[level, 3])
    for shifts in taylor.slabs(n, pyramid.max_shifts[level]):
        sums, best = _path_sums(padded, _paths(n, shifts, padded.device) + overhang, overhang).max(0)
        inner = sums[1:-1]
        peaks = ((inner >= floors[n]) & (inner > sums[:-2]) & (inner >= sums[2:])).nonzero()
        rows = torch.cat(
            [0 * peaks, 0 * peaks + n, peaks - overhang, best[peaks + 1] + shifts.start, inner[peaks]], 1
        )
        yield rows.numpy(force=True)


def _brief_paths(padded: torch.Tensor, pyramid: Pyramid, level: int, floors: np.ndarray) -> np.ndarray:
    """Return the same rows for the single samples and the partial sums that reach their floors."""
    (_, slabs, levels, parts), found = pyramid.schedule, []
    own = np.vstack([parts[first:middle] for first, middle, _, _ in slabs[slabs[:, 3] == level]])
    own, overhang = own[own[:, 6] == 1], int(levels[level, 3])
    for n in {1, *own[:, 1].tolist()}:
        firsts = np.unique(own[own[:, 1] == n, 0]) if n > 1 else np.arange(len(padded))
        shifts = tuple(np.unique(own[own[:, 1] == n, 2]).tolist()) or (0,)
        for first in firsts.tolist():
            starts = _paths(n, shifts, padded.device) + overhang
            sums, best = _path_sums(padded[first : first + n], starts, overhang).max(0)
            peaks = (sums >= floors[n]).nonzero()
            found.append(
                torch.cat(
                    [
                        0 * peaks + first,
                        0 * peaks + n,
                        peaks - overhang - 1,
                        best.new_tensor(shifts)[best[peaks]],
                        sums[peaks],
                    ],
                    1,
                )
            )
    return torch.cat(found).numpy(force=True)


def _best_of_groups(paths: np.ndarray, n_cells: int) -> np.ndarray:
    _, n, position, _, total = paths.T
    order = np.argsort(-total / np.sqrt(n), kind="stable")
    groups, best = np.unique(position[order] >> GROUP_BITS, return_index=True)
    return paths[order[best[(groups >= 0) & (groups <= n_cells >> GROUP_BITS)]]]


def _rounded(cells: torch.Tensor, units: int, most: int) -> torch.Tensor:
    beside = pad(cells, (1, 1))
    smooth = (cells + SHOULDER * (beside[:, :-2] + beside[:, 2:])) * (1 + 2 * SHOULDER**2) ** -0.5
    compressed = torch.minimum(smooth, (KNEE * smooth.abs()).sqrt())
    return (compressed * units).round().clamp(-most, most).short()


@lru_cache(maxsize=256)
def _paths(n_samples: int, shifts: Sequence[int], device: torch.device) -> torch.Tensor:
    return torch.tensor([taylor.path(n_samples, shift) for shift in shifts], device=device)


def _path_sums(padded: torch.Tensor, starts: torch.Tensor, overhang: int) -> torch.Tensor:
    """Return sums [path, column], adding each path's cells one by one."""
    windows = padded.unfold(1, padded.shape[1] - 2 * overhang, 1)
    samples = torch.arange(len(padded), device=padded.device)
    groups = starts.split(max(MAX_GATHERED // padded.numel(), 1))
    return torch.cat([windows[samples, group].sum(1, dtype=torch.int16) for group in groups])
