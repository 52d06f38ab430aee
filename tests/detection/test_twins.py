import numpy as np
import pytest

from radioray.api import run_detector
from radioray.detection.cascade import Cascade
from radioray.detection.classify import network, stamps
from radioray.detection.classify.host_network import BATCH, HostNetwork
from radioray.detection.noise.normalize import normalize
from radioray.detection.search import fit, fit_twin, propose, propose_twin, taylor
from radioray.detection.search.device import torch_kernels
from radioray.models import stored_model
from radioray.settings import SearchSettings
from radioray.synthesis.noise import gbt_geometry
from tests.detection.trials import scene, spaced_tones


@pytest.fixture(scope="module")
def frame():
    rng, geometry = np.random.default_rng(1), gbt_geometry(8192)
    return scene(geometry, rng, spaced_tones(geometry, rng, [0, 0.1, -0.7, 3.5] * 2, spacing=1024), snr=25)


@pytest.mark.parametrize(("n_samples", "shift"), [(2, 3), (16, 37), (17, -40), (300, 701)])
def test_a_path_keeps_near_its_line(n_samples, shift):
    path = np.array(taylor.path(n_samples, shift))
    assert path[-1] - path[0] == shift
    assert np.abs(path - np.linspace(path[0], path[-1], n_samples)).max() < 1.5


@pytest.mark.parametrize(("n_samples", "n_channels"), [(2, 700), (5, 1501), (16, 3000), (67, 333)])
@pytest.mark.parametrize("ranges", [[[-9000, 9000]], [[10, 90], [257, 330]]])
def test_the_tree_proposes_what_summing_each_path_does(n_samples, n_channels, ranges):
    values = np.random.default_rng(n_samples).normal(size=(n_samples, n_channels)).astype(np.float32)
    values[n_samples // 2, 50] = 1000
    pyramid = propose.Pyramid.covering(n_samples, 9.0 * n_samples, 30.0)
    arguments = values, pyramid, np.array(ranges), pyramid.floors(2.5, 3.8, 0.0, 1.0)
    fast, plain = propose.propose(*arguments), propose_twin.propose(*arguments, "cpu")
    # Beyond the band's ends, paths that share their few pixels tie.
    whole = [
        p[(p["stop"] - p["first"] == n_samples) & (abs(p["centre"] - n_channels / 2) < n_channels / 2 - 20)]
        for p in (fast, plain)
    ]
    assert len(whole[0]) > 3
    np.testing.assert_allclose(*(np.sort(p).tolist() for p in whole), rtol=1e-4)


@pytest.mark.parametrize(("n_samples", "n_channels"), [(5, 1501), (16, 3000), (67, 700)])
def test_the_tree_proposes_the_best_brief_path_of_each_group_of_cells(n_samples, n_channels):
    values = np.random.default_rng(n_samples).normal(size=(n_samples, n_channels)).astype(np.float32)
    pyramid = propose.Pyramid.covering(n_samples, 9.0 * n_samples, 8.0)
    arguments = values, pyramid, np.array([[0, n_channels]]), pyramid.floors(99, 3.3, 0.0, 1.0)
    fast, plain = (
        {
            (p["cell"], (p["centre"] + 0.5) // p["cell"] // 2**propose.GROUP_BITS): p["snr"]
            for p in found
            if 40 < p["centre"] < n_channels - 40
        }
        for found in (propose.propose(*arguments), propose_twin.propose(*arguments, "cpu"))
    )
    assert len(fast) > 3
    assert fast == pytest.approx(plain)


def test_the_fit_ends_where_its_twin_does(frame):
    field = normalize(frame.data)
    pyramid = propose.Pyramid.covering(16, 392.0, 16.0)
    found = propose.propose(field.values, pyramid, np.array([[0, 8192]]), pyramid.floors(14.0, 6.0, 0.2, 1.0))
    found = found[found["stop"] - found["first"] == 16]
    arguments = field.values, field.usable, found, 5.2, 256.0
    fast, plain = fit.fit_proposals(*arguments), fit_twin.fit_proposals(*arguments, "cpu")
    assert len(found) >= 8
    np.testing.assert_allclose(fast["snr"], plain["snr"], rtol=2e-3)
    np.testing.assert_allclose(fast["centre"], plain["centre"], atol=0.1)


@pytest.mark.parametrize("count", [1, 2 * BATCH + 3])
def test_the_host_cnn_gives_its_twins_probabilities(count):
    model, rng = stored_model("cascade"), np.random.default_rng(count)
    pixels = rng.normal(0, 0.3, (count, 2, stamps.ROWS, stamps.COLUMNS)).astype(np.float32)
    features = rng.random((count, stamps.N_FEATURES), np.float32)
    twin = network.load_network(model.config["width"], model.tensors, "cpu")
    expected = network.classify(twin, pixels, features, "cpu")
    np.testing.assert_allclose(HostNetwork(model.tensors)(pixels, features), expected, rtol=1e-3, atol=1e-12)


def test_the_device_path_gives_the_same_hits(frame):
    fast, plain = (Cascade(SearchSettings(), None) for _ in range(2))
    plain.kernels = torch_kernels("cpu", min_pixels=0, min_track_samples=0)
    expected, found = run_detector(fast, frame), run_detector(plain, frame)
    assert len(expected) == 8
    assert found["kind"] == expected["kind"]
    np.testing.assert_allclose(found["frequency_mhz"], expected["frequency_mhz"], rtol=0, atol=3e-7)
    np.testing.assert_allclose(found["snr"], expected["snr"], rtol=2e-3)
