import numpy as np
import pytest

from radioray.detection.paper import networks


@pytest.mark.parametrize(("architecture", "count"), [("baseline", 1_073_988), ("final", 26_070_916)])
def test_the_networks_have_the_papers_trainable_parameters(architecture, count):
    network = networks.build_network(architecture, signals=2)
    assert sum(np.prod(variable.shape) for variable in network.trainable_variables) == count


@pytest.mark.parametrize("scale", [1e-10, 1, 1e18])
def test_the_normalizations_are_over_the_frame_and_per_channel_at_any_scale(scale):
    frames = np.random.default_rng(0).chisquare(8, (2, 32, 1024))
    frames[:, :, 100] += 50
    for normalize, axes in ((networks.normalize_frame, (1, 2)), (networks.normalize_channels, 1)):
        expected = (frames - frames.mean(axes, keepdims=True)) / frames.std(axes, keepdims=True)
        np.testing.assert_allclose(normalize((scale * frames).astype(np.float32)), expected, atol=1e-3)


def test_a_constant_frame_normalizes_to_zeros():
    assert not networks.normalize_channels(np.ones((1, 32, 1024), np.float32)).numpy().any()
