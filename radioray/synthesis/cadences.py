"""Six-scan cadences with known signals: from the sky, and every kind of interference that imitates them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY, Spectrogram
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, gbt_noise, noise_std
from radioray.synthesis.signals import Tone, add_tone

IS_ON = np.array([True, False] * 3)
SLEW_S = (15.0, 60.0)
EARTH_CURVATURE_HZ_S2 = 7e-5
SKY = "sky"
# How many signals of each role a crowded cadence has.
CROWD = {SKY: 3, "persistent": 60, "faint in OFF": 6, "in one OFF": 3, "wandering": 6, "passing": 40}
# Interference gathers in allocations: this share of it lies in a third of the band.
GATHERED_SHARE = 0.85


@dataclass(frozen=True)
class PlantedSignal:
    """`tone` holds in the first scan. `snrs` and `offsets_hz`, from the track, have one value a scan."""

    role: str
    tone: Tone
    snrs: tuple[float, ...]
    offsets_hz: tuple[float, ...] = (0.0,) * len(IS_ON)

    def tone_in(self, scan: int, elapsed_s: float) -> Tone:
        tone = self.tone
        shift_hz = (
            tone.drift_hz_s * elapsed_s + tone.curvature_hz_s2 * elapsed_s**2 / 2 + self.offsets_hz[scan]
        )
        drift_hz_s = tone.drift_hz_s + tone.curvature_hz_s2 * elapsed_s
        return dataclasses.replace(
            tone, frequency_mhz=tone.frequency_mhz + shift_hz / 1e6, drift_hz_s=drift_hz_s
        )


@dataclass(frozen=True, eq=False)
class SyntheticCadence:
    scans: list[Spectrogram]
    signals: list[PlantedSignal]

    def tones_in(self, scan: int) -> list[tuple[PlantedSignal, Tone]]:
        """The signals that are present in a scan, each as it is there."""
        elapsed_s = (self.scans[scan].start_mjd - self.scans[0].start_mjd) * SECONDS_IN_DAY
        return [(signal, signal.tone_in(scan, elapsed_s)) for signal in self.signals if signal.snrs[scan] > 0]


def plant(
    signals: Sequence[PlantedSignal], geometry: Geometry, sources: Sequence[str], rng: np.random.Generator
) -> SyntheticCadence:
    """Scans of `sources` in turn, from the geometry's start on, with a slew between each and the next."""
    slews_s = np.cumsum([0, *rng.uniform(*SLEW_S, len(sources) - 1)])
    starts_mjd = (
        geometry.start_mjd + (np.arange(len(sources)) * geometry.duration_s + slews_s) / SECONDS_IN_DAY
    )
    axes = geometry.fch1_mhz, geometry.foff_hz, geometry.tsamp_s
    scans = [
        Spectrogram(gbt_noise(geometry, rng), *axes, float(start_mjd), source)
        for start_mjd, source in zip(starts_mjd, sources, strict=True)
    ]
    cadence = SyntheticCadence(scans, list(signals))
    for index, scan in enumerate(scans):
        for signal, tone in cadence.tones_in(index):
            add_tone(
                scan.data, geometry, tone, noise_std(degrees_of_freedom(geometry)), snr=signal.snrs[index]
            )
    return cadence


def demo_cadence(seed: int = 0) -> SyntheticCadence:
    """One signal from the star among four from the ground, of which two would pass a comparison of hits."""
    geometry = gbt_geometry(16384)

    def signal(role: str, channel: int, drift_hz_s: float, on: float, off: float) -> PlantedSignal:
        tone = Tone(geometry.frequency_mhz(channel), drift_hz_s, curvature_hz_s2=-4e-5 if role == SKY else 0)
        return PlantedSignal(role, tone, tuple(np.where(IS_ON, on, off).tolist()))

    signals = [
        signal(SKY, 6000, -0.38, 25, 0),
        signal("persistent", 2500, 0, 300, 300),
        signal("persistent", 13000, 1.7, 60, 60),
        signal("faint in OFF", 9000, 0.12, 30, 4.5),
        dataclasses.replace(signal("passing", 14500, -0.9, 0, 0), snrs=(40, 0, 0, 0, 0, 0)),
    ]
    sources = ["Demo star", "Neighbour B", "Demo star", "Neighbour C", "Demo star", "Neighbour D"]
    return plant(signals, geometry, sources, np.random.default_rng(seed))


def crowded_cadence(seed: int, n_channels: int = 32768, crowd: Mapping[str, int] = CROWD) -> SyntheticCadence:
    """Each seed is another star, on another day."""
    rng = np.random.default_rng(seed)
    geometry = dataclasses.replace(gbt_geometry(n_channels), start_mjd=50000.0 + seed)
    signals = [_random_signal(role, geometry, rng) for role, count in crowd.items() for _ in range(count)]
    offs = "BCD" if seed % 2 else "BBB"
    return plant(signals, geometry, [name for off in offs for name in (f"STAR{seed}", f"{off}{seed}")], rng)


def _random_signal(role: str, geometry: Geometry, rng: np.random.Generator) -> PlantedSignal:
    """Signals that imitate the sky's have its drifts, and like it lie anywhere in the band."""
    imitates = role in (SKY, "faint in OFF", "in one OFF")
    drift_hz_s = rng.choice([-1, 1]) * log_uniform(rng, 0.03, 2.0) * (imitates or rng.random() < 0.4)
    curvature = rng.uniform(-1, 1) * EARTH_CURVATURE_HZ_S2 * (drift_hz_s != 0)
    gathered = not imitates and rng.random() < GATHERED_SHARE + 0.1 * (role == "persistent")
    channel = geometry.n_channels * (rng.uniform(0.06, 0.39) if gathered else rng.uniform(0.06, 0.94))
    width_hz = log_uniform(rng, 2, 20) * (rng.random() < 0.25)
    tone = Tone(geometry.frequency_mhz(channel), float(drift_hz_s), width_hz, float(curvature))
    offsets_hz = rng.normal(0, 3 * abs(geometry.foff_hz), len(IS_ON)) * (role == "wandering")
    return PlantedSignal(role, tone, tuple(_random_snrs(role, rng).tolist()), tuple(offsets_hz.tolist()))


def _random_snrs(role: str, rng: np.random.Generator) -> np.ndarray:
    flicker = rng.uniform(0.75, 1.33, len(IS_ON))
    clear = log_uniform(rng, 16, 100) * flicker
    match role:
        case "persistent" | "wandering":
            return log_uniform(rng, 6, 1000) * flicker
        case "faint in OFF":
            return np.where(IS_ON, clear, rng.uniform(4, 6.5, len(IS_ON)))
        case "in one OFF":
            return clear * (IS_ON | (np.arange(len(IS_ON)) == rng.choice(np.flatnonzero(~IS_ON))))
        case "passing":
            return clear * (rng.permutation(len(IS_ON)) < rng.integers(1, 3))
    return clear * IS_ON
