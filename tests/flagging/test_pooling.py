"""The shipped flagger on Hz-wide channels, where tones are signals and not interference."""

import numpy as np
import pytest

import radioray
from radioray.flagging.compact.pooling import pool_channels, pooled
from radioray.formats.reader import open_observation
from radioray.geometry import Geometry
from radioray.synthesis.noise import (
    GBT_FOFF_HZ,
    apply_filterbank,
    degrees_of_freedom,
    gbt_geometry,
    gbt_noise,
    noise_std,
)
from radioray.synthesis.signals import Tone, add_tone

GBT = gbt_geometry(2**20)
PAPER = Geometry(32, 1024, 6000.0, 1.3969838619232178, 1.4316557653333333)


def flag(pixels, geometry):
    return radioray.flag(radioray.Spectrogram(pixels, geometry.fch1_mhz, geometry.foff_hz, geometry.tsamp_s))


@pytest.fixture(scope="module")
def flat_noise():
    return gbt_noise(GBT, np.random.default_rng(0))


def through_filterbank(pixels, nfpc=2**20):
    pixels = pixels.copy()
    apply_filterbank(pixels, nfpc)
    return pixels


def add_tones(pixels, geometry, count, max_drift, strengths, rng):
    """Returns each tone's channel in each sample."""
    sigma, tracks = noise_std(degrees_of_freedom(geometry)), []
    for channel in rng.uniform(0.05, 0.95, count) * geometry.n_channels:
        tone = Tone(geometry.frequency_mhz(channel), rng.uniform(-1, 1) ** 3 * max_drift)
        add_tone(pixels, geometry, tone, sigma, strength=np.exp(rng.uniform(*np.log(strengths))))
        tracks.append(tone.channels(geometry, np.arange(geometry.n_samples)))
    return np.clip(np.rint(tracks).astype(int), 0, geometry.n_channels - 1)


@pytest.mark.parametrize("nfpc", [2**20, 2**18, 2**16, 2**14])
def test_roll_off_and_dc_spikes_are_not_flagged(flat_noise, nfpc):
    assert flag(through_filterbank(flat_noise, nfpc), GBT).mean() < 1e-3


@pytest.mark.parametrize("nfpc", [2**20, 2**16])
def test_tones_of_any_brightness_are_not_flagged(flat_noise, nfpc):
    pixels = flat_noise.copy()
    tracks = add_tones(pixels, GBT, 300, 3.9, (50, 1e8), np.random.default_rng(1))
    mask = flag(through_filterbank(pixels, nfpc), GBT)
    assert mask[np.arange(16), tracks].mean() < 2e-3
    assert mask.mean() < 1e-3


def test_tones_in_small_frames_are_not_flagged():
    rng = np.random.default_rng(2)
    frames = [gbt_noise(PAPER, rng) for _ in range(40)]
    for pixels in frames:
        add_tones(pixels, PAPER, 2, 31, (10, 1e4), rng)
    assert np.mean([flag(pixels, PAPER) for pixels in frames]) < 1e-3


def test_a_burst_in_a_small_frame_is_flagged():
    pixels = gbt_noise(PAPER, np.random.default_rng(3))
    pixels[11] *= 2
    assert np.flatnonzero(flag(pixels, PAPER).all(axis=1)).tolist() == [11]


@pytest.mark.parametrize("name", ["voyager_carrier.fil", "voyager_lower_a.fil", "gbt_noise.fil"])
def test_real_tones_and_noise_are_not_flagged(real_data, name):
    with open_observation(real_data / name) as observation:
        assert not radioray.flag(observation.spectrogram()).any()


@pytest.mark.parametrize("excess", [0.2, 3, 1000])
@pytest.mark.parametrize(
    "region",
    [np.s_[7, :], np.s_[3:6, 300_000:340_000], np.s_[:, 500_224:503_296], np.s_[:, 700_000:780_000]],
    ids=["burst", "patch", "9 kHz", "220 kHz"],
)
def test_wide_interference_is_flagged(flat_noise, region, excess):
    pixels, truth = flat_noise.copy(), np.zeros(flat_noise.shape, bool)
    pixels[region] *= 1 + excess
    truth[region] = True
    mask = flag(through_filterbank(pixels), GBT)
    assert mask[truth].mean() > 0.9
    assert mask[~truth].mean() < 2e-3


def test_a_gain_that_changes_from_row_to_row_is_not_flagged(flat_noise):
    gains = np.random.default_rng(4).uniform(0.7, 1.3, (16, 1)).astype(np.float32)
    assert flag(through_filterbank(flat_noise) * gains, GBT).mean() < 1e-3


def test_only_the_missing_pixels_of_a_damaged_file_are_flagged(flat_noise):
    geometry = gbt_geometry(200_003)
    pixels = flat_noise[:, : geometry.n_channels].copy()
    pixels[:, 50_000:62_000], pixels[9] = 0, 0
    pixels[3, 77], pixels[5, -1], pixels[:, 120_001:121_500] = np.nan, np.inf, np.nan
    np.testing.assert_array_equal(flag(pixels, geometry), ~np.isfinite(pixels))


@pytest.mark.parametrize("foff_hz", [0.1, GBT_FOFF_HZ, 20.0, 500.0])
def test_a_cell_is_a_middle_mean_of_its_slices(foff_hz):
    pool = pool_channels(foff_hz, 2**20)
    pixels = np.random.default_rng(5).normal(100, 1, (3, 70 * pool)).astype(np.float32)
    slices = np.sort(pixels.reshape(3, 70, 32, -1).sum(axis=3), axis=2)
    expected = np.repeat(slices, 5, axis=2)[:, :, 32:96].mean(axis=2)
    np.testing.assert_allclose(pooled(pixels, pool).powers, expected, rtol=1e-5)
