"""An observation that is searched in several tiles in time is as sensitive as its whole length."""

from dataclasses import replace

import numpy as np
import pytest

import radioray
from radioray.detection.findings import hit_channels
from radioray.detection.noise.normalize import normalize
from radioray.synthesis.emitters import Emitter
from radioray.synthesis.noise import gbt_geometry, radiometer_noise
from tests.detection.trials import frame_of, recorded, tracks_on

N_SAMPLES, N_TONES, SPACING = 4096, 10, 200
GEOMETRY = replace(gbt_geometry(N_TONES * SPACING, N_SAMPLES), foff_hz=3.0, tsamp_s=0.67)
X = np.linspace(-1, 1, N_SAMPLES + 1)
ALWAYS = np.ones(N_SAMPLES)


def search(snr, offsets, envelope=ALWAYS, seed=0, **settings):
    """Return the hits on tones that move by `offsets(index)` channels, one for each tone."""
    rng = np.random.default_rng(seed)
    emitters = [
        Emitter(SPACING * (i + 0.5) + rng.random() + offsets(i), 0.0, snr, envelope) for i in range(N_TONES)
    ]
    hits = radioray.detect(frame_of(recorded(emitters, GEOMETRY, rng), GEOMETRY), **settings)
    assert tracks_on(hits, emitters, GEOMETRY).tolist() == np.eye(N_TONES, dtype=bool).tolist()
    return hits, np.array([emitter.centres for emitter in emitters])


@pytest.mark.parametrize("seed", [0, 1])
def test_tones_too_faint_for_any_tile_are_found_once_whether_straight_or_curved(seed):
    hits, truth = search(12, lambda i: 9 * (i - 4) * X + 8 * (i % 2) * X**2, seed=seed)
    assert np.abs(hit_channels(hits, GEOMETRY) - truth).mean(1).max() < 1
    assert (np.array(hits["curvature_hz_s2"]) > 0).tolist() == [False, True] * 5
    assert np.median(hits["snr"]) == pytest.approx(12, rel=0.1)
    assert (set(hits["time_start"].to_pylist()), set(hits["time_stop"].to_pylist())) == ({0}, {N_SAMPLES})


def test_min_snr_applies_to_the_whole_observation():
    hits, _ = search(25, lambda i: 9 * (i - 4) * X, min_snr=20)
    np.testing.assert_allclose(hits["snr"], 25, rtol=0.15)
    assert hits["kind"].to_pylist() == ["drifting"] * 4 + ["steady"] + ["drifting"] * 5


@pytest.mark.parametrize("snr", [150, 3000])
def test_a_bright_tone_that_swings_through_every_tile_is_one_hit(snr):
    hits, _ = search(snr, lambda i: 15 * np.sin((2 + i) * X + i))
    assert np.median(hits["snr"]) == pytest.approx(snr, rel=0.15)


def test_a_flash_that_spans_two_tiles_is_one_hit_with_its_own_times():
    hits, _ = search(60, lambda i: 9 * (i - 4) * X, 1.0 * (np.abs(np.arange(N_SAMPLES) - 2059.5) < 40))
    np.testing.assert_allclose(hits["time_start"], 2020, atol=1)
    np.testing.assert_allclose(hits["time_stop"], 2100, atol=1)


def test_the_faint_peaks_of_noise_add_up_to_no_hit():
    geometry = replace(GEOMETRY, n_samples=8192, n_channels=4096)
    pixels = radiometer_noise((8192, 4096), 8, np.random.default_rng(2))
    assert len(radioray.detect(frame_of(pixels, geometry))) == 0


def test_a_tile_wider_than_float32_can_count_is_normalized():
    pixels = np.tile(radiometer_noise((2, 2**16 + 17), 204, np.random.default_rng(3)), 257)
    values = normalize(pixels).values[:, -(2**16) :]
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.05)
