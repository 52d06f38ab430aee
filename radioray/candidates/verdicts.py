"""Decides whether one track is there only when the telescope points at the source."""

from dataclasses import dataclass, replace

import numpy as np

from radioray.candidates.evidence import LEAST_COVER, Patch, line_shape, search
from radioray.candidates.linking import corrected

CANDIDATE, IN_OFF, MISSING_FROM_ON = "candidate", "seen_in_off", "missing_from_on"
LEAVES_BAND, OBSCURED = "leaves_band", "obscured"

# Chances that noise alone passes each test. The first two are the share of true signals that is lost.
OFFS_TOGETHER_CHANCE = 5e-3
ONE_OFF_CHANCE = 1e-3
ONS_TOGETHER_CHANCE = 1e-4
# Once the ON scans without a hit show the signal together, each must show this much of it.
LEAST_ON_SNR = 3.0
# A tone that steps or pulses, as setigen's do by default, is not smeared by its drift. That shape is tried
# too where the smear is so many widths, and is believed at these odds against.
UNSMEARED_FROM, UNSMEARED_ODDS = 2.0, 5.0
# Errors of position and shift in channels: of a track found in the pixels, and allowed in a single OFF scan.
FOUND_ERRORS = (0.5, 1.5)
ONE_OFF_ERRORS = (1.2, 1.0)


@dataclass(frozen=True, eq=False)
class Judgement:
    """`snrs` has one value a scan, NaN where it could not be measured."""

    verdict: str
    state: np.ndarray
    snrs: np.ndarray
    off_chance: float


def judge(
    state: np.ndarray,
    covariance: np.ndarray,
    width_hz: float,
    is_on: np.ndarray,
    hit_snrs: np.ndarray,
    patches: dict[int, Patch],
) -> Judgement:
    """`hit_snrs` is NaN for the scans without a hit; `patches` has those of them that the track is within."""
    snrs = hit_snrs.copy()
    ons = {scan: patch for scan, patch in patches.items() if is_on[scan]}
    in_every_on = True
    if ons:
        found = search(list(ons.values()), state, covariance, width_hz)
        in_every_on = found.chance < ONS_TOGETHER_CHANCE and found.snrs.min() >= LEAST_ON_SNR
        if found.chance < ONS_TOGETHER_CHANCE:
            seen = [patch for patch, snr in zip(ons.values(), found.snrs, strict=True) if snr >= LEAST_ON_SNR]
            state, covariance = _narrowed(state, covariance, found.state, seen, width_hz)
        snrs[list(ons)] = found.snrs
    clear = {scan: p for scan, p in patches.items() if p.cover(state)[1] >= LEAST_COVER}
    snrs[[scan for scan in patches if scan not in clear]] = np.nan
    offs = {scan: patch for scan, patch in clear.items() if not is_on[scan]}
    snrs[list(offs)], off_chance, in_off = _measure_offs(list(offs.values()), state, covariance, width_hz)
    if np.isfinite(hit_snrs[~is_on]).any():
        return Judgement(IN_OFF, state, snrs, 0.0)
    if in_off:
        return Judgement(IN_OFF, state, snrs, off_chance)
    in_band = all(
        scan in patches and patches[scan].cover(state)[0] >= LEAST_COVER
        for scan in np.flatnonzero(np.isnan(hit_snrs))
    )
    return Judgement(_verdict(snrs, is_on, in_every_on, in_band), state, snrs, off_chance)


def _verdict(snrs: np.ndarray, is_on: np.ndarray, in_every_on: bool, in_band: bool) -> str:
    measured = np.isfinite(snrs)
    if (snrs[is_on & measured] < LEAST_ON_SNR).any() or (measured[is_on].all() and not in_every_on):
        return MISSING_FROM_ON
    if not in_band:
        return LEAVES_BAND
    return CANDIDATE if measured[is_on].all() and measured[~is_on].mean() >= 0.5 else OBSCURED


def _narrowed(
    state: np.ndarray, covariance: np.ndarray, found: np.ndarray, patches: list[Patch], width_hz: float
) -> tuple[np.ndarray, np.ndarray]:
    for patch in patches:
        scan = patch.scan
        width = max(np.hypot(*line_shape(scan.scan.geometry, state[1], width_hz)) / 3, 1)
        variances = scan.in_channels(FOUND_ERRORS) * width**2
        state, covariance = corrected(state, covariance, scan.projection, scan.projection @ found, variances)
    return state, covariance


def _measure_offs(
    patches: list[Patch], state: np.ndarray, covariance: np.ndarray, width_hz: float
) -> tuple[np.ndarray, float, bool]:
    """Each scan's S/N, the chance that noise gives as much, and whether the signal is there.

    The scans are searched together, for interference too faint to show in one; and each alone in a wider
    window, for interference that comes and goes or strays from the track.
    """
    if not patches:
        return np.empty(0), np.nan, False
    together = search(patches, state, covariance, width_hz)
    fwhm, smear = line_shape(patches[0].scan.scan.geometry, state[1], width_hz)
    if smear > UNSMEARED_FROM * fwhm:
        sharp = search(patches, state, covariance, width_hz, smeared=False)
        sharp = replace(sharp, chance=UNSMEARED_ODDS * sharp.chance)
        together = min(together, sharp, key=lambda finding: finding.chance)
    alone = [search([patch], state, covariance + _slack(patch), width_hz) for patch in patches]
    strays = np.array([finding.chance < ONE_OFF_CHANCE for finding in alone])
    snrs = np.where(strays, [finding.snr for finding in alone], together.snrs)
    chance = min(together.chance, len(alone) * min(finding.chance for finding in alone))
    return snrs, chance, together.chance < OFFS_TOGETHER_CHANCE or bool(strays.any())


def _slack(patch: Patch) -> np.ndarray:
    to_state = np.array([[1, -patch.scan.middle_s], [0, 1], [0, 0]])
    return to_state * patch.scan.in_channels(ONE_OFF_ERRORS) @ to_state.T
