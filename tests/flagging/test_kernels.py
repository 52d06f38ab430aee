"""The Numba kernels against their torch twin, and both against Rockpool."""

import numpy as np
import pytest
import scipy.stats
import torch

from radioray.flagging.compact import kernels, twin
from radioray.flagging.compact.network import Network
from radioray.flagging.compact.preparation import prepare
from radioray.flagging.compact.records import PIXEL_FEATURES
from radioray.flagging.compact.reservoir import build_reservoir, reservoir_tensors
from radioray.flagging.compact.settings import ReservoirSettings
from radioray.models import stored_model
from radioray.recipes.commands import load_recipe
from radioray.synthesis.interference_scenes import draw_scene
from tests.network import ROOT

CASES = [
    ("power", (70, 150)),
    ("visibility", (45, 600)),
    ("amplitude", (2, 90)),
    ("pooled", (16, 200)),
    ("visibility", (100, 3)),
]


@pytest.fixture(scope="module")
def network():
    return Network.load(stored_model("lsm"))


def scene_with_gaps(style, shape):
    pixels, _ = draw_scene(style, shape, np.random.default_rng(4))
    pixels[np.random.default_rng(5).random(shape) < 0.02] = np.nan
    pixels[: shape[0] // 2, 1] = np.nan
    return pixels


def share_apart(first, second):
    """A potential that lies at the threshold may fire in one and not the other, so a few may differ."""
    return np.mean(~np.isclose(first, np.asarray(second), atol=0.02, rtol=0.01))


@pytest.mark.parametrize("n_rows", [1, 2, 5, 10, 20, 35, 50])
def test_a_middle_mean_is_a_trimmed_mean_of_the_known_values(n_rows):
    values = np.random.default_rng(n_rows).normal(size=(n_rows + 3, 300)).astype(np.float32)
    values[-3:] = np.nan
    quantiles, trimmed = ((0.2, 0.8), 0.2) if n_rows % 5 == 0 else ((0.0, 1.0), 0)
    shuffled = np.random.default_rng(0).permuted(values, axis=0)
    means = kernels.block_middle(shuffled, np.array([0, len(values)]), quantiles)[0]
    np.testing.assert_allclose(means, scipy.stats.trim_mean(values[:-3], trimmed), atol=1e-5)


@pytest.mark.parametrize(("style", "shape"), CASES)
def test_the_kernels_give_the_twins_features_and_logits(network, style, shape):
    pixels = scene_with_gaps(style, shape)
    (ours,), (theirs,) = (prepare(pixels[None], style == "pooled", ops) for ops in (kernels, twin))
    fast, plain = ours.scene.of_product(0), theirs.scene.of_product(0)
    features = kernels.readout_inputs(fast, network.reservoir, np.ones(shape, bool))[:, : len(PIXEL_FEATURES)]
    assert share_apart(fast.context, plain.context) < 1e-3
    assert share_apart(features, twin.pixel_features(plain).flatten(0, 1)) < 1e-3
    weights = network.reservoir, network.readouts[ours.mode]
    assert share_apart(kernels.logits(ours.scene, *weights), twin.logits(theirs.scene, *weights)) < 0.01


def test_the_reservoir_is_rockpools():
    rockpool = build_reservoir(ReservoirSettings(seed=3, slow_neurons=12))
    reservoir, shape = reservoir_tensors(rockpool), (80, 40)
    (prepared,) = prepare(scene_with_gaps("visibility", shape)[None], False, kernels)
    scene = prepared.scene.of_product(0)
    inputs = kernels.readout_inputs(scene, reservoir, np.ones(shape, bool)).reshape(*shape, -1)
    features, potentials, spikes, _ = np.split(inputs, np.cumsum([len(PIXEL_FEATURES), 20, 20]), axis=2)
    drive = twin.led(torch.tensor(features))
    with torch.no_grad():
        expected_spikes, _, record = rockpool(drive.transpose(0, 1), record=True)
    expected = record["1_LIFTorch"]["vmem"].transpose(0, 1), expected_spikes.transpose(0, 1)
    assert spikes.sum() > 100
    for states in ((potentials, spikes), twin.reservoir_states(drive, reservoir)):
        for ours, theirs in zip(states, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_shipped_reservoir_is_the_one_that_rockpool_builds(network):
    _, shipped_recipe = load_recipe(str(ROOT / "pipelines/shipped/compact_lsm.yaml"))
    for shipped, built in zip(
        network.reservoir, reservoir_tensors(build_reservoir(shipped_recipe.reservoir)), strict=True
    ):
        np.testing.assert_allclose(shipped, built, rtol=1e-5)
