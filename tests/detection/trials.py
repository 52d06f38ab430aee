"""Injection trials, shared by the tests (few) and the sensitivity benchmark (many)."""

import dataclasses

import numpy as np

import radioray
from radioray.detection.findings import hit_channels
from radioray.detection.layout import max_fwhm
from radioray.synthesis import artefacts
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.emitters import FAMILIES, plain_tone
from radioray.synthesis.noise import (
    apply_filterbank,
    degrees_of_freedom,
    gbt_geometry,
    gbt_noise,
    noise_std,
    roll_off,
)
from radioray.synthesis.scenes import track_distances
from radioray.synthesis.signals import Tone, add_tone

SPACING = 2048


def frame_of(pixels, geometry):
    return radioray.Spectrogram(pixels, *dataclasses.astuple(geometry)[2:8])


def scene(geometry, rng, tones, **level):
    """Noise and `tones`, through the filterbank if the geometry has one. Levels broadcast over tones."""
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


def estimates(snr, drift_hz_s, width_hz, n_tones, rng, **settings):
    """The medians of measured over true S/N, and width."""
    geometry = gbt_geometry(SPACING * n_tones)
    tones = spaced_tones(geometry, rng, np.full(n_tones, drift_hz_s), width_hz)
    hits = radioray.detect(scene(geometry, rng, tones, snr=snr), **settings)
    hits = hits.filter(matches(hits, tones, geometry).any(0))
    return np.median(hits["snr"]) / snr, np.median(hits["width_hz"]) / (width_hz or np.nan)


def paper_errors(snr_db, n_signals, rng, **settings):
    """Each signal's RMS error in channels, on a setigen frame as in Brzycki et al.; inf if missed."""
    import setigen

    df, dt = 1.3969838619232178, 1.4316557653333333
    frame = setigen.Frame(fchans=1024, tchans=32, df=df, dt=dt, fch1=6e9, seed=int(rng.integers(2**32)))
    frame.add_noise(1e6, noise_type="chi2")
    truths = [rng.integers(0, 1024, 2), np.repeat(rng.integers(0, 1024), 2)][:n_signals]
    for (start, end), level_db in zip(truths, (snr_db, 25), strict=False):
        frame.add_signal(
            setigen.constant_path(frame.get_frequency(start), (end - start) * df / (32 * dt)),
            frame.get_intensity(10 ** (level_db / 10)),
            setigen.gaussian_f_profile(rng.uniform(1, 30)),
        )
    hits = radioray.detect(frame, max_drift=32, **settings).sort_by([("snr", "descending")])[:n_signals]
    starts = (hits["frequency_mhz"].to_numpy() * 1e6 - frame.fs[0]) / df
    found = np.column_stack([starts, starts + hits["drift_hz_s"].to_numpy() * 32 * dt / df])
    return [np.sqrt(np.mean((found - truth) ** 2, 1)).min(initial=np.inf) for truth in truths]


def assert_found_once(hits, tones, geometry):
    assert matches(hits, tones, geometry).sum(1).tolist() == [1] * len(tones)
    assert len(hits) == len(tones)


def recorded(emitters, geometry, rng):
    """Return the geometry's noise with the emitters added."""
    pixels = gbt_noise(geometry, rng)
    for emitter in emitters:
        emitter.trace(geometry.n_channels).scaled(noise_std(degrees_of_freedom(geometry))).add_to(pixels)
    return pixels


def tracks_on(hits, emitters, geometry):
    """Return bool[emitter, hit]: while both are lit, the hit keeps within the emitter's width and wander."""
    channels, samples = hit_channels(hits, geometry), np.arange(geometry.n_samples)
    lit = (samples >= hits["time_start"].to_numpy()[:, None]) & (
        samples < hits["time_stop"].to_numpy()[:, None]
    )
    return np.array([track_distances(each, channels, lit, np.zeros(len(hits))) < 1 for each in emitters])


# Samples, channel width in Hz, sample length in s and steepest drift in Hz/s.
PRODUCTS = {
    "GBT .0000": (16, -2.794, 18.25, 4.0),
    "FAST": (120, 7.45, 10.0, 1.0),
    "CNN paper": (32, 1.397, 1.432, 8.0),
    "unaveraged": (64, 1.0, 1.0, 1.0),
    "GBT .0002": (128, -2861.0, 1.074, 4.0),
}
BACKGROUNDS = ("clean", "carrier", "filterbank", "hot pixels", "8 bits")
BRIGHTENING_SNRS = (12, 25, 60, 300, 1e4, 1e6)


def brightening(family, rng, n_channels=4096):
    """Search for one draw of a family at each of `BRIGHTENING_SNRS`, in a random product and background.

    Return the S/N [level, emitter] at which `dedoppler` and `cascade` find it; 0 where they do not.
    """
    n_samples, foff_hz, tsamp_s, max_drift = PRODUCTS[rng.choice(list(PRODUCTS))]
    geometry = dataclasses.replace(gbt_geometry(n_channels, n_samples), foff_hz=foff_hz, tsamp_s=tsamp_s)
    tone = plain_tone(
        rng, n_channels * rng.uniform(0.55, 0.65), n_samples, 0.5 * max_drift * tsamp_s / abs(foff_hz)
    )
    emitters, background = (
        FAMILIES[family](rng, dataclasses.replace(tone, snr=100, profile="physical")),
        rng.choice(BACKGROUNDS),
    )
    emitters = [each for each in emitters[:5] if each.fwhm < 0.4 * max_fwhm(geometry)] or [tone]
    slope = max(np.abs(np.diff(each.centres)).max() for each in emitters)
    max_drift = max(max_drift, 1.1 * slope * abs(geometry.unit_drift_hz_s))
    sigma, gain = noise_std(degrees_of_freedom(geometry)), np.ones(n_channels, np.float32)
    noise, signal = gbt_noise(geometry, rng), np.zeros((n_samples, n_channels), np.float32)
    if background == "carrier":
        gain = artefacts.carrier_gain(
            n_channels, tone.centres.mean(), log_uniform(rng, 200, 2000), log_uniform(rng, 0.3, 30)
        )
    elif background == "filterbank":
        gain = roll_off(n_channels, 2048)
    elif background == "hot pixels":
        noise[rng.random(noise.shape) < 1e-4] += 100 * sigma
    for each in emitters:
        dataclasses.replace(each, snr=1e4).trace(n_channels).scaled(1e-4 * sigma).add_to(signal)
    found = np.zeros((2, len(BRIGHTENING_SNRS), len(emitters)))
    for level, snr in enumerate(BRIGHTENING_SNRS):
        # Ten times the full scale is the most that 8 bits leave a line at: beyond it, the sidelobes saturate.
        snr = min(snr, max(270 * sigma / signal.max(), 300)) if background == "8 bits" else snr
        pixels = (noise + np.float32(snr) * signal) * gain
        if background == "8 bits":
            pixels = np.rint((pixels - 1) * 8 / sigma + 40).clip(0, 255)
        for i, detector in enumerate(("dedoppler", "cascade")):
            hits = radioray.detect(frame_of(pixels, geometry), detector=detector, max_drift=max_drift)
            found[i, level] = (tracks_on(hits, emitters, geometry) * hits["snr"].to_numpy()).max(1, initial=0)
    return found
