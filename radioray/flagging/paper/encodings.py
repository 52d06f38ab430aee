"""Levels from 0 to 1 as the reservoir's input, and a readout's activity as levels again.

Levels are [patch, sample, channel] and activity is [patch, sample, step, channel]: with an axis of its own
for the steps of a sample's exposure, no reshape can mix them with another sample's.
"""

import torch

from radioray.flagging.paper.settings import Encoding


def encode(levels: torch.Tensor, encoding: Encoding, exposure: int) -> torch.Tensor:
    """Encode levels: `direct` as a current; for a higher one, `rate` spikes more and `latency` sooner.

    The rate code's spikes are evenly spaced and not drawn, so that the same pixels always get the same flags.
    """
    levels = levels.unsqueeze(2)
    if encoding == "direct":
        return levels.expand(-1, -1, exposure, -1)
    steps = torch.arange(exposure, device=levels.device).unsqueeze(1)
    if encoding == "rate":
        return torch.floor((steps + 1) * levels + 0.5) - torch.floor(steps * levels + 0.5)
    return (steps == torch.round((1 - levels) * exposure)).to(levels.dtype)


def decode(activity: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    """Return the mean activity; for `latency`, how early it comes, which the first spike sets."""
    if encoding != "latency":
        return activity.mean(dim=2)
    exposure = activity.shape[2]
    earliness = 1 - torch.arange(exposure, device=activity.device).unsqueeze(1) / exposure
    return (activity * earliness).amax(dim=2)
