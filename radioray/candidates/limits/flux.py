"""From a tone's strength to its flux and its transmitter's power, by the radiometer equation."""

import math

from radioray.geometry import Geometry

JANSKY_W_M2_HZ = 1e-26
PARSEC_M = 3.0856775814913673e16


def flux_w_m2(strength: float, sefd_jy: float, polarizations: int, geometry: Geometry) -> float:
    """Return the flux that has this S/N in one channel of an observation, if it does not drift."""
    noise_jy_hz = sefd_jy * math.sqrt(abs(geometry.foff_hz) / (polarizations * geometry.duration_s))
    return strength * noise_jy_hz * JANSKY_W_M2_HZ


def eirp_w(flux_w_m2: float, distance_pc: float) -> float:
    """Return the power that gives this flux at a distance, if it is sent evenly in all directions."""
    return 4 * math.pi * (distance_pc * PARSEC_M) ** 2 * flux_w_m2
