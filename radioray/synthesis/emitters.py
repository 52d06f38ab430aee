"""Draw the signals that real bands hold, by family. Everything here is in channels and samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import setigen

from radioray.synthesis.draws import log_uniform
from radioray.synthesis.signals import SIDELOBE_CHANNELS, Trace, trace_path

Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class Emitter:
    """One signal, which moves from channel `edges[t]` to `edges[t + 1]` during sample t.

    `profile` is `physical` for a line as a spectrometer records it, or else one of setigen's line shapes,
    which are not smeared. `envelope` is its relative power in each sample.
    """

    edges: np.ndarray
    fwhm: float
    snr: float
    envelope: np.ndarray
    profile: str = "physical"

    @property
    def centres(self) -> np.ndarray:
        """Return the signal's channel in the middle of each sample."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def lit(self) -> np.ndarray:
        """Mark the samples in which the signal is on."""
        return self.envelope > 0.1 * self.envelope.max()

    @property
    def shape(self) -> str:
        """Say whether the signal is `continuous` or `intermittent`; `either` where one could argue.

        Only the time from its first light to its last counts, which is what the CNN sees.
        """
        first, last = np.flatnonzero(self.lit)[[0, -1]]
        dark = 1 - self.lit[first : last + 1].mean()
        pulsed = np.isin(self.envelope, (0, 1)).all()
        return "intermittent" if dark >= 0.25 and pulsed else "continuous" if dark < 0.05 else "either"

    def trace(self, n_channels: int) -> Trace:
        """Return the signal's pixels, in units of the noise."""
        if self.profile == "physical":
            sidelobes = min(8 + int(4 * self.snr**0.5), SIDELOBE_CHANNELS)
            trace = trace_path(self.edges, self.fwhm, n_channels, sidelobes)
        else:
            trace = self._setigen_trace(n_channels)
        trace = trace.scaled(self.envelope[:, None])
        return trace.scaled(self.snr / (trace.snr or 1))

    def _setigen_trace(self, n_channels: int) -> Trace:
        width = max(self.fwhm, 1.0)
        line = {
            "gaussian": setigen.gaussian_f_profile(width),
            "lorentzian": setigen.lorentzian_f_profile(width),
            "box": setigen.box_f_profile(width),
            "sinc2": setigen.sinc2_f_profile(width, width_mode="fwhm", trunc=False),
        }[self.profile]
        reach = int(width * min(4 + self.snr**0.5, 100))
        channels = np.rint(self.centres).astype(np.int64)[:, None] + np.arange(-reach, reach + 1)
        power = line(channels, self.centres[:, None]) * ((channels >= 0) & (channels < n_channels))
        return Trace(np.clip(channels, 0, n_channels - 1), power)


def plain_tone(rng: Rng, channel: float, n_samples: int, max_slope: float) -> Emitter:
    """Draw a straight, constant tone that passes `channel` at mid-time, from the threshold to S/N 10⁶."""
    slope = rng.choice(
        [0, rng.uniform(-1, 1), rng.choice([-1, 1]) * log_uniform(rng, 0.003, 1)], p=[0.25, 0.45, 0.3]
    )
    snr = log_uniform(rng, *[(6, 12), (12, 300), (300, 1e6)][rng.choice(3, p=[0.3, 0.55, 0.15])])
    edges = channel + slope * max_slope * (np.arange(n_samples + 1) - n_samples / 2)
    fwhm = 0.0 if rng.random() < 0.6 else log_uniform(rng, 0.5, 5)
    profile = rng.choice(
        ["physical", "gaussian", "lorentzian", "box", "sinc2"], p=[0.7, 0.18, 0.04, 0.04, 0.04]
    )
    return Emitter(edges, fwhm, snr, np.ones(n_samples), str(profile))


def _wide(rng: Rng, tone: Emitter) -> list[Emitter]:
    return [replace(tone, fwhm=log_uniform(rng, 4, 130), snr=min(tone.snr, 1e4))]


def _bent(tone: Emitter, offsets: np.ndarray) -> list[Emitter]:
    return [replace(tone, edges=tone.edges + offsets - offsets.mean(), snr=max(tone.snr, 15))]


def _wandering(rng: Rng, tone: Emitter) -> list[Emitter]:
    n = len(tone.edges)
    if rng.random() < 0.5:
        return _bent(tone, np.cumsum(rng.normal(0, log_uniform(rng, 1, 10) / n**0.5, n)))
    wave = setigen.sine_path(0, 0, n * log_uniform(rng, 0.25, 1.5), log_uniform(rng, 0.7, 10))
    return _bent(tone, wave(np.arange(n) + rng.uniform(0, 2 * n)))


def _curved(rng: Rng, tone: Emitter) -> list[Emitter]:
    sag = rng.choice([-1, 1]) * log_uniform(rng, 1, 40)
    return _bent(tone, sag * np.linspace(-1, 1, len(tone.edges)) ** 2)


