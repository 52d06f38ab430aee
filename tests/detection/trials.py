"""Injection trials, shared by the tests (few) and the sensitivity benchmark (many)."""

import dataclasses

import numpy as np

import radioray
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, gbt_noise, noise_std, apply_filterbank
from radioray.synthesis.signals import Tone, add_tone

SPACING = 2048


def frame_of(pixels, geometry):
    return radioray.Spectrogram(pixels, *dataclasses.astuple(geometry)[2:])


def scene(geometry, rng, tones, **level):
    """Noise and `tones`, through the filterbank if the geometry has one. Levels are one number or one a tone."""
    pixels = gbt_noise(dataclasses.replace(geometry, nfpc=None), rng)
    ((name, levels),) = level.items()
    sigma = noise_std(degrees_of_freedom(geometry))
    for tone, value in zip(tones, np.broadcast_to(levels, len(tones)), strict=True):
        add_tone(pixels, geometry, tone, sigma, **{name: float(value)})
    if geometry.nfpc:
        apply_filterbank(pixels, geometry.nfpc)
    return frame_of(pixels, geometry)


def spaced_tones(geometry, rng, drifts, width_hz=0.0, spacing=SPACING):
    channels = spacing * (np.arange(len(drifts)) + 0.5 + rng.uniform(-0.1, 0.1, len(drifts)))
    return [Tone(geometry.frequency_mhz(c), d, width_hz) for c, d in zip(channels, drifts, strict=True)]


def matches(hits, tones, geometry, channels=2.0):
    """bool[tone, hit]: both ends of the hit's track lie within `channels` and one smear of the tone's."""
    span_s = (geometry.n_samples - 1) * geometry.tsamp_s
    frequency, drift, width = np.array([(t.frequency_mhz, t.drift_hz_s, t.width_hz) for t in tones]).T[
        ..., None
    ]
    start_hz = (hits["frequency_mhz"].to_numpy() - frequency) * 1e6
    end_hz = start_hz + (hits["drift_hz_s"].to_numpy() - drift) * span_s
    tolerance_hz = channels * abs(geometry.foff_hz) + np.abs(drift) * geometry.tsamp_s + width
    return np.maximum(np.abs(start_hz), np.abs(end_hz)) < tolerance_hz


def ladder(strength, n_tones, rng, **settings):
    """The share of isolated tones found, and the number of other hits."""
    geometry = gbt_geometry(SPACING * n_tones)
    tones = spaced_tones(geometry, rng, rng.uniform(-4, 4, n_tones))
    found = matches(
        radioray.detect(scene(geometry, rng, tones, strength=strength), **settings), tones, geometry
    )
    return found.any(1).mean(), found.shape[1] - found.any(1).sum()


def crowd(n_pairs, rng, **settings):
    """The shares of faint drifters, and of the bright steady tones that they cross, found; and other hits."""
    geometry = gbt_geometry(SPACING * n_pairs)
    steady = spaced_tones(geometry, rng, np.zeros(n_pairs))
    drifts = rng.uniform(0.1, 1, n_pairs) * rng.choice([-1, 1], n_pairs)
    crossing_s = rng.uniform(0.1, 0.9, n_pairs) * geometry.duration_s
    drifters = [
        Tone(s.frequency_mhz - d * t / 1e6, d) for s, d, t in zip(steady, drifts, crossing_s, strict=True)
    ]
    frame = scene(geometry, rng, drifters + steady, strength=np.repeat([80, 3000], n_pairs))
    found = matches(radioray.detect(frame, **settings), drifters + steady, geometry)
    return found[:n_pairs].any(1).mean(), found[n_pairs:].any(1).mean(), found.shape[1] - found.any(1).sum()
