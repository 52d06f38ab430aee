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


def test_the_fused_optimizer_takes_the_steps_of_keras_adam():
    import keras

    from radioray.detection.paper.learner import FusedAdam

    gradients, results = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32), []
    for optimizer in (FusedAdam(0.1), keras.optimizers.Adam(0.1)):
        weights = keras.Variable(np.ones(7, np.float32))
        for gradient in gradients:
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weights])
        results.append(weights.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)
    assert np.abs(results[0] - 1).min() > 0.01
