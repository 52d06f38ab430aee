"""Run the stamp CNN in NumPy. Its twin in torch takes seconds to import, and longer for each call."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from radioray.detection.classify.stamps import COLUMNS, ROWS

# The strides of the three convolutions, and the zeros around each one's input, as (rows, columns).
STRIDES = ((1, 2), (2, 2), (1, 1))
PADDINGS = ((1, 2), (1, 1), (1, 0))
# Stamps whose patches stay in the cache.
BATCH = 16


class HostNetwork:
    """The CNN on a CPU. A convolution is a product of weights with patches, picked from the flat input."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self._convolutions = []
        places = np.arange(2 * ROWS * COLUMNS).reshape(2, ROWS, COLUMNS)
        for layer, (stride, (above, beside)) in enumerate(zip(STRIDES, PADDINGS, strict=True)):
            weight, bias = _parameters(tensors, f"convolutions.{2 * layer}")
            padded = np.pad(places, ((0, 0), (above, above), (beside, beside)), constant_values=places.size)
            patches = sliding_window_view(padded, weight.shape[1:])[0, :: stride[0], :: stride[1]]
            self._convolutions.append((patches.ravel(), weight.reshape(len(bias), -1).T.copy(), bias))
            places = np.arange(patches[..., 0, 0, 0].size * len(bias)).reshape(*patches.shape[:2], -1)
            places = places.transpose(2, 0, 1)
        self._head = [_parameters(tensors, f"head.{layer}") for layer in (0, 2)]

    def __call__(self, stamps: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return probabilities [stamp, class]."""
        pooled = [self._pooled(stamps[first : first + BATCH]) for first in range(0, len(stamps), BATCH)]
        (first_weight, first_bias), (last_weight, last_bias) = self._head
        hidden = np.maximum(np.hstack([np.concatenate(pooled), features]) @ first_weight.T + first_bias, 0)
        logits = hidden @ last_weight.T + last_bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def _pooled(self, stamps: np.ndarray) -> np.ndarray:
        values, zeros = stamps, np.zeros((len(stamps), 1), np.float32)
        for index, weight, bias in self._convolutions:
            flat = np.concatenate([values.reshape(len(stamps), -1), zeros], axis=1)
            values = np.maximum(flat.take(index, 1, mode="clip").reshape(-1, len(weight)) @ weight + bias, 0)
        rows = values.reshape(len(stamps), -1, values.shape[1])
        return np.concatenate([rows.sum(1) / rows.shape[1], rows.max(1)], axis=1)


def _parameters(tensors: dict[str, np.ndarray], layer: str) -> tuple[np.ndarray, np.ndarray]:
    return tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]
