"""Pixels as they really come give the hits of the clean ones, and no more."""

from dataclasses import replace

import numpy as np
import pytest

import radioray
from radioray.detection.cascade import Cascade
from radioray.settings import SearchSettings
from radioray.synthesis.artefacts import carrier_gain
from radioray.synthesis.noise import gbt_geometry, gbt_noise
from radioray.synthesis.signals import Tone
from tests.detection.trials import assert_found_once, frame_of, matches, scene, spaced_tones

NFPC = 2**14
# Off the GBT's frequency grid, which would give the spikes away.
GEOMETRY = replace(gbt_geometry(2 * NFPC, nfpc=NFPC), fch1_mhz=1420.123)
RNG = np.random.default_rng(7)
TONES = spaced_tones(GEOMETRY, RNG, [0, 1, -2, 3.5, 0, 0.2, -0.05, 0, -3.9, 2, 0, 0.5, 1, 1, -1, 0])
CLEAN = scene(GEOMETRY, RNG, TONES, snr=40).data
DICE = RNG.random(CLEAN.shape)


def with_value(where, value, pixels=CLEAN):
    changed = pixels.copy()
    changed[where] = value
    return changed


def counts(scale, offset, low, high):
    return np.clip(np.rint(CLEAN * scale + offset), low, high)


