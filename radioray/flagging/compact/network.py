"""The compact flagger's tensors: one reservoir, and a readout for each kind of data."""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from radioray.errors import UsageError
from radioray.flagging.compact.features import CONTEXT_FEATURES, PIXEL_FEATURES
from radioray.storage.model_folder import StoredModel

# `power` also serves amplitudes; `pooled` is for cells of many Hz-wide channels.
Mode = Literal["power", "visibility", "pooled"]
MODES: tuple[Mode, ...] = get_args(Mode)

KIND = "compact_lsm"
FEATURES_VERSION = 1  # weights only fit the features that they were trained on
UNITS_MULTIPLE = 4  # the kernel takes a layer's inputs and outputs four at a time
FAN_IN = 2  # each neuron has so many synapses from features, and as many from neurons
# The neurons hear the features this many samples early, so that their memory is centred on the sample judged.
LEADS = (1, 4)
STEP_S = 1e-3  # the reservoir's time step; it takes one for each sample


class ReservoirWeights(NamedTuple):
    """Second-order LIF neurons with threshold 1, in Rockpool's terms. Every channel runs its own copy."""

    w_in: np.ndarray  # [lead × pixel feature, neuron]
    w_rec: np.ndarray  # [neuron, neuron]
    alpha: np.ndarray  # the membrane's decay in a step
    beta: np.ndarray  # the synapse's
    bias: np.ndarray


class Readout(NamedTuple):
    """Two ReLU layers and a logit, on pixel features, membrane potentials and spikes, in that order."""

    w_pixel: np.ndarray  # [hidden, pixel feature + 2 × neuron]
    w_context: np.ndarray  # [hidden, context feature]
    b_first: np.ndarray
    w_second: np.ndarray  # [second, hidden]
    b_second: np.ndarray
    w_out: np.ndarray  # [second]
    b_out: np.ndarray  # [1]


class Network(NamedTuple):
    reservoir: ReservoirWeights
    readouts: dict[Mode, Readout]
    threshold: float  # of the score, above which a pixel is flagged

    def stored(self) -> StoredModel:
        groups: list[tuple[str, Any]] = [("reservoir", self.reservoir), *self.readouts.items()]
        tensors = {
            f"{group}.{name}": tensor for group, parts in groups for name, tensor in parts._asdict().items()
        }
        return StoredModel(KIND, {"features_version": FEATURES_VERSION, "threshold": self.threshold}, tensors)

    @classmethod
    def load(cls, model: StoredModel) -> "Network":
        """The kernels check no bounds, so every shape is checked here."""
        if model.kind != KIND or model.config.get("features_version") != FEATURES_VERSION:
            raise UsageError(f"the model is not a {KIND} for features of version {FEATURES_VERSION}")
        try:
            network = cls(
                ReservoirWeights(*(_tensor(model, "reservoir", name) for name in ReservoirWeights._fields)),
                {mode: Readout(*(_tensor(model, mode, name) for name in Readout._fields)) for mode in MODES},
                float(model.config["threshold"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the flagger's model lacks a part or has a wrong one: {error}") from error
        if not (
            0 < network.threshold < 1
            and all(_fit(network.reservoir, part) for part in network.readouts.values())
        ):
            raise UsageError(
                "the flagger's model has tensors that don't fit together, or no threshold in (0, 1)"
            )
        return network


def _tensor(model: StoredModel, group: str, name: str) -> np.ndarray:
    tensor = np.array(model.tensors[f"{group}.{name}"], np.float32, order="C")
    if not np.isfinite(tensor).all():
        raise ValueError(f"{group}.{name} is not finite")
    return tensor


def _fit(reservoir: ReservoirWeights, readout: Readout) -> bool:
    neurons, hidden, second = reservoir.bias.size, readout.b_first.size, readout.b_second.size
    pixel, context = len(PIXEL_FEATURES), len(CONTEXT_FEATURES)
    shapes = [(len(LEADS) * pixel, neurons), (neurons, neurons), (neurons,), (neurons,), (neurons,)]
    shapes += [
        (hidden, pixel + 2 * neurons),
        (hidden, context),
        (hidden,),
        (second, hidden),
        (second,),
        (second,),
        (1,),
    ]
    return (
        [tensor.shape for tensor in (*reservoir, *readout)] == shapes
        and all(size and size % UNITS_MULTIPLE == 0 for size in (2 * neurons, hidden, second))
        and all(
            np.count_nonzero(weights, axis=0).max() <= FAN_IN for weights in (reservoir.w_in, reservoir.w_rec)
        )
    )
