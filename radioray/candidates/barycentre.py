"""Takes Earth's motion out of a signal's frequency and drift."""

from collections.abc import Mapping
from typing import Any

import erfa
import numpy as np

from radioray.spectrogram import SECONDS_IN_DAY

# East longitude and latitude in degrees, by SIGPROC's `telescope_id`. 0.01° changes a velocity by 0.08 m/s.
SITES_DEG = {
    1: (-66.753, 18.344),  # Arecibo
    3: (2.197, 47.376),  # Nançay
    4: (148.264, -32.998),  # Parkes
    5: (-2.307, 53.237),  # Jodrell Bank
    6: (-79.840, 38.433),  # Green Bank
    7: (74.056, 19.093),  # GMRT
    8: (6.884, 50.525),  # Effelsberg
    9: (-121.471, 40.817),  # Allen Telescope Array
    10: (9.245, 39.493),  # Sardinia
    12: (-107.618, 34.079),  # VLA
    20: (-119.624, 49.321),  # CHIME
    21: (106.857, 25.653),  # FAST
    64: (21.443, -30.713),  # MeerKAT
}
# Gravitational potentials over c²: the Sun's at 1 au, and Earth's at its surface.
SUN_POTENTIAL, EARTH_POTENTIAL = erfa.SRS / 2, 6.96e-10
# TT less UTC. An error of a minute would move a velocity by 0.4 m/s; this is right to 5 s since 1999.
TT_AHEAD_S = 69.184


def site_deg(header: Mapping[str, Any]) -> tuple[float, float] | None:
    """Return where a file was recorded, if that is known and its frequencies are as received there."""
    return None if header.get("barycentric") else SITES_DEG.get(header.get("telescope_id", 0))


def doppler_factors(
    site: tuple[float, float], position_deg: tuple[float, float], mjd: np.ndarray
) -> np.ndarray:
    """Return what multiplies a received frequency to give that at the barycentre, at each time in UTC.

    It is 1 / (1 + z), with z as in astropy's barycentric correction (Wright and Eastman 2014). UTC stands
    in for UT1, which costs 0.03 m/s at most and needs no tables.
    """
    heliocentric, barycentric = erfa.epv00(erfa.DJM0, tt := mjd + TT_AHEAD_S / SECONDS_IN_DAY)
    turning = erfa.pvtob(*np.radians(site), 0, 0, 0, 0, erfa.era00(erfa.DJM0, mjd))["v"]
    beta = barycentric["v"] / erfa.DC + erfa.trxp(erfa.c2i00b(erfa.DJM0, tt), turning) / erfa.CMPS
    potential = SUN_POTENTIAL / np.linalg.norm(heliocentric["p"], axis=-1) + EARTH_POTENTIAL
    approach = 1 + beta @ erfa.s2c(*np.radians(position_deg))
    return np.sqrt(1 - np.sum(beta**2, axis=-1)) * (1 - potential) / approach