def _scintillating(rng: Rng, tone: Emitter) -> list[Emitter]:
    n = len(tone.envelope)
    kernel = np.exp(-(np.arange(-n, n + 1) ** 2) / (n * log_uniform(rng, 0.02, 0.2)) ** 2)
    field = np.convolve(rng.normal(size=3 * n) + 1j * rng.normal(size=3 * n), kernel, "valid")
    power = np.abs(field) ** 2
    return [replace(tone, envelope=power / power.mean() + log_uniform(rng, 0.05, 2), snr=max(tone.snr, 10))]


def _pulsed(rng: Rng, tone: Emitter) -> list[Emitter]:
    n = len(tone.envelope)
    period, duty = log_uniform(rng, 2, max(1.5 * n, 3)), rng.uniform(0.25, 0.7)
    lit = (np.arange(n) / period + rng.random()) % 1 < duty if rng.random() < 0.8 else rng.random(n) < duty
    if lit.sum() < min(4, n):
        lit[:4] = True
    return [replace(tone, envelope=lit.astype(float), snr=max(tone.snr, 14))]


def _flash(rng: Rng, tone: Emitter) -> list[Emitter]:
    """Light the tone once, for 2 samples up to half of the time."""
    n = len(tone.envelope)
    length = int(log_uniform(rng, 2, max(n / 2, 2.5) + 1))
    since = np.arange(n) - rng.integers(max(n - length + 1, 1))
    return [replace(tone, envelope=((since >= 0) & (since < length)).astype(float), snr=max(tone.snr, 14))]


def _transit(rng: Rng, tone: Emitter) -> list[Emitter]:
    """Take the tone through a Gaussian beam."""
    n = len(tone.envelope)
    across = (np.arange(n) - rng.uniform(0, n - 1)) / log_uniform(rng, 2.5, max(n / 2, 3))
    return [replace(tone, envelope=0.5 ** (4 * across**2), snr=max(tone.snr, 14))]


def _swinging(rng: Rng, tone: Emitter) -> list[Emitter]:
    """Swing the tone to and fro by up to 40 channels, as a spinning or orbiting transmitter does."""
    n = len(tone.edges)
    period = max(n * log_uniform(rng, 0.2, 2), 8)
    swing = min(log_uniform(rng, 5, 40), period)
    (swung,) = _bent(tone, swing * np.sin(2 * np.pi * (np.arange(n) / period + rng.random())))
    return [replace(swung, profile="physical")]


def _copies(tone: Emitter, offsets: np.ndarray, snrs: np.ndarray) -> list[Emitter]:
    """Return lines in step with the tone, `offsets` times its recorded width away."""
    width = 1.5 + 1.5 * tone.fwhm + np.abs(np.diff(tone.edges)).max()
    return [
        replace(tone, edges=tone.edges + o * width, snr=float(s)) for o, s in zip(offsets, snrs, strict=True)
    ]


def _comb(rng: Rng, tone: Emitter) -> list[Emitter]:
    n, widths_apart = (
        (rng.integers(3, 10), log_uniform(rng, 2.5, 12)) if rng.random() < 0.85 else (40, rng.uniform(1.9, 4))
    )
    snrs = min(max(tone.snr, 12), 1e4) * np.exp(rng.normal(0, 0.3, n))
    return _copies(tone, (np.arange(n) - n // 2) * widths_apart, snrs)


def _sidebands(rng: Rng, tone: Emitter) -> list[Emitter]:
    snr = min(max(tone.snr, 40), 1e4)
    side = max(snr * log_uniform(rng, 0.03, 0.7), 12)
    return _copies(tone, np.array([-1, 0, 1]) * log_uniform(rng, 3, 20), np.array([side, snr, side]))


def _crossing(rng: Rng, tone: Emitter) -> list[Emitter]:
    n = len(tone.edges)
    apart = (
        rng.choice([-1, 1])
        * log_uniform(rng, 9, 150)
        * (1 + tone.fwhm)
        * (np.linspace(0, 1, n) - rng.random())
    )
    return [
        replace(tone, snr=log_uniform(rng, 100, 1e4)),
        replace(tone, edges=tone.edges + apart, snr=log_uniform(rng, 20, 150)),
    ]


def _keyed(rng: Rng, tone: Emitter) -> list[Emitter]:
    """Key the tone between two frequencies, or sweep it in a sawtooth."""
    n = len(tone.edges)
    phase = (np.arange(n) / (n * rng.uniform(0.2, 0.6)) + rng.random()) % 1
    (keyed,) = _bent(tone, log_uniform(rng, 3, 30) * (phase if rng.random() < 0.5 else phase < 0.5))
    return [replace(keyed, profile="gaussian", snr=max(tone.snr, 50))]


FAMILIES: dict[str, Callable[[Rng, Emitter], list[Emitter]]] = {
    "plain": lambda _, tone: [tone],
    "wide": _wide,
    "wandering": _wandering,
    "curved": _curved,
    "scintillating": _scintillating,
    "pulsed": _pulsed,
    "flash": _flash,
    "transit": _transit,
    "swinging": _swinging,
    "comb": _comb,
    "sidebands": _sidebands,
    "crossing": _crossing,
    "keyed": _keyed,
}
