import numpy as np
import pyarrow as pa
import pytest

from radioray.geometry import Geometry
from radioray.runs.rectangles import flagged_pixels, mask_to_rectangles, rectangles_to_mask, rfi_fraction
from radioray.tables import RECTANGLES
from radioray.tiling import Window


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.95, 1])
def test_rectangles_cover_the_mask_once(share):
    mask = np.random.default_rng(1).random((37, 53)) < share
    window = Window(100, 137, 2**33, 2**33 + 53)
    rectangles = mask_to_rectangles(mask, window)
    assert rectangles.schema == RECTANGLES
    assert flagged_pixels(rectangles) == mask.sum()
    np.testing.assert_array_equal(rectangles_to_mask(rectangles, window), mask)


def test_a_block_is_one_rectangle_with_its_mean_score():
    scores = np.zeros((6, 8), np.float32)
    scores[1:3, 2:5], scores[3:5, 2:5] = 1.0, 0.5
    assert mask_to_rectangles(scores > 0, scores=scores).to_pylist() == [
        {"time_start": 1, "time_stop": 5, "channel_start": 2, "channel_stop": 5, "score": 0.75}
    ]


def test_pooled_cells_end_with_the_window():
    rectangles = mask_to_rectangles(np.array([[False, True, True]]), Window(0, 1, 64, 104), pool=16)
    assert rectangles.select(["channel_start", "channel_stop"]).to_pylist() == [
        {"channel_start": 80, "channel_stop": 104}
    ]


def test_a_window_shows_only_its_part_of_the_rectangles():
    mask = np.random.default_rng(2).random((20, 30)) < 0.7
    part = rectangles_to_mask(mask_to_rectangles(mask), Window(5, 12, 9, 21))
    np.testing.assert_array_equal(part, mask[5:12, 9:21])


@pytest.mark.parametrize("foff_hz", [2.79, -2.79])
def test_rfi_fraction_is_the_flagged_share_of_the_track(foff_hz):
    rng = np.random.default_rng(3)
    geometry = Geometry(16, 2000, 1420.0, foff_hz, 18.25)
    mask = np.kron(rng.random((8, 250)) < 0.4, np.ones((2, 8), bool))
    starts, slopes = rng.uniform(500, 1500, 300), rng.uniform(-26, 26, 300)
    slopes[:50] = 0
    signals = pa.table(
        {"frequency_mhz": geometry.frequency_mhz(starts), "drift_hz_s": slopes * geometry.unit_drift_hz_s}
    )
    samples = np.arange(16)
    tracks = np.rint(starts[:, None] + slopes[:, None] * samples).astype(int)
    fractions = rfi_fraction(signals, mask_to_rectangles(mask), geometry)
    np.testing.assert_allclose(fractions, mask[samples, tracks].mean(axis=1))
