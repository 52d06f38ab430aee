"""The ways in which a signal's frequency may move through a cadence, each a Gaussian process.

A path is known by its arc in every scan: mean frequency, drift and curvature. Under each model those are
jointly Gaussian, so hits in some scans predict the arcs in the others, with their errors.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radioray.candidates.grouping import Cadence
from radioray.candidates.scan_hits import ScanHits

# The model of a parabola that Earth's rotation could give. It is the first of the models.
PLAIN = 0
# Earth's rotation alone gives 7 × 10⁻⁵ Hz/s² at 8 GHz, in proportion to frequency. This is twice that.
PLAIN_CURVATURE_HZ_S2, CURVATURE_AT_HZ = 1.5e-4, 8e9
# The standard deviation of a curvature, as a share of the largest.
CURVATURE_SIGMA = 1 / 3
# Parabolas that are more curved than the plain one, by these factors.
CURVED_BY = (4, 16, 64, 256)
# Smooth wander: how long it takes to turn, in scans, and the channels by which it shifts in a scan, r.m.s.
WANDER_SCANS = (0.2, 0.6, 2.0)
WANDER_SHIFTS = (1.5, 4, 12, 36, 110, 330, 1000)
# Hops from scan to scan, in channels, r.m.s.
HOPS = (2.0, 6.0)
# A fit to a path that strays from a line is off by so many times the r.m.s. straying: in position, in shift.
STRAYING_ERRORS = (0.7, 3.0)
# A path's line is free: its frequency and drift have errors far beyond any that a hit has.
FREE_HZ, FREE_HZ_S = 1e4, 30.0

# A path is sampled at these times in each scan, in units of its length, and its arc fitted to those.
_NODES = (np.arange(16) + 0.5) / 16 - 0.5
_TERMS = np.stack([np.ones_like(_NODES), _NODES, (_NODES**2 - np.mean(_NODES**2)) / 2], axis=1)
_FIT = np.linalg.pinv(_TERMS)


@dataclass(frozen=True)
class Motion:
    """A model's parts, each as a standard deviation. `wander_s` is the wander's correlation time."""

    name: str
    curvature_hz_s2: float
    wander_hz: float = 0.0
    wander_s: float = np.inf
    hop_hz: float = 0.0

    @property
    def total_curvature_hz_s2(self) -> float:
        return math.hypot(self.curvature_hz_s2, math.sqrt(3) * self.wander_hz / self.wander_s**2)


@dataclass(frozen=True, eq=False)
class PathShapes:
    """For each of many tracks, what `PathModels` says of its model."""

    names: list[str]
    is_plain: np.ndarray
    straying_hz: np.ndarray
    ripple_hz: np.ndarray


@dataclass(frozen=True, eq=False)
class PathModels:
    """Every model, worked out for one cadence's times.

    `covariance` is [model, scan, 3, scan, 3]. `straying_hz[model, scan]` is how far the path lies from a
    straight line within a scan, and `ripple_hz` how far from a parabola, both r.m.s.
    """

    names: tuple[str, ...]
    covariance: np.ndarray
    straying_hz: np.ndarray
    ripple_hz: np.ndarray

    @classmethod
    def of(cls, scans: Sequence[ScanHits], cadence: Cadence, max_curvature: float | None) -> "PathModels":
        """Build the models. Beams have no gaps to bridge, and need only the plain one."""
        motions = _motions(scans[cadence.is_on.index(True)], max_curvature)[
            : 1 if cadence.are_beams else None
        ]
        return cls(tuple(motion.name for motion in motions), *_covariances(motions, scans))

    def shapes(self, models: np.ndarray) -> "PathShapes":
        """Describe the paths of tracks that have these models."""
        names = [self.names[model] for model in models]
        return PathShapes(names, models == PLAIN, self.straying_hz[models], self.ripple_hz[models])

    def fit_variances(self, scan: ScanHits, index: int, models: np.ndarray) -> np.ndarray:
        """Return what each model adds to the variances of a hit's frequency and drift: if plain, none."""
        straying_hz = np.where(models == PLAIN, 0, self.straying_hz[models, index])
        return (straying_hz[:, None] * STRAYING_ERRORS / [1, scan.duration_s]) ** 2


