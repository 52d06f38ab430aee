"""Define the small CNN that tells signals from what only looks like one: step 4 of the cascade."""

import numpy as np
import torch
from torch import nn

from radioray.detection.classify.host_network import PADDINGS, STRIDES
from radioray.detection.classify.stamps import COLUMNS, N_FEATURES

CLASSES = ("false", "continuous", "intermittent")
BATCH = 1024


class StampCNN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(2, width, (3, 5), STRIDES[0], PADDINGS[0]),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, STRIDES[1], PADDINGS[1]),
            nn.ReLU(),
            # Across the whole stamp, so that each output knows the track from its flanks.
            nn.Conv2d(2 * width, 4 * width, (3, COLUMNS // 4), STRIDES[2], PADDINGS[2]),
            nn.ReLU(),
        )
        self.head = nn.Sequential(
            nn.Linear(8 * width + N_FEATURES, 4 * width), nn.ReLU(), nn.Linear(4 * width, len(CLASSES))
        )

    def forward(self, stamps: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """Return logits of `CLASSES`."""
        rows = self.convolutions(stamps)[..., 0]
        return self.head(torch.cat([rows.mean(2), rows.amax(2), features], 1))


def load_network(width: int, tensors: dict[str, np.ndarray], device: str) -> StampCNN:
    network = StampCNN(width)
    network.load_state_dict({name: torch.from_numpy(tensor) for name, tensor in tensors.items()})
    return network.to(device).eval()


@torch.inference_mode()
def classify(network: StampCNN, stamps: np.ndarray, features: np.ndarray, device: str) -> np.ndarray:
    """Return probabilities [stamp, class]."""
    batches = zip(torch.from_numpy(stamps).split(BATCH), torch.from_numpy(features).split(BATCH), strict=True)
    return torch.cat([network(a.to(device), b.to(device)).softmax(1) for a, b in batches]).cpu().numpy()


def stamp_loss(
    network: nn.Module, stamps: torch.Tensor, features: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    """Return the cross-entropy. A label of `len(CLASSES)` says only that the signal is real."""
    logs = network(stamps, features).log_softmax(1)
    logs = torch.cat([logs, logs[:, 1:].logsumexp(1, keepdim=True)], 1)
    return nn.functional.nll_loss(logs, labels)


def mirrored(stamps: torch.Tensor, variant: int) -> torch.Tensor:
    """Return one of the four mirror images in time and frequency, all of which are the same signal."""
    return stamps.flip([axis for bit, axis in ((1, 2), (2, 3)) if variant & bit])
