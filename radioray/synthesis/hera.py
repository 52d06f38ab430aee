"""The HERA benchmark of Pritchard et al., regenerated with hera_sim, and its faint tier."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from radioray.errors import UsageError

Tier = Literal["benchmark", "faint"]

# Bit k of a pixel's `kinds` is set where interference of KINDS[k] was added.
KINDS = ("station", "dtv", "impulse", "scatter")

START_JD = 2457458.1738949567
START_MHZ = 107.0
BANDWIDTH_MHZ = 88.0
TSAMP_S = 3.512
N_ANTENNAS = 7
FAINT_LEVELS = (3.0, 30.0)  # in units of the thermal noise

_FULL_CHANNELS = 512
_START_LST = 1.27050732  # radians, at HERA at START_JD
_SIDEREAL_DAY_S = 86164.0905
_SPACING_NS = 14.6 / 0.299792458
_H2C_EVERY = 7  # one simulation in seven has the longer list of stations
_STRENGTH, _DEVIATION = 20_000.0, 200.0


@dataclass(frozen=True, eq=False)
class Baseline:
    """The parts of one baseline's [time, channel] visibilities, before the bandpass `gain[channel]`."""

    antennas: tuple[int, int]
    quiet: np.ndarray  # sky, thermal noise and cross-talk
    noise_jy: np.ndarray  # the thermal noise's root mean square in each channel
    interference: np.ndarray  # [kind, time, channel], at the benchmark's strength
    faint_levels: np.ndarray  # [kind]
    gain: np.ndarray

    @property
    def kinds(self) -> np.ndarray:
        """Return uint8[time, channel], with one bit for each of `KINDS`; the same in both tiers."""
        return np.packbits(self.interference != 0, axis=0, bitorder="little")[0]

    @property
    def mask(self) -> np.ndarray:
        return self.kinds != 0

    def visibilities(self, tier: Tier = "benchmark") -> np.ndarray:
        """Return complex64[time, channel]. In the faint tier a kind's median is at its `faint_levels`."""
        scales = self.faint_levels / self._median_levels() if tier == "faint" else np.ones(len(KINDS))
        added = np.tensordot(scales.astype(np.float32), self.interference, axes=1)
        return ((self.quiet + added) * self.gain).astype(np.complex64)

    def _median_levels(self) -> np.ndarray:
        levels = np.abs(self.interference) / self.noise_jy
        return np.array([np.median(kind[kind > 0]) if kind.any() else 1.0 for kind in levels])


def channel_width_hz(n_channels: int = _FULL_CHANNELS) -> float:
    return BANDWIDTH_MHZ * 1e6 / n_channels


def simulate(
    seed: int, index: int, n_samples: int = 512, n_channels: int = _FULL_CHANNELS, n_baselines: int = 14
) -> Iterator[Baseline]:
    """Run simulation `index` of the set that `seed` fixes: autos and random cross baselines in turn."""
    hera_sim = _import_hera_sim()
    rng = np.random.default_rng([seed, index])
    lsts = _START_LST + np.arange(n_samples) * (2 * np.pi * TSAMP_S / _SIDEREAL_DAY_S)
    freqs_ghz = (START_MHZ * 1e6 + np.arange(n_channels) * channel_width_hz(n_channels)) * 1e-9
    season = "H2C" if index % _H2C_EVERY == _H2C_EVERY // 2 else "H1C"
    stations = np.load(hera_sim.DATA_PATH / f"HERA_{season}_RFI_STATIONS.npy")
    gains = hera_sim.sigchain.Bandpass(gain_spread=0.1, dly_rng=(-20, 20), rng=rng)(
        freqs_ghz, range(N_ANTENNAS)
    )
    log_levels = math.log(FAINT_LEVELS[0]), math.log(FAINT_LEVELS[1])
    for first, second in _antenna_pairs(rng)[:n_baselines]:
        quiet, noise_jy = _quiet_sky(lsts, freqs_ghz, _position_ns(second) - _position_ns(first), rng)
        yield Baseline(
            antennas=(first, second),
            quiet=quiet,
            noise_jy=noise_jy,
            interference=_interference(lsts, freqs_ghz, stations, rng),
            faint_levels=np.exp(rng.uniform(*log_levels, len(KINDS))),
            gain=gains[first] * gains[second].conj(),
        )


def _import_hera_sim() -> Any:
    try:
        from astropy.utils import iers

        iers.conf.auto_download = False
        import hera_sim
    except ImportError as error:
        raise UsageError("HERA simulations need the hera extra: pip install 'radioray[hera]'") from error
    return hera_sim


def _antenna_pairs(rng: np.random.Generator) -> list[tuple[int, int]]:
    crosses = list(itertools.combinations(range(N_ANTENNAS), 2))
    chosen = rng.choice(len(crosses), N_ANTENNAS, replace=False)
    return [pair for antenna, cross in enumerate(chosen) for pair in ((antenna, antenna), crosses[cross])]


def _position_ns(antenna: int) -> np.ndarray:
    """Return east, north and up in a hexagon with antenna 0 at its centre."""
    angle = antenna * np.pi / 3
    return _SPACING_NS * (antenna > 0) * np.array([np.cos(angle), np.sin(angle), 0.0])


def _quiet_sky(
    lsts: np.ndarray, freqs_ghz: np.ndarray, baseline_ns: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    hera_sim = _import_hera_sim()
    beam = np.polyval(np.load(hera_sim.DATA_PATH / "HERA_H1C_BEAM_POLY.npy"), freqs_ghz)
    shared = {"Tsky_mdl": hera_sim.noise.HERA_Tsky_mdl["xx"], "omega_p": beam, "rng": rng}
    diffuse = hera_sim.foregrounds.DiffuseForeground(**shared)
    sources = hera_sim.foregrounds.PointSourceForeground(nsrcs=10, Smin=0.01, Smax=5, rng=rng)
    # Given no antenna pair, ThermalNoise treats autos like any baseline.
    noise = hera_sim.noise.ThermalNoise(Trx=0, **shared)(lsts, freqs_ghz)
    crosstalk = hera_sim.sigchain.WhiteNoiseCrosstalk(amplitude=1.0, rng=rng)(freqs_ghz)
    sky = diffuse(lsts, freqs_ghz, baseline_ns) + sources(lsts, freqs_ghz, baseline_ns)
    return sky + noise + crosstalk, np.sqrt(np.mean(np.abs(noise) ** 2, axis=0))


def _interference(
    lsts: np.ndarray, freqs_ghz: np.ndarray, stations: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    rfi = _import_hera_sim().rfi
    # A station spills into the next channel up, so hera_sim can't place one above the last.
    seeded = [rfi.RfiStation(*station, rng=rng) for station in stations if station[0] <= freqs_ghz[-1]]
    sources = (
        rfi.Stations(seeded),
        rfi.DTV((0.174, 0.214), 0.08, 0.025, _STRENGTH, _DEVIATION, rng),
        rfi.Impulse(0.005, _STRENGTH, rng),
        rfi.Scatter(0.0008, _STRENGTH, _DEVIATION, rng),
    )
    return np.array([source(lsts, freqs_ghz) for source in sources], np.complex64)
