"""The compact flagger's tensors: one reservoir, and a readout for each kind of data."""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from radioray.errors import UsageError
from radioray.flagging.compact.records import (
    CONTEXT_FEATURES,
    FAN_IN,
    LEADS,
    PIXEL_FEATURES,
    UNITS_MULTIPLE,
    Readout,
    ReservoirWeights,
)
from radioray.storage.model_folder import StoredModel

# `power` also serves amplitudes; `pooled` is for cells of many Hz-wide channels.
Mode = Literal["power", "visibility", "pooled"]
MODES: tuple[Mode, ...] = get_args(Mode)

KIND = "compact_lsm"
# Weights only fit the features that they were trained on. Each version has added context features at the end,
# which an older model gives no weight.
FEATURES_VERSION = 2
_ADDED_CONTEXT = {1: 3, 2: 0}


class Network(NamedTuple):
    """A whole model."""

    reservoir: ReservoirWeights
    readouts: dict[Mode, Readout]
    threshold: float  # of the score, above which a pixel is flagged

    def stored(self) -> StoredModel:
        """Name the tensors as a model folder does."""
        groups: list[tuple[str, Any]] = [("reservoir", self.reservoir), *self.readouts.items()]
        tensors = {
            f"{group}.{name}": tensor for group, parts in groups for name, tensor in parts._asdict().items()
        }
        return StoredModel(KIND, {"features_version": FEATURES_VERSION, "threshold": self.threshold}, tensors)

    @classmethod
    def load(cls, model: StoredModel) -> "Network":
        """Read a stored model. The kernels check no bounds, so every shape is checked here."""
        if model.kind != KIND or model.config.get("features_version") not in list(_ADDED_CONTEXT):
            raise UsageError(f"the model is not a {KIND} for features up to version {FEATURES_VERSION}")
        try:
            network = cls(
                ReservoirWeights(*(_tensor(model, "reservoir", name) for name in ReservoirWeights._fields)),
                {mode: _readout(model, mode) for mode in MODES},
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


def _readout(model: StoredModel, mode: Mode) -> Readout:
    readout = Readout(*(_tensor(model, mode, name) for name in Readout._fields))
    added = _ADDED_CONTEXT[model.config["features_version"]]
    return readout._replace(w_context=np.pad(readout.w_context, ((0, 0), (0, added))))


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
