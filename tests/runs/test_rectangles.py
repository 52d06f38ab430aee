import numpy as np
import pyarrow as pa
import pytest

import radioray
from radioray.geometry import Geometry
from radioray.runs.rectangles import (
    flagged_pixels,
    mask_to_rectangles,
    rectangles_to_mask,
    rectangles_to_scores,
    rfi_fraction,
    stacked_rectangles,
)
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


def test_products_keep_their_own_rectangles_and_scores():
    scores = np.zeros((3, 4, 5), np.float32)
    scores[0, 2:, 1:3], scores[1, :1, 1:3] = 0.75, 0.5
    window = Window(10, 14, 100, 105)
    rectangles, products = stacked_rectangles(scores, window)
    for product, expected in enumerate(scores):
        np.testing.assert_array_equal(
            rectangles_to_scores(rectangles.filter(products == product), window), expected
        )


def hits_on(geometry, channels, slopes, snr):
    columns = {
        "frequency_mhz": geometry.frequency_mhz(channels),
        "drift_hz_s": slopes * geometry.unit_drift_hz_s,
    }
    return pa.table(columns | {"snr": snr + 0 * channels, "width_hz": abs(geometry.foff_hz) + 0 * channels})


@pytest.mark.parametrize("foff_hz", [2.79, -2.79])
def test_rfi_fraction_is_the_share_of_a_track_that_lies_in_wide_flags(foff_hz):
    rng = np.random.default_rng(3)
    geometry = Geometry(16, 2000, 1420.0, foff_hz, 18.25)
    mask = np.zeros((16, 2000), bool)
    mask[:6], mask[:, :500] = True, True
    starts, slopes = np.r_[rng.uniform(1000, 1500, 50), 200, 499.0], np.r_[rng.uniform(-26, 26, 50), 3, 0]
    fractions = rfi_fraction(hits_on(geometry, starts, slopes, 20), mask_to_rectangles(mask), geometry)
    np.testing.assert_allclose(fractions, [6 / 16] * 50 + [1, 1])


def test_rfi_fraction_follows_a_track_out_of_the_flags():
    geometry, mask = Geometry(16, 400, 1420.0, 2.79, 18.25), np.zeros((16, 400), bool)
    mask[:, 100:200] = True
    hits = hits_on(geometry, np.array([155.0, 145]), np.array([10, -10]), 20)
    np.testing.assert_allclose(rfi_fraction(hits, mask_to_rectangles(mask), geometry), 5 / 16)


@pytest.mark.parametrize("snr", [80, 1e3, 1e5])
def test_a_tone_in_wide_channels_is_not_its_own_interference(snr):
    geometry, channels = Geometry(279, 1024, 1500.0, -2861.0, 1.074), np.array([200.4, 700.3])
    noise = np.random.default_rng(4).normal(size=(279, 1024))
    pixels = 100 + noise + snr / 279**0.5 * (np.sinc(np.arange(1024) - channels[:, None]) ** 2).sum(axis=0)
    pixels[:, 620:790] += 30 * (1 + noise[:, 620:790] / 3)
    mask = radioray.flag(radioray.Spectrogram.cut_from(geometry, 0, 0, pixels))
    alone, inside = rfi_fraction(
        hits_on(geometry, channels, np.zeros(2), snr), mask_to_rectangles(mask), geometry
    )
    assert mask[:, 200].mean() > 0.5
    assert alone < 0.01
    assert inside > 0.95
