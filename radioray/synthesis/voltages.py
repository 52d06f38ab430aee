"""Record signals as a spectrometer does: complex noise and a modulated carrier, then an FFT.

A signal then beats with the noise, and a modulated one flickers, which adding powers leaves out.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft

from radioray.synthesis.emitters import Emitter, Rng
from radioray.synthesis.signals import FWHM_PER_SIGMA, trace_path

# A carrier is made in a sub-band of at least this many channels around it, which holds its sidelobes.
LEAST_BAND = 512


def record_voltages(
    emitters: Sequence[Emitter], shape: tuple[int, int], n_spectra: int, rng: Rng
) -> np.ndarray:
    """Return float32 powers [sample, channel] of noise of mean 1, each the mean of `n_spectra` spectra.

    Each emitter has its `snr` on average. Its `profile` is ignored: one with an `fwhm` is noise that wide.
    """
    n_samples, n_channels = shape
    # The FFT of white noise is white noise, so only the carriers need one.
    noise = rng.standard_normal((n_samples * n_spectra, n_channels, 2), np.float32) * np.float32(
        math.sqrt(0.5)
    )
    spectra = noise.view(np.complex64)[..., 0]
    for emitter in emitters:
        channels, amplitudes = _spectra_of(emitter, n_spectra, rng)
        trace = trace_path(emitter.edges, emitter.fwhm, n_channels).scaled(emitter.envelope[:, None])
        power = emitter.snr / (trace.snr or 1) / math.sqrt(n_spectra) * np.repeat(emitter.envelope, n_spectra)
        inside = (channels >= 0) & (channels < n_channels)
        spectra[np.nonzero(inside)[0], channels[inside]] += (np.sqrt(power)[:, None] * amplitudes)[inside]
    return (np.abs(spectra) ** 2).reshape(n_samples, n_spectra, n_channels).mean(1)


def _spectra_of(emitter: Emitter, n_spectra: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return the channels and complex amplitudes, [spectrum, place], of a carrier of unit power."""
    edges = np.interp(
        np.arange(len(emitter.envelope) * n_spectra + 1) / n_spectra,
        np.arange(len(emitter.edges)),
        emitter.edges,
    )
    band = fft.next_fast_len(max(LEAST_BAND, int(8 * emitter.fwhm + 4 * np.abs(np.diff(edges)).max())))
    middles, time, offsets = np.rint(edges[:-1, None]), np.arange(band) / band, fft.fftfreq(band, 1 / band)
    turns = (edges[:-1, None] - middles) * time + np.diff(edges)[:, None] * time**2 / 2
    carrier = np.exp(2j * np.pi * (turns + rng.random(middles.shape)))
    if emitter.fwhm:
        line = np.exp(-((offsets * FWHM_PER_SIGMA / emitter.fwhm) ** 2) / 4)
        noise = rng.normal(size=carrier.shape) + 1j * rng.normal(size=carrier.shape)
        carrier *= fft.ifft(noise * line, norm="forward") / math.sqrt(2 * np.sum(line**2))
    return np.rint(middles + offsets).astype(np.int64), fft.fft(carrier, norm="forward")