VARIANTS = {
    "float64": CLEAN.astype(float),
    "tiny": CLEAN * 1e-10,
    "huge": CLEAN * 1e18,
    "NaN pixels": with_value(DICE < 0.05, np.nan),
    "infinite pixels": with_value(DICE < 1e-3, np.inf) * np.where(DICE < 5e-4, -1, 1),
    "masked array": np.ma.masked_array(with_value(DICE < 0.05, 1e3), DICE < 0.05),
    "zeroed band": with_value(np.s_[:, 1600:2500], 0),
    "filled band": with_value(np.s_[:, 1600:2500], 5),
    "zeroed channels": with_value(np.s_[:, ::17], 0),
    "zeroed patch": with_value(np.s_[3:11, 1600:2500], 0),
    "zeroed rows": with_value([0, 5, 6], 0),
    "NaN rows": with_value([0, 15], np.nan),
    "saturated row": with_value(4, 1e6),
    "saturated patch": with_value(np.s_[4:6, 3000:9000], 50),
    "hot pixels": with_value(DICE < 1e-4, 1e4),
    "changing gain": CLEAN * 10 ** RNG.uniform(-2, 2, (16, 1)),
    "spliced bands": CLEAN * np.repeat([1, 30], NFPC),
    "8 bits": counts(100, 0, 0, 255).astype(np.uint8),
    "8 bits with an offset": counts(40, 100, 0, 255),
    "8 bits with gaps": with_value(3, 0, with_value(np.s_[:, 1600:2500], 0, counts(100, 0, 0, 255))),
    "8 bits, signed": counts(100, -100, -128, 127).astype(np.int8),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_damaged_and_rescaled_pixels_give_the_clean_hits(name):
    assert_found_once(radioray.detect(frame_of(VARIANTS[name], GEOMETRY)), TONES, GEOMETRY)


@pytest.mark.parametrize("levels", [2, 4, 16])
def test_noise_of_a_few_bits_gives_no_hit(levels):
    noise = np.random.default_rng(levels).normal((levels - 1) / 2, levels / 4, (16, 2**16))
    assert len(radioray.detect(frame_of(np.clip(np.rint(noise), 0, levels - 1), gbt_geometry(2**16)))) == 0


def test_what_could_not_be_searched_is_counted():
    cascade = Cascade(SearchSettings(), None)
    (tile,) = cascade.tiling(GEOMETRY).tiles(GEOMETRY)
    pixels = with_value(2, np.nan, with_value(np.s_[:, 1600:2500], 0))
    assert cascade.search(pixels, tile, GEOMETRY)[1] == 15 * (2 * NFPC - 900)


@pytest.mark.parametrize("nfpc", [NFPC, None])
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("cut", [(0, 2 * NFPC), (0, NFPC), (2000, 30000), (4096, 20480), (100, 16000)])
def test_a_dc_spike_is_no_hit_wherever_the_band_is_cut(cut, flipped, nfpc):
    channels = np.arange(*cut)[:: -1 if flipped else 1]
    axis = {
        "fch1_mhz": GEOMETRY.frequency_mhz(channels[0]),
        "foff_hz": GEOMETRY.foff_hz * (-1 if flipped else 1),
    }
    geometry = replace(GEOMETRY, n_channels=len(channels), nfpc=nfpc, **axis)
    tones = [tone for tone in TONES if cut[0] < GEOMETRY.channel_at(tone.frequency_mhz) < cut[1]]
    assert_found_once(radioray.detect(frame_of(CLEAN[:, channels], geometry)), tones, geometry)


def test_steady_tones_on_a_rippled_band_are_not_taken_for_spikes():
    geometry = replace(GEOMETRY, nfpc=None)
    tones = [Tone(geometry.frequency_mhz(channel)) for channel in (4000, 10000, 17000)]
    pixels = scene(geometry, np.random.default_rng(5), tones, snr=40).data
    pixels *= 1 + 0.1 * np.cos(2 * np.pi * np.arange(2 * NFPC) / 2000)
    assert_found_once(radioray.detect(frame_of(pixels, geometry)), tones, geometry)


def test_the_gbts_frequency_grid_gives_away_a_spike_with_no_roll_off_in_sight():
    whole, rng = gbt_geometry(2**20, nfpc=2**20), np.random.default_rng(1)
    start = 2**19 - 777
    geometry = replace(gbt_geometry(3000), fch1_mhz=whole.frequency_mhz(start))
    tones = [Tone(geometry.frequency_mhz(1500))]
    pixels = scene(geometry, rng, tones, snr=40).data
    pixels[:, 777] *= 20
    assert_found_once(radioray.detect(frame_of(pixels, geometry)), tones, geometry)


@pytest.mark.parametrize("nfpc", [None, 2**20])
def test_a_steady_tone_at_a_round_frequency_on_the_gbts_grid_is_no_spike(nfpc):
    geometry = gbt_geometry(2**14)
    geometry = replace(geometry, fch1_mhz=1500 - 5000 * geometry.foff_hz / 1e6)
    pixels = scene(geometry, np.random.default_rng(8), [Tone(1500.0)], snr=500).data
    assert_found_once(
        radioray.detect(frame_of(pixels, replace(geometry, nfpc=nfpc))), [Tone(1500.0)], geometry
    )


def test_a_steady_tone_in_the_middle_of_a_carrier_is_no_spike():
    geometry = replace(GEOMETRY, nfpc=None)
    tones = [Tone(geometry.frequency_mhz(9000))]
    pixels = scene(geometry, np.random.default_rng(9), tones, snr=40).data
    pixels *= carrier_gain(geometry.n_channels, 9000, 2000, 2)
    assert_found_once(radioray.detect(frame_of(pixels, geometry)), tones, geometry)


@pytest.mark.parametrize(("length", "cut"), [(8192, 0), (4096, 1000), (3000, 0)])
def test_evenly_spaced_spikes_in_a_flat_band_are_dropped_and_counted(length, cut):
    geometry = replace(GEOMETRY, nfpc=None, n_channels=2 * NFPC // length * length)
    pixels = scene(geometry, np.random.default_rng(length), TONES[:14], snr=40).data
    pixels[:, length // 2 - cut :: length] += 5
    hits = radioray.detect(frame_of(pixels, geometry))
    assert_found_once(hits, TONES[:14], geometry)
    assert int(hits.schema.metadata[b"n_dc_spikes"]) == geometry.n_channels // length


@pytest.mark.parametrize("length", [1024, 3000, 10000])
@pytest.mark.parametrize("in_header", [True, False])
def test_coarse_channels_may_have_any_length(length, in_header):
    geometry = replace(GEOMETRY, nfpc=length, n_channels=30 * 1024 // length * length)
    pixels = scene(geometry, np.random.default_rng(length), TONES[:14], snr=40).data
    hits = radioray.detect(frame_of(pixels, replace(geometry, nfpc=length if in_header else None)))
    assert_found_once(hits, TONES[:14], geometry)


def test_tones_that_drift_through_a_spike_or_a_coarse_edge_are_found():
    places = [(NFPC // 2 + 5, 0.1), (3 * NFPC // 2 + 100, 2), (NFPC + 50, 1)]
    tones = [Tone(GEOMETRY.frequency_mhz(channel), drift) for channel, drift in places]
    assert_found_once(
        radioray.detect(scene(GEOMETRY, np.random.default_rng(2), tones, snr=40)), tones, GEOMETRY
    )


@pytest.mark.parametrize(
    ("n_samples", "n_channels", "drift_hz_s"),
    [(2, 4096, 1), (2, 64, 0.1), (16, 64, 0.02), (300, 8192, 0.05), (2049, 4096, 0.01), (5000, 64, 0)],
)
def test_any_shape_is_searched(n_samples, n_channels, drift_hz_s):
    geometry = gbt_geometry(n_channels, n_samples)
    tones = [Tone(geometry.frequency_mhz(0.6 * n_channels), drift_hz_s)]
    hits = radioray.detect(scene(geometry, np.random.default_rng(n_samples), tones, snr=60))
    assert_found_once(hits, tones, geometry)
    assert hits["snr"][0].as_py() == pytest.approx(60, rel=0.2)


def test_a_drift_range_wider_than_the_band_works():
    geometry = gbt_geometry(256)
    tones = [Tone(geometry.frequency_mhz(100), 0.2)]
    frame = scene(geometry, np.random.default_rng(3), tones, snr=40)
    assert_found_once(radioray.detect(frame, max_drift=1000), tones, geometry)


@pytest.mark.parametrize(("spacing", "drift_hz_s"), [(3, 0), (5, 0.05), (16, 0)])
def test_a_band_full_of_signals_loses_none(spacing, drift_hz_s):
    geometry, rng = gbt_geometry(4096), np.random.default_rng(spacing)
    tones = [Tone(geometry.frequency_mhz(channel), drift_hz_s) for channel in range(20, 4080, spacing)]
    hits = radioray.detect(scene(geometry, rng, tones, snr=rng.uniform(30, 100, len(tones))))
    assert matches(hits, tones, geometry, channels=1).any(1).mean() >= 0.99
    assert len(hits) <= 1.01 * len(tones)


@pytest.mark.parametrize("offset", [0, 30])
def test_bright_tones_in_long_tailed_noise_are_not_taken_for_a_crowd(offset):
    geometry, rng = replace(gbt_geometry(2**14, 32), foff_hz=1.4, tsamp_s=1.43), np.random.default_rng(6)
    tones = spaced_tones(geometry, rng, rng.choice([-9, 0, 9], 16), width_hz=12, spacing=1024)
    pixels = np.rint(scene(geometry, rng, tones, snr=140).data * 20 + offset)
    assert_found_once(radioray.detect(frame_of(pixels, geometry), max_drift=32), tones, geometry)


@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_a_blank_frame_gives_no_hit(value):
    assert len(radioray.detect(frame_of(np.full((16, 4096), value), gbt_geometry(4096)))) == 0


def test_the_callers_pixels_are_left_alone():
    pixels = gbt_noise(GEOMETRY, np.random.default_rng(4))
    before = pixels.copy()
    radioray.detect(frame_of(pixels, GEOMETRY))
    np.testing.assert_array_equal(pixels, before)
