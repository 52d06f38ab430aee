"""Measures the pixels along a track, wherever within its errors it may lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from radioray.candidates.linking import ScanHits
from radioray.compiled.kernel import kernel
from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import normalize
from radioray.detection.search.template import MIN_FWHM, capped_snr, fill_row_sums
from radioray.detection.search.threshold import gaussian_sigmas, track_skew
from radioray.geometry import Geometry

# A track is searched to this many standard deviations of its errors.
REACH_SIGMAS = 3.3
# Trial tracks lie this share of the line's width apart, r.m.s., and further if there would be too many.
TRIAL_STEP = 0.3
MOST_TRIALS = 40_000
# Noise gives an independent trial each time a track moves by this share of the line's width, r.m.s.
INDEPENDENT_STEP = 0.4
# A scan is not measured if less than this share of the track has pixels.
LEAST_COVER = 0.3
# A neighbour's pixels are hidden out to where it adds less than this to each, in units of the noise.
HIDDEN_ABOVE = 0.3


@dataclass(frozen=True, eq=False)
class Patch:
    """Part of a scan in units of its noise. Missing pixels and those of its hits are 0, and not `free`."""

    scan: ScanHits
    first_channel: int
    values: np.ndarray
    free: np.ndarray
    skew: float
    correlation: float

    @classmethod
    def of(cls, scan: ScanHits, pixels: np.ndarray, first_channel: int) -> "Patch":
        field = normalize(pixels, bandpass_reach(scan.scan.geometry))
        free = field.usable & ~_pixels_of_hits(scan, first_channel, pixels.shape[1])
        return cls(scan, first_channel, field.values * free, free, field.skew, field.correlation)

    def basis(self) -> np.ndarray:
        """[sample, 3]: takes a change of state to channels."""
        return _powers(self.scan.times_s) / self.scan.scan.geometry.foff_hz

    def centres(self, state: np.ndarray) -> np.ndarray:
        return track_channels(self.scan, state) - self.first_channel

    def cover(self, state: np.ndarray) -> tuple[float, float]:
        """The share of the track's samples that lie in the band, and the share that lie on free pixels."""
        channels = np.rint(self.centres(state)).astype(int)
        inside = (channels >= 0) & (channels < self.free.shape[1])
        return float(inside.mean()), float(self.free[inside, channels[inside]].sum() / len(inside))


@dataclass(frozen=True, eq=False)
class Finding:
    """The best track tried: its S/N in each patch and in all, and the chance that noise does as well."""

    state: np.ndarray
    snrs: np.ndarray
    snr: float
    chance: float


def track_channels(scan: ScanHits, state: np.ndarray) -> np.ndarray:
    return scan.scan.geometry.channel_at(_powers(scan.times_s) @ state / 1e6)


def channels_to_read(scan: ScanHits, state: np.ndarray, covariance: np.ndarray) -> tuple[int, int]:
    """Wherever the track may lie, with room to measure the bandpass. Empty if it is out of the band."""
    geometry, powers = scan.scan.geometry, _powers(scan.times_s)
    spread = REACH_SIGMAS * np.sqrt(np.sum(powers @ covariance * powers, axis=1)) / abs(geometry.foff_hz)
    centres = track_channels(scan, state)
    low, high = (centres - spread).min(), (centres + spread).max()
    if high < 0 or low > geometry.n_channels - 1:
        return 0, 0
    margin = 2 * bandpass_reach(geometry)
    return max(int(low) - margin, 0), min(int(high) + margin, geometry.n_channels)


def search(
    patches: Sequence[Patch], state: np.ndarray, covariance: np.ndarray, width_hz: float, smeared: bool = True
) -> Finding:
    """The matched filter on the patches together, over the tracks that the covariance allows."""
    shapes = [line_shape(patch.scan.scan.geometry, state[1] * smeared, width_hz) for patch in patches]
    width = max(math.hypot(*shapes[0]), 1.0)
    changes, n_independent = _trials(np.vstack([patch.basis() for patch in patches]), covariance, width)
    snrs = np.array(
        [_snrs(patch, state, changes, *shape) for patch, shape in zip(patches, shapes, strict=True)]
    )
    together = snrs.sum(axis=0) / math.sqrt(len(patches))
    best = int(together.argmax())
    n_samples = sum(len(patch.values) for patch in patches)
    skew = track_skew(max(patch.skew for patch in patches), n_samples, *shapes[0])
    chance = n_independent * ndtr(-gaussian_sigmas(together[best], skew))
    return Finding(state + changes[best], snrs[:, best], float(together[best]), min(float(chance), 1.0))


