"""The compact flagger's reservoir, as Rockpool defines it. Only training and tests import this."""

from typing import Any

import numpy as np
import torch
from rockpool.nn.combinators import Sequential
from rockpool.nn.modules import LIFTorch, LinearTorch

from radioray.flagging.compact.records import LEADS, PIXEL_FEATURES, STEP_S, ReservoirWeights
from radioray.flagging.compact.settings import ReservoirSettings

# A population's neurons take these in turn as their main input, and one more feature at random. A neuron
# fires for one sign only, so peaks and dips have one each. Fast neurons mark where something begins and ends.
_FAST_INPUTS = (
    ("transient_signed", 1),
    ("transient_signed", -1),
    ("narrow_along_steady", 1),
    ("coherent_9", 1),
    ("transient", 1),
    ("narrow", 1),
    ("power_side_max", 1),
    ("coherent_65", 1),
)
# Slow neurons gather what is too faint in one sample but persists, and remember what fades or returns.
_SLOW_INPUTS = (
    ("transient_signed", 1),
    ("narrow_along_steady", 1),
    ("coherent_9", 1),
    ("power_side_min", 1),
    ("transient_signed", -1),
    ("narrow", 1),
    ("coherent_65", 1),
    ("power_65", 1),
)
_SECOND_INPUT_SHARE = 0.3
_SYNAPSE_SHARE = 0.5  # of the membrane's time constant
_INHIBITORY_SHARE = 0.2
_REST = 0.01  # a small bias keeps a silent channel's state out of the slow subnormal numbers


def build_reservoir(settings: ReservoirSettings) -> Any:
    """Build a Rockpool network from [channel, time, lead × pixel feature] to spikes, fast neurons first."""
    rng = np.random.default_rng(settings.seed)
    populations = (
        (settings.fast_neurons, settings.fast_samples),
        (settings.slow_neurons, settings.slow_samples),
    )
    tau_mem = np.concatenate([middle * 2 ** rng.uniform(-1, 1, count) for count, middle in populations])
    tau_syn = _SYNAPSE_SHARE * tau_mem
    # The current that holds the membrane at threshold, so that the gains mean the same at every speed.
    unit = -np.expm1(-1 / tau_mem) * np.expm1(1 / tau_syn)
    size = len(tau_mem)
    w_in = _input_weights(settings, rng) * settings.input_gain * unit
    w_rec = _recurrent_weights(size, rng) * settings.recurrent_gain * unit
    neurons = LIFTorch(
        (size, size),
        tau_mem=_tensor(tau_mem * STEP_S),
        tau_syn=_tensor(tau_syn[:, None] * STEP_S),
        bias=_tensor(_REST * -np.expm1(-1 / tau_mem)),
        has_rec=True,
        w_rec=_tensor(w_rec),
        dt=STEP_S,
    )
    return Sequential(LinearTorch(w_in.shape, weight=_tensor(w_in)), neurons)


def reservoir_tensors(network: Any) -> ReservoirWeights:
    """Return what the kernels need of a network from `build_reservoir`."""
    synapses, neurons = network[0], network[1]
    parts = (synapses.weight, neurons.w_rec, neurons.alpha, neurons.beta[:, 0], neurons.bias)
    return ReservoirWeights(*(part.detach().numpy().copy() for part in parts))


def _input_weights(settings: ReservoirSettings, rng: np.random.Generator) -> np.ndarray:
    """Draw the synapses from features: with the short lead for fast neurons, and the long for slow ones."""
    leads = np.repeat([0, 1], [settings.fast_neurons, settings.slow_neurons])
    weights = np.zeros((len(LEADS), len(PIXEL_FEATURES), len(leads)))
    for neuron, lead in enumerate(leads):
        inputs, place = (_SLOW_INPUTS, neuron - settings.fast_neurons) if lead else (_FAST_INPUTS, neuron)
        main, sign = inputs[place % len(inputs)]
        weights[lead, rng.integers(len(PIXEL_FEATURES)), neuron] = _SECOND_INPUT_SHARE * rng.uniform(-1, 1)
        weights[lead, PIXEL_FEATURES.index(main), neuron] = sign * rng.uniform(0.7, 1.3)
    return weights.reshape(-1, len(leads))


def _recurrent_weights(size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw two synapses from other neurons for each. A neuron is excitatory or inhibitory towards all."""
    signs = np.where(rng.random(size) < _INHIBITORY_SHARE, -1.0, 1.0)
    weights = np.zeros((size, size))
    for neuron in range(size):
        heard = (neuron + rng.choice(np.arange(1, size), 2, replace=False)) % size
        weights[heard, neuron] = signs[heard] * rng.uniform(0, 1, 2)
    return weights


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)
