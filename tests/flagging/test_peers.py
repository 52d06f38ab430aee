import numpy as np
import pytest

from radioray.flagging.peers import aoflagger_mask, median_filter_scores


@pytest.fixture
def line_in_noise():
    pixels = np.random.default_rng(0).normal(100, 1, (64, 96)).astype(np.float32)
    pixels[:, 40] += 100
    return pixels


def test_the_median_filter_flags_a_line_alone(line_in_noise):
    assert set(np.nonzero(median_filter_scores(line_in_noise) > 0.5)[1]) == {40}


def test_aoflagger_flags_a_line_and_keeps_earlier_flags(line_in_noise):
    line_in_noise[5, 7] = np.nan
    mask = aoflagger_mask(line_in_noise.astype(np.complex64))
    assert mask[:, 40].all()
    assert mask[5, 7]
    assert mask.mean() < 0.2


def test_a_higher_threshold_makes_aoflagger_flag_less(line_in_noise):
    low, high = (aoflagger_mask(line_in_noise, threshold, 0, clip_rms=False) for threshold in (0.5, 1000))
    assert low[:, 40].all()
    assert not high.any()
