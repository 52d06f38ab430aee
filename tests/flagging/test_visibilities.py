"""Visibilities through the sweep: shared evidence, earlier flags, protected bands, and real telescopes."""

import numpy as np
import pytest

import radioray
from benchmarks import real_files, real_interference
from radioray.flagging.compact.flagger import CompactFlagger
from radioray.formats.reader import open_observation
from radioray.models import stored_model
from radioray.runs.rectangles import rectangles_to_mask
from radioray.tiling import Window
from tests.formats.made_files import write_uvh5


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def swept(folder, pixels, flags=None, **settings):
    """Sweep `pixels[baseline, time, channel]`, and return the run and its mask for each baseline."""
    n_baselines, n_samples, n_channels = pixels.shape
    rows = [(0, baseline + 1, sample) for baseline in range(n_baselines) for sample in range(n_samples)]
    flags = np.zeros(pixels.shape, bool) if flags is None else flags
    path = write_uvh5(
        folder / "a.uvh5", pixels.reshape(-1, n_channels, 1), flags.reshape(-1, n_channels, 1), rows
    )
    run = radioray.sweep(path, folder / "run", cpus=1, **settings)
    return run, np.array([run.mask(path, f"0-{baseline + 1}:xx") for baseline in range(n_baselines)])


def alone(pixels):
    return np.array([radioray.flag(radioray.Spectrogram(each, 150.0, 1e5, 2.0)) for each in pixels])


@pytest.mark.parametrize(
    ("n_samples", "region", "sigma"),
    [
        (50, np.s_[20:26, 100:140], 0.6),
        (50, np.s_[36:, 60:120], 0.6),
        (50, np.s_[:, 90], 0.8),
        (2, np.s_[:, 90:92], 2),
    ],
    ids=["brief", "long", "steady", "two samples"],
)
def test_what_is_too_faint_for_one_baseline_shows_in_their_sum(tmp_path, n_samples, region, sigma):
    truth = np.zeros((n_samples, 256), bool)
    truth[region] = True
    pixels = noise((60, *truth.shape)) + sigma * truth * noise((60, *truth.shape), seed=1)
    _, masks = swept(tmp_path, pixels)
    assert alone(pixels[:8])[:, truth].mean() < 0.3
    assert masks[:, truth].mean() > 0.9
    assert masks[:, ~truth].mean() < 5e-3


def test_one_baselines_interference_is_not_flagged_in_the_others(tmp_path):
    pixels = noise((12, 40, 200)) + 4
    pixels[3, :, 50] += 1e4
    pixels[5, 10:20, 100:150] *= 30
    pixels[7, 30] += 5
    _, masks = swept(tmp_path, pixels)
    assert masks[3, :, 50].all()
    assert np.delete(masks, [3, 5, 7], axis=0).mean() < 1e-3


def loud(frame):
    return np.abs(frame.data) > 10


@pytest.mark.parametrize("flagger", ["lsm", loud])
def test_new_flags_are_told_from_the_files_own_and_avoid_protected_bands(tmp_path, flagger):
    pixels, earlier = noise((2, 30, 100)), np.zeros((2, 30, 100), bool)
    pixels[:, 7] += 100
    earlier[0, :, 45], earlier[1, 5:9, :20] = True, True
    run, _ = swept(tmp_path, pixels, earlier, flagger="none")
    (row,) = run.observations.to_pylist()
    band = tuple(row["fch1_mhz"] + np.array([39.6, 49.4]) * row["foff_hz"] / 1e6)
    run = radioray.sweep(row["observation"], tmp_path / "protected", cpus=1, flagger=flagger, protect=[band])
    flags, expected = run.flags, ~earlier & (np.arange(30) == 7)[:, None] & (np.arange(100) // 10 != 4)
    is_new, n_new = np.array(flags["is_new"]), 0
    for baseline in range(2):
        is_own = np.array(flags["product"]) == f"0-{baseline + 1}:xx"
        old, new = (
            rectangles_to_mask(flags.filter(is_own & kind), Window(0, 30, 0, 100))
            for kind in (~is_new, is_new)
        )
        np.testing.assert_array_equal(old, earlier[baseline])
        np.testing.assert_array_equal(new[7], expected[baseline, 7])
        n_new += new.sum()
    (row,) = run.observations.to_pylist()
    assert row["new_flagged_fraction"] == pytest.approx(n_new / pixels.size)
    assert row["flagged_fraction"] == pytest.approx((n_new + earlier.sum()) / pixels.size)


def test_protection_goes_by_each_windows_own_frequencies():
    channels_mhz = (*np.arange(100.0, 140), *np.arange(130.0, 90, -1))
    pixels = noise((20, 80))
    pixels[3] += 100
    frame = radioray.Spectrogram(pixels, 100.0, 1e6, 1.0, window_starts=(40,), channels_mhz=channels_mhz)
    mask = radioray.flag(frame, protect=["110:112", "135.1:135.2"])
    assert np.flatnonzero(~mask[3]).tolist() == [10, 11, 12, 35, 58, 59, 60]


def test_a_lower_threshold_flags_more_and_none_unflags_a_bright_pixel():
    pixels = noise((64, 256))
    pixels[9, 9] = 1e3
    masks = [
        radioray.flag(radioray.Spectrogram(pixels, 150.0, 1e5, 2.0), flag_threshold=t)
        for t in (0.01, 1 - 1e-15)
    ]
    assert masks[0].sum() > 5
    assert np.argwhere(masks[1]).tolist() == [[9, 9]]


@pytest.fixture
def flagger(real_data):
    return CompactFlagger(stored_model("lsm"))


@pytest.mark.parametrize("pattern", ["zen.*25108.sum.uvh5", "zen.*autos*.uvh5"])
def test_heras_obvious_pixels_are_flagged_and_its_quiet_ones_are_not(flagger, pattern):
    (group,) = real_files.groups_of(pattern)
    mask, (obvious, quiet) = real_interference.our_mask(flagger, group), real_files.obvious_and_quiet(group)
    assert obvious.sum() > 500
    assert mask[obvious].mean() > 0.99
    assert mask[quiet].mean() < 0.01


def test_the_atas_corrupt_pixels_are_all_flagged(real_data, tmp_path):
    path = real_data / "ata_3c286.uvh5"
    flags = radioray.sweep(path, tmp_path / "run", cpus=1).flags
    products, n_corrupt = np.array(flags["product"]), 0
    with open_observation(path) as observation:
        for product in observation.products:
            amplitudes = np.abs(observation.read(product=product))
            if (is_corrupt := amplitudes > 1e6 * np.median(amplitudes)).any():
                assert rectangles_to_mask(flags.filter(products == product), Window(0, 1, 0, 16))[
                    is_corrupt
                ].all()
                n_corrupt += is_corrupt.sum()
    assert n_corrupt == 162


def test_the_szas_changes_of_source_are_not_flagged(flagger):
    (group,) = real_files.groups_of("sza_*")
    assert real_interference.our_mask(flagger, group).mean(axis=(0, 2)).max() < 0.02


def test_less_is_missed_in_real_data_than_by_aoflagger(flagger):
    cases = list(real_interference.cases_of(real_files.groups_of("parkes_8bit*"), np.random.default_rng(1)))
    settings = [(threshold, 0, False) for threshold in (1, 1.5, 2, 3)]
    ours, theirs = real_interference.compare(stored_model("lsm"), cases, [None], settings)
    assert ours[0][1] < real_interference.missed_at(theirs, ours[0][0]) / 2
