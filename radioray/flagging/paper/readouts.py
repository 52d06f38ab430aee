"""The only part that is trained: from the reservoir's spike rates to the log-odds that a pixel is flagged."""

import torch
from torch import nn

from radioray.flagging.paper.encodings import decode
from radioray.flagging.paper.settings import PATCH, MachineSettings

HEADS = 4
FEED_FORWARD = 4 * PATCH
# A decoded level of 0 is clean and 1 is flagged. This puts those at log-odds of −6 and 6.
LOG_ODDS_PER_LEVEL = 12.0
# The level at which 3% of pixels are flagged.
START_LEVEL = 0.2


class Head(nn.Module):
    """Rates [patch, sample, readout, neuron] to log-odds [patch, sample, channel]."""

    def __init__(self, settings: MachineSettings) -> None:
        super().__init__()
        self._encoding = settings.encoding
        if settings.readout == "transformer":
            self.projection = nn.Linear(settings.neurons, PATCH)
            self.layers = nn.Sequential(_Decoder(PATCH * settings.readouts_per_sample), _output(PATCH))
        else:
            self.projection = _output(settings.neurons)
            self.layers = nn.Sequential(_Rectifier() if settings.readout == "relu" else nn.Identity())

    def forward(self, rates: torch.Tensor) -> torch.Tensor:
        return self.from_projected(self.projection(rates))

    def from_projected(self, projected: torch.Tensor) -> torch.Tensor:
        activity = self.layers(projected.flatten(1, 2)).unflatten(1, projected.shape[1:3])
        return LOG_ODDS_PER_LEVEL * (decode(activity, self._encoding) - 0.5)


class _Rectifier(nn.Module):
    """A ReLU whose gradient passes at 0 too. Otherwise the many clean pixels silence outputs for good."""

    def forward(self, activity: torch.Tensor) -> torch.Tensor:
        return activity + (activity.relu() - activity).detach()


class _Decoder(nn.Module):
    """Each step queries the spiking history of its own patch, and never another patch of the batch."""

    def __init__(self, n_steps: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(n_steps, PATCH))
        self.block = nn.TransformerDecoderLayer(
            PATCH, HEADS, FEED_FORWARD, dropout=0.0, batch_first=True, norm_first=True
        )

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        history = history + self.positions
        return self.block(history, memory=history)


def _output(n_inputs: int) -> nn.Linear:
    layer = nn.Linear(n_inputs, PATCH)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, START_LEVEL)
    return layer
