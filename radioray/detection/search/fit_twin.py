"""Fit whole proposals in plain torch: the reference for the kernels, and the path for a GPU."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from radioray.detection.search.fit import (
    BEND,
    CELL_FWHM,
    FIT,
    MAX_SWEEPS,
    SETTLED,
    SETTLED_SHARE,
    TRIAL_SWEEPS,
)
from radioray.detection.search.template import BELL_REACH, FWHM_PER_SMEAR, MIN_FWHM, spikes_allowed


def fit_proposals(
    values: np.ndarray, usable: np.ndarray, proposals: np.ndarray, floor: float, max_fwhm: float, device: str
) -> np.ndarray:
    """Return what `fit.fit_proposals` does, for proposals that run through every sample."""
    score = partial(track_snrs, torch.from_numpy(values).to(device), torch.from_numpy(usable).to(device))
    steps = max(len(values) - 1, 1)

    def climb(start: list[Tensor], wanted: Tensor, smeared: bool, drifts: bool) -> Tensor:
        fits = torch.zeros(len(wanted), 4, dtype=torch.float64, device=device)
        tracks = torch.stack(start, 1)[wanted]
        width = torch.hypot(tracks[:, 2], FWHM_PER_SMEAR * tracks[:, 1] / steps * smeared)
        lengths = width[:, None] * width.new_tensor([0.3, float(drifts), 0.4])
        if len(tracks):
            fits[wanted] = _climb(partial(score, smeared=smeared), tracks, lengths, floor, max_fwhm)
        return fits

    centre, shift, cell = (
        torch.tensor(proposals[name].copy(), device=device) for name in ("centre", "shift", "cell")
    )
    fwhm = ((CELL_FWHM * cell) ** 2 - (FWHM_PER_SMEAR * shift / steps) ** 2).clamp(MIN_FWHM**2).sqrt()
    smeared = climb([centre, shift, fwhm], cell > 0, True, True)
    centre, shift, fwhm, snr = smeared.T
    hops = shift.abs() / steps > torch.where(snr < floor, 2.0, 0.5)
    unsmeared = climb([centre, shift, torch.hypot(fwhm, 0.5 * shift / steps)], hops, False, True)
    steady = climb([centre, 0 * shift, fwhm], (snr >= floor) & (shift.abs() < 3 * fwhm + 1), False, False)
    fits = torch.stack([smeared, unsmeared, steady], 1).numpy(force=True)
    return np.insert(fits, BEND, 0.0, axis=2).view(FIT)[..., 0]


def track_snrs(values: Tensor, usable: Tensor, tracks: Tensor, smeared: bool) -> Tensor:
    """Return the capped S/N of each row (centre, shift, FWHM) of `tracks`."""
    n_samples, n_channels = values.shape
    centre, shift, fwhm = tracks.T[:, :, None, None]
    samples = torch.arange(n_samples, device=values.device)[:, None]
    slope = shift / max(n_samples - 1, 1)
    centres = centre + slope * (samples - (n_samples - 1) / 2)
    smear = torch.maximum(slope.abs() * smeared, 0.1 * fwhm)
    reach = math.ceil((BELL_REACH * fwhm + smear / 2).max()) + 1
    channels = centres.round().long() + torch.arange(-reach, reach + 1, device=values.device)
    low, high = ((channels - centres + side * smear / 2) / (BELL_REACH * fwhm) for side in (-1, 1))
    line = (_bell_integral(high) - _bell_integral(low)) * ((channels >= 0) & (channels < n_channels))
    channels = channels.clamp(0, n_channels - 1)
    totals, weights = (line * values[samples, channels]).sum(2), (line**2 * usable[samples, channels]).sum(2)
    reference = totals.topk(min(spikes_allowed(n_samples) + 1, n_samples)).values[:, -1]
    cap = 1.5 * reference.clamp(0) + 1.5 * weights.amax(1).sqrt()
    return torch.minimum(totals, cap[:, None]).sum(1) / (weights.sum(1) + 1e-12).sqrt()


def _bell_integral(u: Tensor) -> Tensor:
    u = u.clamp(-1, 1)
    return u - 4 / 3 * u**3 + 6 / 5 * u**5 - 4 / 7 * u**7 + u**9 / 9


def _climb(
    score: Callable[[Tensor], Tensor], tracks: Tensor, steps: Tensor, floor: float, max_fwhm: float
) -> Tensor:
    snrs = score(tracks)
    active = torch.arange(len(tracks), device=tracks.device)
    for sweep in range(MAX_SWEEPS):
        track, step, snr = tracks[active], steps[active], snrs[active]
        settled = torch.ones_like(snr, dtype=torch.bool)
        for which in range(3):
            bounds = (MIN_FWHM, max_fwhm) if which == 2 else (-math.inf, math.inf)
            track[:, which], step[:, which], snr, still = _step(
                score, track, which, step[:, which], snr, bounds
            )
            settled &= still
        tracks[active], steps[active], snrs[active] = track, step, snr
        if sweep + 1 >= TRIAL_SWEEPS:
            active = active[~settled & (snr >= floor)]
        if not len(active):
            break
    return torch.cat([tracks, snrs[:, None]], 1)


def _step(
    score: Callable[[Tensor], Tensor],
    tracks: Tensor,
    which: int,
    step: Tensor,
    snr: Tensor,
    bounds: tuple[float, float],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return one parameter's new value and step, the new S/N, and whether the parameter has settled."""

    def at(value: Tensor) -> Tensor:
        moved = tracks.clone()
        moved[:, which] = value
        return torch.where(value == here, snr, score(moved))

    here = tracks[:, which]
    low, high = (here - step).clamp(min=bounds[0]), (here + step).clamp(max=bounds[1])
    below, above = at(low), at(high)
    better, drop = torch.maximum(below, above), 2 * snr - below - above
    gains = better > snr
    curved = ~gains & (drop > 0) & (torch.minimum(here - low, high - here) > 0.99 * step)
    top = torch.where(curved, here + step * (above - below) / (2 * drop), here)
    peak = at(top)
    value = torch.where(gains, torch.where(below > above, low, high), torch.where(peak > snr, top, here))
    settled = torch.where(gains, better**2 - snr**2 < 0.1, drop * snr < SETTLED + SETTLED_SHARE * snr**2)
    return (
        value,
        step * torch.where(gains, 1.3, 0.5),
        torch.maximum(better, torch.maximum(peak, snr)),
        settled,
    )