@dataclass(frozen=True, eq=False)
class Paths:
    """What is known of many paths: `arcs[path, scan, term]` and `covariance[path, scan, term, scan, term]`.

    The terms are those of an arc, or only its first two.
    """

    arcs: np.ndarray
    covariance: np.ndarray

    @classmethod
    def along(
        cls, lines: np.ndarray, at_s: np.ndarray, scans: Sequence[ScanHits], prior: np.ndarray
    ) -> "Paths":
        """Start paths on `lines[path]`, a frequency and drift at `at_s[path]`, with nothing yet measured."""
        arcs = np.zeros(prior.shape[:3])
        arcs[..., 0] = lines[:, :1] + lines[:, 1:2] * ([scan.middle_s for scan in scans] - at_s[:, None])
        arcs[..., 1] = lines[:, 1:2]
        return cls(arcs, prior)

    def __getitem__(self, rows: np.ndarray | list[int]) -> "Paths":
        return Paths(self.arcs[rows], self.covariance[rows])

    def measure(self, rows: np.ndarray, scan: int, measured: np.ndarray, variances: np.ndarray) -> None:
        """Update some paths in place with a frequency and drift in one scan: the Kalman step."""
        covariance = self.covariance[rows]
        cross = covariance[..., scan, :2].reshape(len(rows), self.arcs.shape[1] * self.arcs.shape[2], 2)
        gain = cross @ np.linalg.inv(covariance[:, scan, :2, scan, :2] + variances[..., None] * np.eye(2))
        surprise = measured[:, :2] - self.arcs[rows, scan, :2]
        self.arcs[rows] += (gain @ surprise[..., None]).reshape(covariance.shape[:3])
        self.covariance[rows] = covariance - (gain @ cross.mT).reshape(covariance.shape)


def _motions(scan: ScanHits, max_curvature: float | None) -> list[Motion]:
    """List the models, the plain one first, without those that curve by more than `max_curvature`."""
    usual = PLAIN_CURVATURE_HZ_S2 * max(scan.scan.band_mhz[1] * 1e6 / CURVATURE_AT_HZ, 1)
    largest = np.inf if max_curvature is None else max_curvature
    plain = CURVATURE_SIGMA * min(usual, largest)
    motions = [Motion("plain", plain)]
    motions += [Motion("hopping", plain, hop_hz=hop * scan.channel_hz) for hop in HOPS]
    curvatures = {min(factor * usual, largest) for factor in CURVED_BY if largest > usual}
    motions += [Motion("curved", CURVATURE_SIGMA * curvature) for curvature in sorted(curvatures)]
    motions += [
        Motion("wandering", plain, shift * turn * scan.channel_hz, turn * scan.duration_s)
        for turn, shift in itertools.product(WANDER_SCANS, WANDER_SHIFTS)
    ]
    return [motion for motion in motions if motion.total_curvature_hz_s2 <= largest]


def _covariances(motions: Sequence[Motion], scans: Sequence[ScanHits]) -> tuple[np.ndarray, ...]:
    """Return each model's covariance of arcs, and in each scan its straying and its ripple."""
    middles_s, lengths_s = np.array([(scan.middle_s, scan.duration_s) for scan in scans]).T
    fits = _FIT / lengths_s[:, None, None] ** np.arange(3)[:, None]  # [scan, term, node]
    times_s, each = middles_s[:, None] + lengths_s[:, None] * _NODES, np.arange(len(scans))
    powers = [np.einsum("iaj,ij->ia", fits, times_s**power) for power in range(3)]
    level, slope, bend = (np.multiply.outer(arcs, arcs) for arcs in powers)
    wanders = {turn_s: _unit_wander(turn_s, times_s, fits) for turn_s in {m.wander_s for m in motions}}
    covariance = np.array(
        [m.curvature_hz_s2**2 / 4 * bend + m.wander_hz**2 * wanders[m.wander_s][0] for m in motions]
    )
    covariance += FREE_HZ**2 * level + FREE_HZ_S**2 * slope
    covariance[:, each, 0, each, 0] += np.array([[m.hop_hz**2] for m in motions])
    ripple = np.array([m.wander_hz**2 * wanders[m.wander_s][1] for m in motions])
    bow = covariance[:, each, 2, each, 2] * lengths_s**4 * np.mean(_TERMS[:, 2] ** 2)
    return covariance, np.sqrt(ripple + bow), np.sqrt(ripple)


def _unit_wander(turn_s: float, times_s: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance of the arcs of a wander of 1 Hz, and the variance that each scan's arc misses."""
    wander = np.exp(-((np.subtract.outer(times_s, times_s) / turn_s) ** 2) / 2)
    missed = np.einsum("jl,ilij->i", np.eye(len(_NODES)) - _TERMS @ _FIT, wander) / len(_NODES)
    return np.einsum("iaj,ijkb->iakb", fits, np.einsum("ijkl,kbl->ijkb", wander, fits)), missed.clip(0)
