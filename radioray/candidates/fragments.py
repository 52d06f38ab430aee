"""Tells when a hit is only another piece of a signal that already has a track.

A path that swings or hops within a scan can give several hits. They are lit in turn, where two signals are
lit at once.
"""

from dataclasses import dataclass

import numpy as np

from radioray.candidates.evidence import Patch, line_of
from radioray.detection.search.template import row_sums

# A hit is a piece of a signal if less than this share of its power comes while the signal is lit elsewhere.
MOST_AT_ONCE = 0.3


@dataclass(frozen=True, eq=False)
class LightCurve:
    """A hit's channel and S/N in each sample, and its width in channels."""

    centres: np.ndarray
    snrs: np.ndarray
    width: float

    @classmethod
    def of(cls, patch: Patch, arc: np.ndarray, width_hz: float) -> "LightCurve":
        """Measure the pixels along a hit."""
        centres, line = patch.centres(arc), line_of(patch.scan, arc, width_hz)
        signal, weight = row_sums(patch.field.values, patch.field.usable, centres, line.fwhm, line.smear)
        return cls(centres, signal / np.sqrt(weight.clip(1e-12)), line.width)


def is_piece_of(whole: LightCurve, piece: LightCurve) -> bool:
    """Tell whether `piece` is lit only where it lies on `whole` or its wings, or while `whole` is dark."""
    if min(whole.snrs.sum(), piece.snrs.sum()) <= 0:
        return False
    typical = whole.snrs @ whole.snrs / whole.snrs.sum()
    distance = np.abs(whole.centres - piece.centres)
    # A sinc² response has wings of (width / π distance)², and a fit to a bright line leaves bits of them.
    in_wings = piece.snrs.mean() * (np.pi * distance) ** 2 < whole.snrs * whole.width**2
    is_apart = (distance > (whole.width + piece.width) / 2 + 1) & ~in_wings
    at_once = piece.snrs @ (is_apart * np.clip(whole.snrs / typical, 0, 1))
    return bool(at_once < MOST_AT_ONCE * piece.snrs.sum())
