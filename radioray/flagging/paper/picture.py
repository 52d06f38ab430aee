"""The paper's figure 2: spectrograms beside their masks."""

import numpy as np
from matplotlib.figure import Figure

from radioray.learning.curves import png

# At the picture's resolution a panel has a dot for each of 512 channels, so that no thin line is lost.
PANEL_INCHES = 5.2


def flags_png(amplitudes: np.ndarray, masks: dict[str, list[np.ndarray]]) -> bytes:
    """Draw two rows of panels for each of `amplitudes` [n, time, channel]: itself, then each mask."""
    columns = len(masks) // 2 + 1
    figure = Figure(
        figsize=(PANEL_INCHES * columns, 2 * PANEL_INCHES * len(amplitudes)), layout="constrained"
    )
    panels = figure.subplots(2 * len(amplitudes), columns).reshape(len(amplitudes), -1)
    for index, (first, *others) in enumerate(panels):
        first.imshow(amplitudes[index], norm="log", aspect="auto", interpolation="nearest")
        first.set(title=f"Test spectrogram {index}", xlabel="Channel", ylabel="Sample")
        for axes, (name, mask) in zip(others, masks.items(), strict=False):
            axes.imshow(mask[index], cmap="gray_r", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
            axes.set(title=name, xticks=[], yticks=[])
        for axes in others[len(masks) :]:
            axes.set_axis_off()
    return png(figure)
