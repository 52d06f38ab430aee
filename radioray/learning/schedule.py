"""The learning rate of each epoch, as a function of the epochs before it, so that a resume needs no more."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from radioray.settings import Strict


class Schedule(Strict):
    """`plateau` multiplies the rate by `factor` after `patience` epochs with no better validation loss.

    `cosine` lowers it smoothly to nothing over the epochs, which makes the most of a small, fixed budget.
    """

    epochs: int = Field(100, ge=1)
    batch_size: int = Field(32, ge=1, description="Examples in a step, over all workers together.")
    learning_rate: float = Field(1e-3, gt=0)
    decay: Literal["plateau", "cosine"] = "plateau"
    factor: float = Field(0.1, gt=0, le=1)
    patience: int = Field(5, ge=1)
    stop_patience: int | None = Field(None, ge=1, description="Stop after this many flat epochs.")

    def next_rate(self, validation_losses: Sequence[float]) -> float | None:
        """Return the rate for the epoch that follows these, or None when training is over."""
        rate, best, flat = self.learning_rate, math.inf, 0
        for loss in validation_losses:
            best, flat = (loss, 0) if loss < best else (best, flat + 1)
            if flat and flat % self.patience == 0:
                rate *= self.factor
        done = len(validation_losses)
        if done and math.isnan(validation_losses[-1]):
            return None  # Weights that are NaN stay so.
        if done >= self.epochs or (self.stop_patience and flat >= self.stop_patience):
            return None
        if self.decay == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * done / self.epochs)) / 2
        return rate
