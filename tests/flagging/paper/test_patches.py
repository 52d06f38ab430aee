import numpy as np
import pytest

from radioray.flagging.paper.patches import divisive_normalization, from_patches, input_levels, to_patches


def test_divisive_normalization_is_the_papers_formula():
    x = np.random.default_rng(0).random((6, 9))
    expected = [[max(0, x[t, f] - x[t - 1, f - 1 : f + 2].mean()) for f in range(1, 8)] for t in range(1, 6)]
    np.testing.assert_allclose(divisive_normalization(x)[1:, 1:-1], expected)


@pytest.mark.parametrize("scale", [1e-10, 1e18])
def test_the_input_does_not_depend_on_the_units(scale):
    pixels = np.random.default_rng(0).chisquare(8, (64, 64)).astype(np.float32)
    pixels[20, 30] = 1e4
    assert input_levels(pixels)[20, 30] > 0.5
    np.testing.assert_allclose(input_levels(pixels * np.float32(scale)), input_levels(pixels), atol=1e-6)


@pytest.mark.parametrize("missing", [np.nan, np.inf, 0])
def test_a_missing_sample_is_no_input_and_makes_none_after_it(missing):
    pixels = np.random.default_rng(0).normal(1e4, 1, (64, 64))
    pixels[10] = missing
    assert input_levels(pixels).max() < 1e-3
    assert not input_levels(np.full((4, 4), missing)).any()


def test_patches_are_the_images_squares_and_join_up_again():
    image = np.arange(70 * 100).reshape(70, 100)
    np.testing.assert_array_equal(to_patches(image)[5], image[32:64, 32:64])
    np.testing.assert_array_equal(from_patches(to_patches(image), image.shape), image)
