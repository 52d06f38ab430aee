"""The loop over epochs, for any framework. Ray Train and Ray Tune only wrap it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from radioray.learning.schedule import Schedule

Tensors = dict[str, np.ndarray]
Metrics = dict[str, float]


@dataclass(frozen=True)
class Worker:
    """One of `count` processes that train the same model, each on its own share of the data."""

    rank: int = 0
    count: int = 1
    device: str = "cpu"

    def batches(self, n_examples: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """Give this worker's indices for each step of a shuffled epoch. All take equally many steps."""
        order = np.random.default_rng([seed, epoch]).permutation(n_examples)
        steps = np.array_split(order, max(n_examples // max(batch_size, self.count), 1))
        return [step[self.rank :: self.count] for step in steps]


class Learner(Protocol):
    def run_epoch(self, epoch: int, learning_rate: float) -> Metrics:
        """Train for an epoch and validate. Holds `loss` and `val_loss`, the latter equal on all workers."""

    def weights(self) -> Tensors:
        """Copy the model's tensors."""

    def optimizer_state(self) -> Tensors: ...

    def restore(self, weights: Tensors, optimizer_state: Tensors) -> None: ...


@dataclass
class TrainingState:
    """Each epoch's metrics so far, and the weights of the epoch with the lowest validation loss."""

    history: list[Metrics] = field(default_factory=list)
    weights: Tensors = field(default_factory=dict)

    @property
    def best(self) -> Metrics:
        return min(self.history, key=lambda metrics: metrics["val_loss"])


def run_epochs(learner: Learner, schedule: Schedule, progress: TrainingState) -> Iterator[Metrics]:
    """Carry on from `progress`, which is brought up to date before each epoch's metrics are yielded."""
    while (rate := schedule.next_rate([past["val_loss"] for past in progress.history])) is not None:
        epoch, started_s = len(progress.history), time.process_time()
        metrics = learner.run_epoch(epoch, rate)
        cpu_s = time.process_time() - started_s
        progress.history.append({"epoch": epoch + 1, **metrics, "learning_rate": rate, "cpu_s": cpu_s})
        if progress.best is progress.history[-1]:
            progress.weights = learner.weights()
        yield progress.history[-1]


def fit(learner: Learner, schedule: Schedule) -> TrainingState:
    """Train to the end in this process."""
    progress = TrainingState()
    for _ in run_epochs(learner, schedule, progress):
        pass
    return progress
