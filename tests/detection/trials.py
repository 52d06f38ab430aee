"""Injection trials, shared by the tests (few) and the sensitivity benchmark (many)."""

import dataclasses

import numpy as np

import radioray
from radioray.synthesis.noise import apply_filterbank, degrees_of_freedom, gbt_geometry, gbt_noise, noise_std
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
