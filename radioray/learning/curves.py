"""The picture of a training run."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from radioray.learning.loop import Metrics


def loss_curves_png(history: list[Metrics]) -> bytes:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    epochs = [metrics["epoch"] for metrics in history]
    for key, label in (("loss", "training"), ("val_loss", "validation")):
        axes.semilogy(epochs, [metrics[key] for metrics in history], marker=".", label=label)
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return png(figure)


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
