"""A fitted track, and the choice among the ways of fitting it."""

import math
from typing import NamedTuple

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.fit import SMEARED, STEADY, UNSMEARED
from radioray.detection.search.template import capped_snr, line_centres, row_cap, row_sums
from radioray.detection.search.threshold import gaussian_sigmas, required_sigmas, roughness, track_skew

# A drift must add this much to the squared S/N to be believed: noise does so once in a thousand.
DRIFT_EVIDENCE = 11.0
# And this share of it, for no bright line quite fits the template.
DRIFT_EVIDENCE_SHARE = 0.01
BRIGHT_SAMPLE_SNR = 3.0
# A steady line of the greatest width needs this much more S/N, for it may be an error in the bandpass.
BANDPASS_SIGMAS = 12.0
# Any line of that width needs this much more, for the bandpass's own noise adds up under it.
WIDE_SIGMAS = 3.0

# In channels. `centre` is at mid-time, `shift` is from first sample to last and `smear` within a sample.
# `excess` is how far the track passes its threshold, in standard deviations. `spiky` is 1 if a hot pixel
# or a burst lies on it. `neighbour` is the S/N of the strongest signal found earlier near by.
TRACK = np.dtype(
    [
        (name, "f8")
        for name in ("centre", "shift", "fwhm", "smear", "snr", "excess", "shift_error", "spiky", "neighbour")
    ]
)


class Limits(NamedTuple):
    """What is sought, in channels, and in what noise. `min_snr` is NaN where `rate` sets the threshold."""

    max_shift: float
    max_fwhm: float
    min_snr: float
    rate: float
    skew: float
    correlation: float


@kernel
def judge_fits(values: np.ndarray, usable: np.ndarray, fits: np.ndarray, limits: Limits) -> np.ndarray:
    """One `TRACK` for each proposal: the likeliest of its fits, measured against its threshold."""
    tracks = np.zeros(len(fits), TRACK)
    for i in range(len(fits)):
        way = _likeliest(fits[i], len(values), limits)
        if _is_steady(values, usable, fits[i, STEADY], fits[i, way], _smear(fits[i, way], way, len(values))):
            way = STEADY
        fit, track = fits[i, way], tracks[i]
        track.centre, track.shift, track.fwhm = fit.centre, fit.shift, fit.fwhm
        track.smear = _smear(fit, way, len(values))
        _measure(values, usable, track, limits)
    return tracks


@kernel
def _smear(fit: np.void, way: int, n_samples: int) -> float:
    return abs(fit["shift"]) / max(n_samples - 1, 1) * (way == SMEARED)


@kernel
def _likeliest(fits: np.ndarray, n_samples: int, limits: Limits) -> int:
    evidence = np.empty(2)
    for way in (SMEARED, UNSMEARED):
        fit = fits[way]
        smear = _smear(fit, way, n_samples)
        needed = required_sigmas(
            n_samples, limits.max_shift, fit.shift, max(fit.fwhm, 0.1), smear, limits.rate
        )
        evidence[way] = fit.snr**2 - needed**2 if fit.snr else -np.inf
    return UNSMEARED if evidence[UNSMEARED] > evidence[SMEARED] else SMEARED


@kernel
def _is_steady(
    values: np.ndarray, usable: np.ndarray, steady: np.void, moving: np.void, smear: float
) -> bool:
    if steady["snr"] <= max(0.75 * moving["snr"], 0):
        return False
    power = np.array([steady["snr"] ** 2, moving["snr"] ** 2])
    if power[1] > BRIGHT_SAMPLE_SNR**2 * len(values):
        # Let each sample have its own amplitude, or a line that fades would gain by moving off as it does.
        for i, (fit, fit_smear) in enumerate(((steady, 0.0), (moving, smear))):
            centres = line_centres(len(values), fit["centre"], fit["shift"])
            sums = row_sums(values, usable, centres, fit["fwhm"], fit_smear)
            power[i] = (np.maximum(sums[0], 0) ** 2 / (sums[1] + 1e-3)).sum()
    return power[1] - power[0] < DRIFT_EVIDENCE + DRIFT_EVIDENCE_SHARE * power[1]


@kernel
def _measure(values: np.ndarray, usable: np.ndarray, track: np.void, limits: Limits) -> None:
    shift, fwhm, smear = track["shift"], track["fwhm"], track["smear"]
    sums = row_sums(values, usable, line_centres(len(values), track["centre"], shift), fwhm, smear)
    overlap = 1 - min(0.5 * roughness(fwhm, smear), 0.7)
    inflation = math.sqrt(1 + 2 * limits.correlation * overlap)
    snr = capped_snr(sums) / inflation
    n_seen = max(sums[1].sum() / (sums[1].max() + 1e-12), 1.0)
    sigmas = gaussian_sigmas(snr, inflation * track_skew(limits.skew, n_seen, fwhm, smear))
    if math.isnan(limits.min_snr):
        track["excess"] = sigmas - required_sigmas(
            len(values), limits.max_shift, shift, fwhm, smear, limits.rate
        )
    else:
        track["excess"] = snr - limits.min_snr
    track["excess"] -= WIDE_SIGMAS * (fwhm / limits.max_fwhm) ** 1.5
    if abs(shift) < 2 * fwhm:
        track["excess"] -= BANDPASS_SIGMAS * (fwhm / limits.max_fwhm) ** 2
    track["spiky"] = sums[0].max() > 2 * row_cap(sums) + 3 * math.sqrt(sums[1].max())
    track["snr"] = max(snr, _varying_snr(sums) / inflation)
    track["shift_error"] = math.sqrt(12 / roughness(fwhm, smear)) / max(snr, 1.0) * len(values) / n_seen


@kernel
def _varying_snr(sums: np.ndarray) -> float:
    """The S/N of a filter that also matches the signal's rise and fall; 0 unless those are beyond doubt."""
    seen = sums[1] > 0.01 * sums[1].max()
    totals, weights = np.minimum(sums[0], row_cap(sums))[seen], sums[1][seen]
    n = len(totals)
    if n == 0:
        return 0.0
    power = (np.maximum(totals, 0) ** 2 / weights).sum()
    varies = power - totals.sum() ** 2 / weights.sum() > n + 8 * math.sqrt(2 * n)
    return math.sqrt(power - n) if varies else 0.0
