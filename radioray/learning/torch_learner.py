"""A `Learner` made of a torch module and three plain functions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from radioray.learning.loop import Metrics, Tensors, Worker


class TorchLearner:
    """Adam on `loss(module, batch)` over `batches(epoch)`, with gradients averaged over the workers.

    `batches` must give every worker equally many, as `Worker.batches` does. `validate(module)` runs in
    evaluation mode without gradients, and returns `val_loss` and any further metrics.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        worker: Worker,
        batches: Callable[[int], Iterable[Any]],
        loss: Callable[[torch.nn.Module, Any], torch.Tensor],
        validate: Callable[[torch.nn.Module], Metrics],
        weight_decay: float = 0.0,
    ) -> None:
        self.module = module.to(worker.device)
        self._worker, self._batches, self._loss, self._validate = worker, batches, loss, validate
        self._replica = torch.nn.parallel.DistributedDataParallel(module) if worker.count > 1 else module
        self._optimizer = torch.optim.AdamW(module.parameters(), weight_decay=weight_decay, fused=True)

    def run_epoch(self, epoch: int, learning_rate: float) -> Metrics:
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._replica.train()
        loss = torch.stack([self._step(batch) for batch in self._batches(epoch)]).mean()
        self._replica.eval()
        with torch.no_grad():
            return self._agreed({"loss": float(loss), **self._validate(self.module)})

    def weights(self) -> Tensors:
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.module.state_dict().items()}

    def optimizer_state(self) -> Tensors:
        return {
            f"{index}.{name}": tensor.numpy(force=True)
            for index, moments in self._optimizer.state_dict()["state"].items()
            for name, tensor in moments.items()
        }

    def restore(self, weights: Tensors, optimizer_state: Tensors) -> None:
        self.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        saved = self._optimizer.state_dict()
        for key, array in optimizer_state.items():
            index, name = key.split(".")
            saved["state"].setdefault(int(index), {})[name] = torch.tensor(array)
        self._optimizer.load_state_dict(saved)

    def _step(self, batch: Any) -> torch.Tensor:
        loss = self._loss(self._replica, batch)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    def _agreed(self, metrics: Metrics) -> Metrics:
        """Average over the workers, so that all of them follow the same schedule."""
        values = torch.tensor(np.array(list(metrics.values()), float), device=self._worker.device)
        if self._worker.count > 1:
            torch.distributed.all_reduce(values)
        return dict(zip(metrics, (values / self._worker.count).tolist(), strict=True))