def line_shape(geometry: Geometry, drift_hz_s: np.ndarray | float, width_hz: np.ndarray | float) -> tuple:
    """FWHM and smear in channels."""
    return np.maximum(width_hz / abs(geometry.foff_hz), MIN_FWHM), np.abs(
        drift_hz_s / geometry.unit_drift_hz_s
    )


def _powers(times_s: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(times_s), times_s, times_s**2 / 2], axis=1)


def _trials(basis: np.ndarray, covariance: np.ndarray, width: float) -> tuple[np.ndarray, float]:
    """Changes of state on an even grid of what they do to the track, and how many of them are independent."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = scale[:, None] * axes * np.sqrt(np.maximum(variances, 0))
    moves, directions = np.linalg.eigh(root.T @ basis.T @ basis @ root / len(basis))
    reach = REACH_SIGMAS * np.sqrt(np.maximum(moves, 0)) / width
    steps = np.floor(reach / TRIAL_STEP)
    while np.prod(2 * steps + 1) > MOST_TRIALS:
        steps = np.floor(0.8 * steps)
    grid = np.stack(np.meshgrid(*(np.arange(-n, n + 1) / max(n, 1) for n in steps)), axis=-1).reshape(-1, 3)
    grid = REACH_SIGMAS * grid[np.linalg.norm(grid, axis=1) <= 1.001]
    # The ellipsoid is a little smaller than its box: hence 1.6 for 2.
    return grid @ (root @ directions).T, float(np.prod(1 + 1.6 * reach / INDEPENDENT_STEP))


def _snrs(patch: Patch, state: np.ndarray, changes: np.ndarray, fwhm: float, smear: float) -> np.ndarray:
    snrs = _track_snrs(patch.values, patch.free, patch.centres(state), patch.basis(), changes, fwhm, smear)
    shared = 1 - 1 / max(math.hypot(fwhm, smear), 1.2)
    return snrs / math.sqrt(1 + 2 * max(patch.correlation, 0) * shared)


@kernel
def _track_snrs(
    values: np.ndarray,
    usable: np.ndarray,
    centres: np.ndarray,
    basis: np.ndarray,
    changes: np.ndarray,
    fwhm: float,
    smear: float,
) -> np.ndarray:
    snrs, moved, sums = np.empty(len(changes)), np.empty(len(values)), np.empty((2, len(values)))
    for trial, change in enumerate(changes):
        for t in range(len(values)):
            moved[t] = (
                centres[t] + basis[t, 0] * change[0] + basis[t, 1] * change[1] + basis[t, 2] * change[2]
            )
        fill_row_sums(values, usable, moved, fwhm, smear, sums)
        snrs[trial] = capped_snr(sums)
    return snrs


def _pixels_of_hits(scan: ScanHits, first_channel: int, n_channels: int) -> np.ndarray:
    """bool[sample, channel]. A bright line reaches as far as its Gaussian wings and its sinc² sidelobes."""
    geometry = scan.scan.geometry
    fwhm, smear = line_shape(geometry, scan.measured[:, 1], scan.width_hz)
    height = np.maximum(scan.snr / math.sqrt(geometry.n_samples) / HIDDEN_ABOVE, 3)
    sidelobes = np.sqrt(height * np.sqrt(np.maximum(smear, 1)) / 2) / np.pi
    reach = fwhm * np.sqrt(np.log(height) / 2.77) + smear / 2 + sidelobes
    middle = geometry.channel_at(scan.measured[:, 0] / 1e6) - first_channel
    near = np.abs(middle - n_channels / 2) < n_channels / 2 + reach + smear * geometry.n_samples / 2
    centres = middle[near] + np.outer(scan.times_s - scan.middle_s, scan.measured[near, 1] / geometry.foff_hz)
    edges = np.zeros((geometry.n_samples, n_channels + 1), np.int16)
    samples = np.arange(geometry.n_samples)[:, None]
    np.add.at(edges, (samples, np.ceil(centres - reach[near]).clip(0, n_channels).astype(int)), 1)
    np.add.at(edges, (samples, np.ceil(centres + reach[near]).clip(0, n_channels).astype(int)), -1)
    return edges[:, :-1].cumsum(axis=1, dtype=np.int16) > 0
