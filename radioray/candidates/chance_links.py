"""How readily unrelated hits pass for one signal: what a link must beat."""

from collections.abc import Sequence

import numpy as np

from radioray.candidates.scan_hits import FWHM_PER_SIGMA, ScanHits

# Stray hits are counted within so many channels, with this added to the count: a wide window is never taken
# to be quite empty, and a narrow one counts only if it holds a clump.
WINDOWS = ((4096, 0.5), (256, -2.0))
# Stray hits up to this many times fainter can be mistaken for a hit.
FAINTER_BY = 3.0
# Of stray hits, this share does not drift. The drifts of the rest follow Cauchy's law with this scale.
STEADY_SHARE, TYPICAL_DRIFT_HZ_S = 0.5, 0.5
# The r.m.s. distance of a parabola from its best line, over curvature × duration²: 1 / (2 √180).
BOW_PER_CURVATURE = 1 / 26.8
# A fit can't tell straying under this share of a line's smear.
UNRESOLVED_SMEAR = 1 / 6
# A hit that strays as far as a model says is at most this many times rarer by chance than a straight one.
MOST_STRAYING_ODDS = 4.0
# However wild a path is, this share of its hits are narrow and straight: the detector fitted one stretch.
TANGENT_SHARE = 0.1


def stray_densities(scans: Sequence[ScanHits], is_stray: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return, around each hit of each scan, the other stray hits as bright as it, for each Hz and scan."""
    hz = np.concatenate([scan.measured[:, 0] for scan in scans])
    levels = np.floor(np.log(np.concatenate([scan.snr for scan in scans]).clip(1)) / np.log(FAINTER_BY))
    stray, densities = np.concatenate(is_stray), np.zeros(len(hz))
    for level in np.unique(levels):
        own, others_hz = levels == level, np.sort(hz[stray & (levels >= level - 1)])
        for channels, added in WINDOWS:
            reach_hz = channels * scans[0].channel_hz
            low, high = np.searchsorted(others_hz, [hz[own] - reach_hz, hz[own] + reach_hz])
            counts = high - low - stray[own] + added
            densities[own] = np.maximum(densities[own], counts / (2 * reach_hz * len(scans)))
    return np.split(densities, np.cumsum([len(scan) for scan in scans])[:-1])


def drift_density(scan: ScanHits) -> np.ndarray:
    """Return the probability, for each Hz/s, that a stray hit has each hit's drift."""
    drift, variance = scan.measured[:, 1], scan.variances[:, 1]
    steady = np.exp(-(drift**2) / variance / 2) / np.sqrt(2 * np.pi * variance)
    return STEADY_SHARE * steady + (1 - STEADY_SHARE) * _drifting_density(drift)


def moving_log_odds(scan: ScanHits) -> np.ndarray:
    """Weigh each hit's drift for a path that moves freely. A hit with no drift at all is seldom on one."""
    return np.log(_drifting_density(scan.measured[:, 1]) / drift_density(scan))


def _drifting_density(drift_hz_s: np.ndarray) -> np.ndarray:
    return TYPICAL_DRIFT_HZ_S / np.pi / (TYPICAL_DRIFT_HZ_S**2 + drift_hz_s**2)


def shape_log_odds(scan: ScanHits, hits: np.ndarray, straying_hz: np.ndarray) -> np.ndarray:
    """Weigh each hit's own shape for a path that strays `straying_hz` from a line within the scan.

    Straying shows as curvature or as width, whichever the detector fitted. A narrow, straight hit is
    evidence against a wild path.
    """
    geometry, (_, drift, curvature) = scan.scan.geometry, scan.measured[hits].T
    lit_share = np.diff(scan.lit[hits])[:, 0].clip(1) / geometry.n_samples
    blur_hz = np.hypot(
        np.maximum(scan.width_hz[hits], scan.channel_hz) / FWHM_PER_SIGMA,
        UNRESOLVED_SMEAR * drift * geometry.tsamp_s,
    )
    shown_hz = np.hypot(blur_hz / lit_share**2, BOW_PER_CURVATURE * curvature * scan.duration_s**2)
    shortfall = np.clip(straying_hz / shown_hz, 1, 1 / TANGENT_SHARE)
    rarity = np.clip(np.minimum(shown_hz, straying_hz) / scan.channel_hz, 1, MOST_STRAYING_ODDS)
    return np.log(rarity / shortfall)
