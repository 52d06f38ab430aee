"""Where the beams of a multi-beam receiver point, and which of them can share a source."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from radioray.formats.registry import format_named

# Two headers give the same position if they agree this well: a copy in another format may round it.
SAME_POSITION_DEG = 1 / 3600
# Beams touch if they are no further apart than this many times the closest two. The next distance in a
# square pattern is 1.41, and in a hexagonal one 1.73.
TOUCHING_SPACINGS = 1.3
# No more beams than this can all touch each other: a triangle.
MOST_TOUCHING = 3


@dataclass(frozen=True)
class Beam:
    """A file's `ibeam`, and its right ascension and declination, each where the header has it."""

    number: int | None = None
    position_deg: tuple[float, float] | None = None

    @classmethod
    def of(cls, format_name: str, header: Mapping[str, Any]) -> "Beam":
        """Read a beam from the header of a file of some format."""
        number = header.get("ibeam")
        return cls(
            number if isinstance(number, int) else None, format_named(format_name).position_deg(header)
        )

    def separation_deg(self, other: "Beam") -> float:
        """Return the angle between two beams, or 0 if either position is unknown."""
        if not (self.position_deg and other.position_deg):
            return 0.0
        (ra, dec), (other_ra, other_dec) = np.radians([self.position_deg, other.position_deg])
        across = math.cos(dec) * math.cos(other_dec) * math.sin((ra - other_ra) / 2) ** 2
        return math.degrees(
            2 * math.asin(min(math.sqrt(abs(math.sin((dec - other_dec) / 2) ** 2 + across)), 1))
        )

    def differs_from(self, other: "Beam") -> bool:
        """Tell whether two files of one time and band are two beams, and not copies of one."""
        is_numbered = self.number is not None and other.number is not None
        return (is_numbered and self.number != other.number) or self.separation_deg(other) > SAME_POSITION_DEG


def touching(beams: Sequence[Beam]) -> np.ndarray:
    """Return bool[beam, beam]: which are neighbours. Beams with no position of their own have none."""
    apart_deg = np.array([[beam.separation_deg(other) for other in beams] for beam in beams])
    is_apart = apart_deg > SAME_POSITION_DEG
    return is_apart & (apart_deg <= TOUCHING_SPACINGS * apart_deg[is_apart].min(initial=np.inf))


def sharing(is_lit: np.ndarray, snrs: np.ndarray, is_on: np.ndarray, touches: np.ndarray) -> np.ndarray:
    """Add to the ON beam the brightest lit beams that touch it and each other. One beam always stays OFF."""
    shared = is_on.copy()
    for beam in np.argsort(-np.nan_to_num(snrs)):
        if is_lit[beam] and touches[beam, shared].all() and (~shared).sum() > 1:
            shared[beam] = True
    return shared
