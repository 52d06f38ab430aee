import numpy as np
import pytest

import radioray
from radioray.detection.paper import networks
from radioray.detection.paper.detector import runs_along, to_frames
from radioray.storage.model_folder import StoredModel, save_model
from radioray.synthesis.paper_frames import FOFF_HZ, TSAMP_S, frame_spectrogram

LINE = 300, 620


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A network that gives `LINE` for every frame: its last layer has no weights, and that for its bias."""
    network = networks.build_network("baseline", signals=1)
    network.layers[-1].bias.assign(np.array(LINE) / 1024)
    config = {"architecture": "baseline", "signals": 1, "error_channels": 10}
    folder = str(tmp_path_factory.mktemp("cnn"))
    save_model(StoredModel("paper_cnn", config, networks.get_tensors(network.weights)), folder)
    return folder


@pytest.mark.parametrize("n_samples", [32, 16])
def test_a_line_is_a_hit_only_where_the_pixels_hold_a_track_along_it(model, n_samples):
    pixels = np.random.default_rng(0).chisquare(8, (n_samples, 5000))
    samples = np.arange(n_samples)[:, None]
    near, elsewhere = (2048 + 310, 300), (3072 + 800, -300)
    for start, shift in (near, elsewhere):
        pixels += 20 * np.exp(-((np.arange(5000) - start - shift * samples / n_samples) ** 2) / 32)
    frame = frame_spectrogram(pixels)
    assert len(radioray.detect(frame, detector="dedoppler", max_drift=32)) == 2
    (hit,) = radioray.detect(frame, detector=model, max_drift=32).to_pylist()
    assert hit["channel"] == pytest.approx(near[0], abs=1)
    assert hit["drift_hz_s"] == pytest.approx(near[1] / n_samples * FOFF_HZ / TSAMP_S, rel=0.01)


def test_frames_cover_every_pixel():
    strip = np.arange(32 * 2500.0).reshape(32, -1)
    np.testing.assert_array_equal(np.hstack(to_frames(strip))[:, :2500], strip)


def test_a_track_is_compared_with_each_line_of_its_own_frame():
    lines = np.array([[(100, 100), (500, 820)], [(900, 900), (900, 900)]])
    tracks = np.array([100, 500, 1024 + 100, 1024 + 900])[:, None] + np.outer([0, 10, 0, 0], np.arange(32))
    assert runs_along(tracks, lines, tolerance=5).tolist() == [True, True, False, True]
