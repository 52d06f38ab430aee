"""Training a readout on the states of its frozen reservoir, which are computed once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from radioray.flagging.metrics import Tally
from radioray.flagging.paper.machine import Machine
from radioray.flagging.paper.settings import PATCH
from radioray.learning.loop import Metrics, Worker
from radioray.learning.torch_learner import TorchLearner

VALIDATION_BATCH = 64

Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True, eq=False)
class Patches:
    """Input levels and true masks, both [patch, sample, channel]."""

    levels: np.ndarray
    masks: np.ndarray

    def share(self, worker: Worker) -> "Patches":
        """Take a worker's share. All are equally long, so that all take equally many steps."""
        size = max(len(self.levels) // worker.count, 1)
        own = (worker.rank + worker.count * np.arange(size)) % len(self.levels)
        return Patches(self.levels[own], self.masks[own])


class States:
    """The reservoir's rates for as many patches as fit in `most_bytes`. The rest are run each time."""

    def __init__(self, machine: Machine, patches: Patches, most_bytes: float) -> None:
        self._machine, self._patches = machine, patches
        shape = (PATCH, machine.settings.readouts_per_sample, machine.settings.neurons)
        n_kept = min(len(self), int(most_bytes / (torch.float16.itemsize * np.prod(shape))))
        self._kept = torch.empty((n_kept, *shape), dtype=torch.float16)
        filled = 0
        for rates in machine.rates(patches.levels[:n_kept]) if n_kept else ():
            self._kept[filled : filled + len(rates)] = rates
            filled += len(rates)

    def __len__(self) -> int:
        return len(self._patches.levels)

    def batch(self, indices: np.ndarray) -> Batch:
        """Return rates and masks, in the order of the patches."""
        indices, device = np.sort(indices), self._machine.device
        kept, others = np.split(indices, [np.searchsorted(indices, len(self._kept))])
        rates = self._kept.index_select(0, torch.from_numpy(kept)).to(device)
        if len(others):
            rates = torch.cat(
                [rates, *map(torch.Tensor.half, self._machine.rates(self._patches.levels[others]))]
            )
        return rates.float(), torch.from_numpy(self._patches.masks[indices]).to(device, torch.float32)


def readout_learner(
    machine: Machine,
    training: Patches,
    validation: Patches,
    batch_size: int,
    most_bytes: float,
    worker: Worker,
) -> TorchLearner:
    bytes_per_patch = most_bytes / (len(training.levels) + len(validation.levels)) * worker.count
    taught, held_out = (
        States(machine, own, bytes_per_patch * len(own.levels))
        for own in (training.share(worker), validation.share(worker))
    )

    def batches(epoch: int) -> Iterator[Batch]:
        steps = Worker().batches(len(taught), batch_size // worker.count, machine.settings.seed, epoch)
        return map(taught.batch, steps)

    return TorchLearner(machine.head, worker, batches, _loss, lambda head: _validate(head, held_out))


def _loss(head: torch.nn.Module, batch: Batch) -> torch.Tensor:
    rates, masks = batch
    return binary_cross_entropy_with_logits(head(rates), masks)


def _validate(head: torch.nn.Module, states: States) -> Metrics:
    steps = np.array_split(np.arange(len(states)), -(-len(states) // VALIDATION_BATCH))
    results = [(head(rates), masks) for rates, masks in map(states.batch, steps)]
    log_odds, masks = (torch.cat(column) for column in zip(*results, strict=True))
    tally = Tally.of(log_odds.sigmoid().nan_to_num().numpy(force=True), masks.numpy(force=True))
    return {"val_loss": float(binary_cross_entropy_with_logits(log_odds, masks)), "val_f1": tally.f1}
