import numpy as np
import pytest

from radioray.synthesis import hera


def small(seed, index=0):
    return list(hera.simulate(seed, index, n_samples=128, n_channels=256, n_baselines=2))


@pytest.fixture(scope="module")
def baselines():
    return small(1)


def test_the_seed_fixes_a_simulation(baselines):
    np.testing.assert_array_equal(small(1)[1].visibilities("faint"), baselines[1].visibilities("faint"))
    assert not np.array_equal(small(2)[1].mask, baselines[1].mask)


def test_the_mask_marks_the_pixels_where_the_tiers_differ(baselines):
    for baseline in baselines:
        assert 0.01 < baseline.mask.mean() < 0.1
        np.testing.assert_array_equal(
            baseline.visibilities() != baseline.visibilities("faint"), baseline.mask
        )


def test_autos_have_thermal_noise(baselines):
    auto = baselines[0]
    assert auto.antennas[0] == auto.antennas[1]
    expected = 1 / np.sqrt(2 * hera.TSAMP_S * hera.channel_width_hz(256))
    assert np.diff(auto.quiet.real / auto.quiet.real.mean(axis=0), axis=0).std() == pytest.approx(
        np.sqrt(2) * expected, rel=0.1
    )


def test_each_faint_kind_lies_at_its_level(baselines):
    cross = baselines[1]
    levels = np.abs(cross.visibilities("faint") / cross.gain - cross.quiet) / cross.noise_jy
    for bit in (hera.KINDS.index("station"), hera.KINDS.index("scatter")):
        assert 3 <= cross.faint_levels[bit] <= 30
        assert np.median(levels[cross.kinds == 1 << bit]) == pytest.approx(cross.faint_levels[bit], rel=0.05)
