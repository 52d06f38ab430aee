from typing import get_args

import numpy as np
import pytest

from radioray.synthesis.interference import Emitters, draw_interference
from radioray.synthesis.interference_scenes import Style, draw_scene


@pytest.mark.parametrize("style", get_args(Style))
@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (64, 96)])
def test_a_scene_of_any_shape_is_fixed_by_its_seed(style, shape):
    for seed in range(20):
        (pixels, truth), (again, _) = (
            draw_scene(style, shape, np.random.default_rng(seed)) for _ in range(2)
        )
        assert pixels.shape == truth.shape == shape
        assert pixels.dtype == (np.complex64 if style == "visibility" else np.float32)
        assert not np.isinf(pixels).any()
        np.testing.assert_array_equal(pixels, again)


def test_interference_comes_as_peaks_and_dips_and_leaves_most_pixels_clean():
    added = draw_interference((512, 512), Emitters(mean_count=40), False, np.random.default_rng(0))
    assert (added > 0).any()
    assert (added < 0).any()
    assert 0.8 < np.mean(added == 0) < 0.99
