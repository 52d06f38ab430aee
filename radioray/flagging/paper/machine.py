"""A reservoir and its readout together, and their stored form."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import torch

from radioray.errors import UsageError
from radioray.flagging.paper.encodings import encode
from radioray.flagging.paper.readouts import Head
from radioray.flagging.paper.reservoir import Reservoir, kernel_rates, rockpool_rates
from radioray.flagging.paper.settings import PATCH, MachineSettings
from radioray.storage.model_folder import StoredModel

KIND = "paper_lsm"
# Spike counts held at a time: what a CPU's caches hold, and what keeps a GPU busy.
CPU_BATCH_VALUES, GPU_BATCH_VALUES = 2**23, 2**28


class Machine:
    """Rockpool runs the reservoir on a GPU, and on the CPU too if asked; otherwise the kernel does."""

    def __init__(
        self, settings: MachineSettings, reservoir: Reservoir, device: str = "cpu", rockpool: bool = False
    ) -> None:
        self.settings, self.reservoir, self.device = settings, reservoir, device
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.head = Head(settings).to(device).eval()
        self._neurons = reservoir.rockpool_neurons().to(device) if rockpool or device != "cpu" else None

    @classmethod
    def from_stored(cls, model: StoredModel, device: str = "cpu") -> "Machine":
        tensors = dict(model.tensors)
        try:
            reservoir = Reservoir(*(tensors.pop(f"reservoir.{field.name}") for field in fields(Reservoir)))
            settings = MachineSettings(**model.config | {"neurons": len(reservoir.w_rec)})
            machine = cls(settings, reservoir, device)
            machine.head.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"the {KIND} model can't be built: {' '.join(str(error).split())}") from error
        return machine

    def rates(self, patches: np.ndarray) -> Iterator[torch.Tensor]:
        """Return the spike rates, [patch, sample, readout, neuron], a batch of patches at a time."""
        readouts = self.settings.readouts_per_sample
        w_in = torch.tensor(self.reservoir.w_in, device=self.device)
        for inputs in self._inputs(patches):
            if self._neurons is None:
                yield torch.from_numpy(kernel_rates(self.reservoir, inputs.numpy(), readouts))
            else:
                yield rockpool_rates(self._neurons, w_in, inputs, readouts)

    @torch.no_grad()
    def scores(self, patches: np.ndarray) -> np.ndarray:
        """Return the chance that each pixel of the patches is interference."""
        log_odds = map(self.head, self.rates(patches)) if self._neurons is not None else self._fused(patches)
        return torch.cat(list(log_odds)).sigmoid().numpy(force=True)

    def _fused(self, patches: np.ndarray) -> Iterator[torch.Tensor]:
        """Apply the readout's first layer in the kernel as the spikes come, so that no rates are stored."""
        layer, readouts = self.head.projection, self.settings.readouts_per_sample
        weights = layer.weight.T.contiguous().numpy(force=True)
        for inputs in self._inputs(patches):
            projected = kernel_rates(self.reservoir, inputs.numpy(), readouts, weights)
            yield self.head.from_projected(torch.from_numpy(projected) + layer.bias)

    def _inputs(self, patches: np.ndarray) -> Iterator[torch.Tensor]:
        settings = self.settings
        steps = PATCH * (settings.readouts_per_sample if self._neurons is None else settings.exposure)
        values = CPU_BATCH_VALUES if self.device == "cpu" else GPU_BATCH_VALUES
        for batch in torch.from_numpy(patches).split(max(values // (steps * settings.neurons), 1)):
            yield encode(batch.to(self.device), settings.encoding, settings.exposure)


def as_stored(settings: MachineSettings, head_weights: dict[str, np.ndarray]) -> StoredModel:
    """Return the model with its reservoir, so that it outlives a change in how numbers are drawn."""
    reservoir = {f"reservoir.{name}": array for name, array in vars(Reservoir.draw(settings)).items()}
    return StoredModel(KIND, settings.model_dump(), {**reservoir, **head_weights})
