"""Measures the pixels along a track, wherever within its errors it may lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr

from radioray.candidates.line_filter import WIDE_WINDOW, Line, Response, filtered
from radioray.candidates.scan_hits import DISTINCT_WIDTHS, ScanHits
from radioray.compiled.kernel import kernel
from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import Normalized, normalize
from radioray.detection.search.template import MIN_FWHM, capped_snr
from radioray.detection.search.threshold import gaussian_sigmas, track_skew

# A track is searched to this many standard deviations of its errors, and never further than these channels.
REACH_SIGMAS, MOST_REACH_CHANNELS = 3.5, 4096
# Trial tracks lie this share of the line's width apart, r.m.s., and further if there would be too many.
TRIAL_STEP = 0.3
MOST_TRIALS = 20_000
# Trials vary a path in this many ways: those that move it most.
TRIAL_AXES = 3
# A neighbour's pixels are hidden out to where it adds less than this to each, in units of the noise.
HIDDEN_ABOVE = 0.3
# A hit crosses a track if they part by this many of the line's widths in a scan, beyond the track's errors.
CROSSING_WIDTHS = 3.0
# The noise of a power is in proportion to it. Data with no true zero are given this typical ratio.
TYPICAL_NOISE_PER_LEVEL = 0.1


@dataclass(frozen=True, eq=False)
class Patch:
    """Part of a scan, in units of its noise."""

    scan: ScanHits
    first_channel: int
    field: Normalized

    @classmethod
    def of(cls, scan: ScanHits, pixels: np.ndarray, first_channel: int) -> "Patch":
        """Normalize the pixels of a range of channels."""
        return cls(scan, first_channel, normalize(pixels, bandpass_reach(scan.scan.geometry)))

    def centres(self, arc: np.ndarray) -> np.ndarray:
        """Return an arc's channel of the patch in each sample."""
        return arc_channels(self.scan, arc) - self.first_channel

    def noise(self, arc: np.ndarray) -> tuple[float, float]:
        """Return the smooth band's level and noise along an arc, in the file's units."""
        channels = np.rint(self.centres(arc)).astype(int).clip(0, len(self.field.sigma) - 1)
        level, sigma = self.field.level[channels], self.field.sigma[channels]
        known = np.isfinite(level) & (sigma > 0)
        return (float(level[known].mean()), float(sigma[known].mean())) if known.any() else (np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Strip:
    """A scan's filtered pixels on either side of an arc, which lies at `centres[sample]`."""

    patch: Patch
    line: Line
    response: Response
    centres: np.ndarray

    @classmethod
    def of(cls, patch: Patch, arc: np.ndarray, covariance: np.ndarray, line: Line) -> "Strip":
        """Filter as far as the arc's `covariance` lets it stray. The pixels of other signals are left out."""
        centres, field = patch.centres(arc), patch.field
        half = math.ceil(_spread(patch.scan, covariance).max()) + 2 * line.reach(WIDE_WINDOW)
        firsts = np.rint(centres).astype(int) - half
        channels = firsts[:, None] + np.arange(2 * half + 1)
        at = np.arange(len(centres))[:, None], channels.clip(0, field.values.shape[1] - 1)
        hidden = _others_pixels(patch.scan, arc, covariance, line, firsts + patch.first_channel, 2 * half + 1)
        free = field.usable[at] & (channels == at[1]) & ~hidden
        level, sigma = patch.noise(arc)
        noise_per_level = sigma / level if level > sigma / 2 else TYPICAL_NOISE_PER_LEVEL
        response = filtered(field.values[at].astype(float), free, line, noise_per_level, field.correlation)
        return cls(patch, line, response, centres - firsts)

    @property
    def basis(self) -> np.ndarray:
        """Return the [sample, 3] matrix that takes a change of arc to channels."""
        return self.patch.scan.basis / self.patch.scan.scan.geometry.foff_hz

    def on_arc(self, change: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's signal and weight along the arc, after a change to it."""
        centres = self.centres if change is None else self.centres + self.basis @ change
        sums, response = np.empty((2, len(centres))), self.response
        _fill_sums(response.signal, response.weight, response.overlap, centres, sums)
        return sums[0], sums[1]

    def snrs(self, changes: np.ndarray) -> np.ndarray:
        """Return the S/N after each of many changes to the arc."""
        response = self.response
        return _trial_snrs(
            response.signal, response.weight, response.overlap, self.centres, self.basis, changes
        )


@dataclass(frozen=True, eq=False)
class Finding:
    """The likeliest track tried: its `changes[strip]` of arc, and its S/N in each strip and in all.

    `chance` is that of noise doing as well.
    """

    changes: np.ndarray
    snrs: np.ndarray
    snr: float
    chance: float


def arc_channels(scan: ScanHits, arc: np.ndarray) -> np.ndarray:
    """Return an arc's channel of the file in each sample."""
    return scan.scan.geometry.channel_at(scan.basis @ arc / 1e6)


def line_of(scan: ScanHits, arc: np.ndarray, width_hz: float) -> Line:
    """Return the shape in a scan of a line that follows an arc."""
    drift_hz_s = math.hypot(arc[1], arc[2] * scan.duration_s / math.sqrt(12))
    return Line(
        max(width_hz / scan.channel_hz, MIN_FWHM), abs(drift_hz_s / scan.scan.geometry.unit_drift_hz_s)
    )


def channels_to_read(scan: ScanHits, arc: np.ndarray, covariance: np.ndarray, line: Line) -> tuple[int, int]:
    """Return the range in which an arc may lie, with room for baselines. It is empty if out of the band."""
    geometry, centres, spread = scan.scan.geometry, arc_channels(scan, arc), _spread(scan, covariance).max()
    low, high = centres.min() - spread, centres.max() + spread
    if high < 0 or low > geometry.n_channels - 1:
        return 0, 0
    margin = max(bandpass_reach(geometry), 2 * line.reach(WIDE_WINDOW))
    return max(int(low) - margin, 0), min(int(high) + margin, geometry.n_channels)


def search(strips: Sequence[Strip], covariance: np.ndarray, shares: np.ndarray) -> Finding:
    """Find the likeliest track through the strips together, among those that their arcs' errors allow.

    `covariance` is [strip, 3, strip, 3], and `shares` the relative S/N that a signal would have in each.
    A trial pays for its distance from the expected arcs, so that a wide search loses little.
    """
    line, overlap = strips[0].line, strips[0].response.overlap
    axes, moves = _axes([strip.basis for strip in strips], covariance)
    steps = _trial_steps(moves / line.width)
    changes = (steps @ axes.T).reshape(len(steps), len(strips), 3).transpose(1, 0, 2).copy()
    snrs = np.array([strip.snrs(each) for strip, each in zip(strips, changes, strict=True)])
    together = shares @ snrs / np.linalg.norm(shares)
    n_samples = sum(len(strip.centres) for strip in strips)
    skew = track_skew(max(strip.patch.field.skew for strip in strips), n_samples, line.fwhm, line.smear)
    distances = np.sum(steps**2, axis=1)
    best = int(np.argmax(together * np.abs(together) - distances))
    sigmas = math.sqrt(max(max(gaussian_sigmas(together[best], skew), 0) ** 2 - distances[best], 0))
    # Laplace's method: each axis adds the peaks of the noise that fit within its standard deviation.
    n_peaks = np.prod(np.hypot(1, sigmas * moves * math.acos(overlap)))
    return Finding(changes[:, best], snrs[:, best], float(together[best]), min(n_peaks * ndtr(-sigmas), 1.0))


def _spread(scan: ScanHits, covariance: np.ndarray) -> np.ndarray:
    """Return how many channels from an arc it is searched, in each sample."""
    variances = np.sum(scan.basis @ covariance * scan.basis, axis=1)
    return np.minimum(REACH_SIGMAS * np.sqrt(variances.clip(0)) / scan.channel_hz, MOST_REACH_CHANNELS)


def _axes(bases: Sequence[np.ndarray], covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the independent changes of one sigma that move the arcs most, and by how many channels r.m.s."""
    # An arc's terms are orthogonal, so each moves it independently.
    scale = np.concatenate([np.sqrt(np.mean(basis**2, axis=0) / len(bases)) for basis in bases]).clip(1e-9)
    variances, axes = np.linalg.eigh(covariance.reshape(len(scale), -1) * np.outer(scale, scale))
    moves = np.sqrt(variances[-TRIAL_AXES:].clip(0))
    return axes[:, -TRIAL_AXES:] * moves / scale[:, None], moves


def _trial_steps(moves: np.ndarray) -> np.ndarray:
    """Return [trial, axis] in sigmas, on an even grid of what they do to the track. `moves` are in widths."""
    counts = np.floor(REACH_SIGMAS * moves / TRIAL_STEP)
    while np.prod(2 * counts + 1) > 2 * MOST_TRIALS:  # About half of a box lies in its ellipsoid.
        counts = np.floor(0.85 * counts)
    return _ball(tuple(counts.tolist()))


@lru_cache(maxsize=64)
def _ball(counts: tuple[float, ...]) -> np.ndarray:
    """Return the points within `REACH_SIGMAS` of a grid with so many steps to either side on each axis."""
    sides = (np.arange(-count, count + 1) / (count + 0.5) for count in counts)
    grid = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, len(counts))
    return REACH_SIGMAS * grid[np.linalg.norm(grid, axis=1) <= 1]


@kernel(allocates=False)
def _fill_sums(
    signal: np.ndarray, weight: np.ndarray, overlap: float, centres: np.ndarray, sums: np.ndarray
) -> None:
    """Interpolate each sample's signal into `sums[0]`, and put its variance into `sums[1]`."""
    for sample in range(len(centres)):
        left = math.floor(centres[sample])
        sums[0, sample] = sums[1, sample] = 0.0
        if 0 <= left < signal.shape[1] - 1:
            b = centres[sample] - left
            a, of_a, of_b = 1 - b, weight[sample, left], weight[sample, left + 1]
            sums[0, sample] = a * signal[sample, left] + b * signal[sample, left + 1]
            sums[1, sample] = a * a * of_a + b * b * of_b + 2 * a * b * overlap * min(of_a, of_b)


@kernel
def _trial_snrs(
    signal: np.ndarray,
    weight: np.ndarray,
    overlap: float,
    centres: np.ndarray,
    basis: np.ndarray,
    changes: np.ndarray,
) -> np.ndarray:
    """Return the S/N of each trial, to which no hot pixel adds much."""
    snrs, moved, sums = np.empty(len(changes)), np.empty(len(centres)), np.empty((2, len(centres)))
    for trial, change in enumerate(changes):
        for t in range(len(centres)):
            moved[t] = (
                centres[t] + basis[t, 0] * change[0] + basis[t, 1] * change[1] + basis[t, 2] * change[2]
            )
        _fill_sums(signal, weight, overlap, moved, sums)
        snrs[trial] = capped_snr(sums)
    return snrs


def _others_pixels(
    scan: ScanHits, arc: np.ndarray, covariance: np.ndarray, line: Line, firsts: np.ndarray, n_channels: int
) -> np.ndarray:
    """Mark the pixels of the hits that are other signals, in rows that begin at the channels `firsts`.

    Those are the hits that another track explains, and those that cross this one. A much wider hit is
    not hidden, since the line can be measured on top of it.
    """
    drift_off = np.abs(scan.measured[:, 1] - arc[1]) - REACH_SIGMAS * math.sqrt(max(covariance[1, 1], 0))
    crosses = drift_off * scan.duration_s > CROSSING_WIDTHS * line.width * scan.channel_hz
    is_wider = scan.width_hz > DISTINCT_WIDTHS * scan.blurred_hz(line.fwhm * scan.channel_hz, arc[1])
    others = scan.part((scan.is_explained | crosses) & ~is_wider)
    reach = _reach_of_hits(others)
    centres = arc_channels(others, others.measured.T) - firsts[:, None]
    near = (centres.max(axis=0) > -reach) & (centres.min(axis=0) < n_channels + reach)
    edges, samples = np.zeros((len(firsts), n_channels + 1), np.int16), np.arange(len(firsts))[:, None]
    for side in (-1, 1):
        ends = np.ceil(centres[:, near] + side * reach[near]).clip(0, n_channels).astype(int)
        np.add.at(edges, (samples, ends), -side)
    return edges[:, :-1].cumsum(axis=1, dtype=np.int16) > 0


def _reach_of_hits(scan: ScanHits) -> np.ndarray:
    """Return the channels to which each hit's Gaussian wings and sinc² sidelobes stand out."""
    geometry = scan.scan.geometry
    fwhm = np.maximum(scan.width_hz / scan.channel_hz, MIN_FWHM)
    smear = np.abs(scan.measured[:, 1] / geometry.unit_drift_hz_s)
    height = np.maximum(scan.snr / math.sqrt(geometry.n_samples) / HIDDEN_ABOVE, 3)
    sidelobes = np.sqrt(height * np.sqrt(np.maximum(smear, 1)) / 2) / np.pi
    return fwhm * np.sqrt(np.log(height) / math.log(16)) + smear / 2 + sidelobes
