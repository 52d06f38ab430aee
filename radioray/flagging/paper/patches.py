"""From amplitudes to the reservoir's input: scaling, divisive normalization and 32 × 32 patches."""

import numpy as np

from radioray.flagging.paper.settings import PATCH

# Amplitudes are scaled linearly up to this many times the noise, and logarithmically above.
KNEE = 100.0
# A jump by this factor, above the knee, is a full input of 1.
FULL_SCALE = 100.0
# A sample of the pixels gives the noise as well as all of them. A prime, so that it visits every channel.
NOISE_STRIDE = 61


def input_levels(pixels: np.ndarray) -> np.ndarray:
    """Return what the reservoir is shown of a real or complex [time, channel] array, from 0 to 1.

    A missing pixel, and one that is compared with it, is 0: one NaN would spread through the whole reservoir.
    """
    return np.minimum(np.fmax(divisive_normalization(scale(pixels)), 0), 1)


def scale(pixels: np.ndarray) -> np.ndarray:
    """Return log amplitudes, scaled by their own noise and never by a mask. Zeroed pixels become NaN."""
    amplitudes = np.abs(pixels).astype(np.float32, copy=False)
    amplitudes[(amplitudes == 0) | (amplitudes == np.inf)] = np.nan
    steps = np.abs(amplitudes[1:].ravel()[::NOISE_STRIDE] - amplitudes[:-1].ravel()[::NOISE_STRIDE])
    steps = steps[steps > 0]
    knee = KNEE * np.median(steps) if steps.size else np.float32(np.inf)
    return np.log(1 + amplitudes / knee) / np.float32(np.log(FULL_SCALE))


def divisive_normalization(levels: np.ndarray) -> np.ndarray:
    """Return max(0, x[t, f] − mean(x[t−1, f−1 … f+1])). The first sample stands for the one before."""
    before = np.pad(levels, ((1, 0), (1, 1)), mode="edge")[:-1]
    return np.maximum(levels - (before[:, :-2] + before[:, 1:-1] + before[:, 2:]) / 3, 0)


def to_patches(image: np.ndarray) -> np.ndarray:
    """Cut an image into [patch, time, channel], row by row, with zeros past its edges."""
    padded = np.pad(image, [(0, -size % PATCH) for size in image.shape])
    return padded.reshape(len(padded) // PATCH, PATCH, -1, PATCH).swapaxes(1, 2).reshape(-1, PATCH, PATCH)


def from_patches(patches: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows = -(-shape[0] // PATCH)
    image = patches.reshape(rows, -1, PATCH, PATCH).swapaxes(1, 2).reshape(rows * PATCH, -1)
    return image[: shape[0], : shape[1]]
