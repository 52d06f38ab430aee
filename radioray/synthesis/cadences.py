"""Six-scan cadences with known signals: from the sky, and every kind of interference that imitates them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY, Spectrogram
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, gbt_noise, noise_std
from radioray.synthesis.signals import Tone, add_tone, trace_path

IS_ON = np.array([True, False] * 3)
SLEW_S = (15.0, 60.0)
EARTH_CURVATURE_HZ_S2 = 7e-5
SKY = "sky"
# How many signals of each role a crowded cadence has.
CROWD = {SKY: 3, "persistent": 60, "faint in OFF": 6, "in one OFF": 3, "wandering": 6, "passing": 40}
# Interference gathers in allocations: this share of it lies in a third of the band.
GATHERED_SHARE = 0.85
# A wandering path is drawn as this many straight pieces a sample.
PIECES = 4
# A sum of this many sinusoids passes for a Gaussian process.
WANDER_WAVES = 32

# A function of the seconds since the middle of the cadence's first sample.
OfTime = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class PlantedSignal:
    """A signal through a cadence.

    `tone` holds in the first scan. `snrs` and `offsets_hz`, from the track, have one value a scan.
    `wander_hz` is added to its frequency, and `gain` multiplies its power.
    """

    role: str
    tone: Tone
    snrs: tuple[float, ...]
    offsets_hz: tuple[float, ...] = (0.0,) * len(IS_ON)
    wander_hz: OfTime | None = None
    gain: OfTime | None = None

    def tone_in(self, scan: int, elapsed_s: float) -> Tone:
        """Return the tone as it is in a scan that starts `elapsed_s` after the first, without its wander."""
        tone = self.tone
        shift_hz = (tone.drift_hz_s * elapsed_s + tone.curvature_hz_s2 * elapsed_s**2 / 2) + self.offsets_hz[
            scan % len(self.offsets_hz)
        ]
        drift_hz_s = tone.drift_hz_s + tone.curvature_hz_s2 * elapsed_s
        return dataclasses.replace(
            tone, frequency_mhz=tone.frequency_mhz + shift_hz / 1e6, drift_hz_s=drift_hz_s
        )


@dataclass(frozen=True, eq=False)
class SyntheticCadence:
    """Scans, and the signals that were planted in them."""

    scans: list[Spectrogram]
    signals: list[PlantedSignal]


def plant(
    signals: Sequence[PlantedSignal],
    geometry: Geometry,
    sources: Sequence[str],
    rng: np.random.Generator,
    n_samples: Sequence[int] | None = None,
    background: Callable[[int, np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> SyntheticCadence:
    """Make scans of `sources` in turn, from the geometry's start on, with a slew between each and the next.

    `n_samples` gives each scan a length of its own. `background(scan, seconds, hz)` multiplies the noise,
    and leaves the signals their power: `snrs` hold where it is 1.
    """
    lengths = n_samples or [geometry.n_samples] * len(sources)
    slews_s = np.cumsum([0, *rng.uniform(*SLEW_S, len(sources) - 1)])
    starts_s = np.cumsum([0, *lengths[:-1]]) * geometry.tsamp_s + slews_s
    hz, scans = geometry.frequency_mhz(np.arange(geometry.n_channels)) * 1e6, []
    for index, (source, length, start_s) in enumerate(zip(sources, lengths, starts_s, strict=True)):
        shape = dataclasses.replace(geometry, n_samples=length)
        pixels = gbt_noise(shape, rng)
        if background:
            pixels *= background(index, start_s + np.arange(length)[:, None] * geometry.tsamp_s, hz)
        for signal in signals:
            if signal.snrs[index] > 0:
                _add_signal(pixels, shape, signal, index, start_s)
        start_mjd = float(geometry.start_mjd + start_s / SECONDS_IN_DAY)
        scans.append(Spectrogram(pixels, shape.fch1_mhz, shape.foff_hz, shape.tsamp_s, start_mjd, source))
    return SyntheticCadence(scans, list(signals))


def _add_signal(
    pixels: np.ndarray, geometry: Geometry, signal: PlantedSignal, scan: int, start_s: float
) -> None:
    """Add a signal to a scan in place, at the S/N that a filter matched to its whole path would give."""
    tone, sigma = signal.tone_in(scan, start_s), noise_std(degrees_of_freedom(geometry))
    if not (signal.wander_hz or signal.gain):
        add_tone(pixels, geometry, tone, sigma, snr=signal.snrs[scan])
        return
    samples = np.arange(PIECES * geometry.n_samples + 1) / PIECES - 0.5
    times_s = start_s + samples * geometry.tsamp_s
    wander = signal.wander_hz(times_s) / geometry.foff_hz if signal.wander_hz else 0
    fwhm = tone.width_hz / abs(geometry.foff_hz)
    trace = trace_path(tone.channels(geometry, samples) + wander, fwhm, geometry.n_channels)
    power = trace.power * (signal.gain(times_s[1:, None]) if signal.gain else 1)
    added = np.zeros(pixels.shape)
    np.add.at(added, (np.arange(len(power))[:, None] // PIECES, trace.channels), power)
    pixels += added * (signal.snrs[scan] * sigma / (np.linalg.norm(added) or 1))


def random_wander(rms: float, seconds: float, rng: np.random.Generator) -> OfTime:
    """Draw a smooth random function of time, whose correlation at a lag t is exp(-t² / 2 `seconds`²)."""
    rates, phases = rng.normal(0, 1 / seconds, WANDER_WAVES), rng.uniform(0, 2 * np.pi, WANDER_WAVES)
    return lambda t: rms * np.sqrt(2 / WANDER_WAVES) * np.cos(t[..., None] * rates + phases).sum(axis=-1)


def orbit(amplitude_hz: float, period_s: float, phase: float) -> OfTime:
    """Return the Doppler shift of a circular orbit."""
    return lambda t: amplitude_hz * np.sin(2 * np.pi * t / period_s + phase)


def demo_cadence(seed: int = 0) -> SyntheticCadence:
    """Plant one signal from a star among four from the ground, of which two pass a comparison of hits."""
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


def crowded_cadence(
    seed: int, n_channels: int = 32768, crowd: Mapping[str, int] = CROWD, wander_hz: float = 0.0
) -> SyntheticCadence:
    """Plant a crowd of random signals. Each seed is another star, on another day.

    Every signal that drifts also wanders by `wander_hz`, r.m.s., turning in about a scan.
    """
    rng = np.random.default_rng(seed)
    geometry = dataclasses.replace(gbt_geometry(n_channels), start_mjd=50000.0 + seed)
    signals = [_random_signal(role, geometry, rng) for role, count in crowd.items() for _ in range(count)]
    for index, signal in enumerate(signals):
        if wander_hz and signal.tone.drift_hz_s:
            signals[index] = dataclasses.replace(
                signal, wander_hz=random_wander(wander_hz, geometry.duration_s, rng)
            )
    offs = "BCD" if seed % 2 else "BBB"
    return plant(signals, geometry, [name for off in offs for name in (f"STAR{seed}", f"{off}{seed}")], rng)


def _random_signal(role: str, geometry: Geometry, rng: np.random.Generator) -> PlantedSignal:
    """Draw a signal. Those that imitate the sky's have its drifts, and like it lie anywhere in the band."""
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
